package e2e

import (
	"context"
	"errors"
	"io"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

// produceToEach produces one record to each of the three partitions of the topic "t".
func produceToEach(ctx context.Context, t *testing.T, client *kgo.Client) {
	for partition := range int32(3) {
		require.NoError(t, client.ProduceSync(ctx, &kgo.Record{Topic: "t", Partition: partition, Value: []byte("v")}).FirstErr())
	}
}

func TestKilledKafkaLeaderIsReplacedBeforeItsSessionEnds(t *testing.T) {
	t.Parallel()
	c, brokers := startBrokers(t, "--session-timeout", "1m")
	client := harness.KafkaClient(t, brokers, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	_, err := kadm.NewClient(client).CreateTopic(t.Context(), 3, -1, nil, "t")
	require.NoError(t, err)
	produceToEach(harness.Context(t), t, client)

	c.Bookies[0].Kill()
	ctx, cancel := context.WithTimeout(t.Context(), 35*time.Second) // its session lasts at least 40 s more
	defer cancel()
	produceToEach(ctx, t, client)
	require.Len(t, harness.ReadTopic(t, brokers[1:], "t", 6), 6)
}

func TestBrokerThatIsCutOffFromZooKeeperGivesUpItsPartitions(t *testing.T) {
	t.Parallel()
	c, brokers := startBrokers(t)
	proxy, own := harness.StartProxy(t, c.ZooKeeper.Address), harness.Address(t)
	cutOff := harness.NewBookie(t, "serve", "--metadata", "zk://"+proxy.Address+"/daybook", "--kafka", own, "--session-timeout", "3s")
	harness.StartBookies(t, cutOff)
	answers := func() bool {
		client := harness.KafkaClient(t, []string{own}, kgo.RequestRetries(0))
		defer client.Close()
		_, err := kadm.NewClient(client).ListBrokers(t.Context())
		return err == nil
	}
	harness.Await(t, "the broker is up", answers)
	proxy.Partition()
	harness.Await(t, "it no longer tells clients of its old view", func() bool { return !answers() })
	proxy.Heal()
	harness.Await(t, "it is up again", answers)
	useTopic(t, brokers[0], "t", "g", 1)
}

func TestReadsAndKafkaGoOnWithoutZooKeeper(t *testing.T) {
	t.Parallel()
	c, brokers := startBrokers(t, "--session-timeout", "4s")
	ctx := harness.Context(t)
	producer := harness.KafkaClient(t, brokers, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	_, err := kadm.NewClient(producer).CreateTopic(ctx, 3, -1, nil, "t")
	require.NoError(t, err)
	produceToEach(ctx, t, producer)

	// The first server holds the tails, and the second has only read them.
	var segments []*tier2.Client
	var logs []*tier1.Client
	for _, server := range c.Bookies[:2] {
		segmentClient, err := tier2.Dial(ctx, []string{server.Address}, tier2.Options{})
		require.NoError(t, err)
		defer segmentClient.Close()
		logClient, err := tier1.Dial(ctx, []string{server.Address}, tier1.Options{})
		require.NoError(t, err)
		defer logClient.Close()
		segments, logs = append(segments, segmentClient), append(logs, logClient)
	}
	handle, err := segments[0].Create(ctx, "s", tier2.CreateOptions{RolloverBytes: 100})
	require.NoError(t, err)
	log, err := logs[0].Open(ctx, "l", tier1.OpenOptions{})
	require.NoError(t, err)
	var written string
	write := func(data string) {
		_, segmentErr := segments[0].Append(ctx, handle, []byte(data))
		_, logErr := log.Append(ctx, []byte(data))
		require.NoError(t, errors.Join(segmentErr, logErr))
		written += data
	}
	readAll := func() {
		for i := range segments {
			data, err := io.ReadAll(segments[i].NewReader(ctx, handle))
			require.NoError(t, err)
			require.Equal(t, written, string(data))
			data = nil
			for record, err := range logs[i].Read(ctx, "l", 0) {
				require.NoError(t, err)
				data = append(data, record.Data...)
			}
			require.Equal(t, written, string(data))
		}
	}
	write(strings.Repeat("closed", 20))
	write("open")
	readAll()
	follow := func() func(want string) {
		next, stop := iter.Pull2(segments[1].Follow(ctx, handle, int64(len(written)-1)))
		t.Cleanup(stop)
		_, err, _ := next()
		require.NoError(t, err)
		nextRecord, stopRecords := iter.Pull2(logs[1].Follow(ctx, "l", 2))
		t.Cleanup(stopRecords)
		_, err, _ = nextRecord()
		require.NoError(t, err)
		return func(want string) {
			data, err, _ := next()
			require.NoError(t, err)
			require.Equal(t, want, string(data))
			record, err, _ := nextRecord()
			require.NoError(t, err)
			require.Equal(t, want, string(record.Data))
		}
	}
	followers := []func(string){follow()}

	c.ZooKeeper.Kill()
	for _, server := range c.Bookies {
		server.AwaitOutput(t, "session ended")
	}
	followers = append(followers, follow())
	for _, data := range []string{"a", "b"} {
		write(data)
		readAll()
		for _, expect := range followers {
			expect(data)
		}
	}
	produceToEach(ctx, t, producer)
	require.Len(t, harness.ReadTopic(t, brokers, "t", 6), 6)

	c.ZooKeeper.Restart(t)
	produceToEach(ctx, t, producer)
	require.Len(t, harness.ReadTopic(t, brokers, "t", 9), 9)
}
