package kafka_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/daybook-storage/daybook/internal/kafka"
	"github.com/daybook-storage/daybook/internal/kafka/view"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func TestMain(m *testing.M) { harness.Main(m) }

// fixture is a cluster of brokers on three bookies.
type fixture struct {
	*require.Assertions
	t       testing.TB
	ctx     context.Context
	cluster *inproc.Cluster
	brokers []kafka.Config
	stop    []func()
	admin   *kadm.Client
}

func newFixture(t *testing.T, brokers int) *fixture {
	t.Parallel()
	return startFixture(t, brokers)
}

func startFixture(t testing.TB, brokers int) *fixture {
	f := &fixture{Assertions: require.New(t), t: t, ctx: harness.Context(t), cluster: inproc.Start(t, 3), stop: make([]func(), brokers)}
	for i := range brokers {
		ledgers, meta := f.cluster.Ledgers(ledger.Options{})
		segments := storageledger.New(storageledger.Config{Ledgers: ledgers})
		t.Cleanup(func() { segments.Close(t.Context()) })
		f.brokers = append(f.brokers, kafka.Config{
			Metadata: meta, Segments: segments, ClusterID: "test", Name: fmt.Sprint(i), Address: harness.Address(t), AutoCreate: 2, Peers: &view.Peers{},
		})
		f.start(i)
	}
	harness.Await(t, "the brokers are up", func() bool {
		up, _ := kafka.Brokers(f.ctx, f.cluster.Metadata)
		return len(up) == brokers
	})
	f.admin = kadm.NewClient(f.client())
	return f
}

func (f *fixture) start(i int) {
	config := f.brokers[i]
	var err error
	config.Listener, err = new(net.ListenConfig).Listen(f.ctx, "tcp", config.Address)
	f.NoError(err)
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- kafka.Serve(ctx, config) }()
	f.stop[i] = sync.OnceFunc(func() {
		cancel()
		f.NoError(<-stopped)
	})
	f.t.Cleanup(f.stop[i])
}

func (f *fixture) restartWithoutListener(recycle func([]byte)) func(net.Conn) bool {
	f.stop[0]()
	ctx, stop := context.WithCancel(context.Background())
	serve, wait, err := kafka.StartWithoutListener(ctx, f.brokers[0], recycle)
	f.NoError(err)
	f.t.Cleanup(func() {
		stop()
		wait()
	})
	return serve
}

func (f *fixture) client(options ...kgo.Opt) *kgo.Client {
	var seeds []string
	for _, b := range f.brokers {
		seeds = append(seeds, b.Address)
	}
	return harness.KafkaClient(f.t, seeds, options...)
}

func (f *fixture) create(topic string, partitions int32) {
	_, err := f.admin.CreateTopic(f.ctx, partitions, -1, nil, topic)
	f.NoError(err)
}

func (f *fixture) produce(client *kgo.Client, records ...*kgo.Record) {
	f.NoError(client.ProduceSync(f.ctx, records...).FirstErr())
}

func numbered(topic string, count int) (records []*kgo.Record) {
	for n := range count {
		records = append(records, &kgo.Record{Topic: topic, Value: fmt.Append(nil, n)})
	}
	return records
}

func (f *fixture) poll(client *kgo.Client, count int) (records []*kgo.Record) {
	for len(records) < count {
		fetches := client.PollRecords(f.ctx, count-len(records))
		f.NoError(fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func (f *fixture) segments(prefix string) []tier2.Info {
	page, _, err := f.brokers[0].Segments.List(f.ctx, prefix, "", 0)
	f.NoError(err)
	return page
}
