package tier1_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
)

// fixture has three nodes, and a client that starts on each.
type fixture struct {
	*require.Assertions
	*inproc.Cluster
	t       *testing.T
	ctx     context.Context
	clients []*tier1.Client
}

func TestMain(m *testing.M) { harness.Main(m) }

func newFixture(t *testing.T, c *inproc.Cluster) fixture {
	f := fixture{Assertions: require.New(t), Cluster: c, t: t, ctx: harness.Context(t)}
	for node := range c.Nodes {
		f.clients = append(f.clients, f.dial(node, tier1.Options{}))
	}
	return f
}

func start(t *testing.T) fixture {
	t.Parallel()
	return newFixture(t, inproc.Start(t, 3))
}

func onBothStores(t *testing.T, test func(fixture)) {
	inproc.OnBothStores(t, 3, func(t *testing.T, c *inproc.Cluster) { test(newFixture(t, c)) })
}

func (f fixture) dial(node int, options tier1.Options) *tier1.Client {
	client, err := tier1.Dial(f.ctx, []string{f.Nodes[node].Config.Address}, options)
	f.NoError(err)
	f.t.Cleanup(client.Close)
	return client
}

// open takes the log "l", and appends each of records.
func (f fixture) open(client int, options tier1.OpenOptions, records ...string) *tier1.Log {
	f.t.Helper()
	log, err := f.clients[client].Open(f.ctx, "l", options)
	f.NoError(err)
	for _, record := range records {
		f.append(log, record)
	}
	return log
}

func (f fixture) append(log *tier1.Log, record string) int64 {
	f.t.Helper()
	address, err := log.Append(f.ctx, []byte(record))
	f.NoError(err)
	return address
}

func (f fixture) appendErr(log *tier1.Log, record string) error {
	_, err := log.Append(f.ctx, []byte(record))
	return err
}

func (f fixture) info(client int) tier1.Info {
	f.t.Helper()
	info, err := f.clients[client].Info(f.ctx, "l")
	f.NoError(err)
	return info
}

// read requires consecutive addresses, and returns the first.
func (f fixture) read(client int, from int64) (first int64, records []string, _ error) {
	for record, err := range f.clients[client].Read(f.ctx, "l", from) {
		if err != nil {
			return first, records, err
		}
		first = cmp.Or(first, record.Address)
		f.Equal(first+int64(len(records)), record.Address)
		records = append(records, string(record.Data))
	}
	return first, records, nil
}

// holds compares all that the log has, which starts at first.
func (f fixture) holds(client int, first int64, want ...string) {
	f.t.Helper()
	start, got, err := f.read(client, 0)
	f.NoError(err)
	f.True(slices.Equal(want, got), "want %d records, %.40q; got %d, %.40q", len(want), want[:min(9, len(want))], len(got), got[:min(9, len(got))])
	info := f.info(client)
	f.Equal([]int64{first, first, first + int64(len(want))}, []int64{cmp.Or(start, first), info.FirstAddress, info.NextAddress})
}

func (f fixture) head() *recordsv1.LogHead {
	head := &recordsv1.LogHead{}
	f.Get(cluster.Logs, f.IDs(cluster.Logs)[0], head)
	return head
}

func (f fixture) failure(err, kind error) tier1.Error {
	f.t.Helper()
	var typed *tier1.Error
	f.ErrorAs(err, &typed)
	f.Equal(kind, typed.Kind, err)
	f.Equal("l", typed.Log)
	return *typed
}

func (f fixture) setHooks(hook inproc.Hook) {
	for _, node := range f.Nodes {
		node.SetHook(hook)
	}
}

// outcomes is what the callbacks of pipelined appends got, in the order of their calls.
type outcomes struct {
	mu        sync.Mutex
	addresses []int64
	failures  []error
}

func (f fixture) pipeline(log *tier1.Log, records ...string) *outcomes {
	o := &outcomes{}
	for _, record := range records {
		f.NoError(log.AppendAsync(f.ctx, []byte(record), o.note))
	}
	return o
}

func (o *outcomes) note(address int64, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err != nil || len(o.failures) > 0 {
		o.failures = append(o.failures, err)
	} else {
		o.addresses = append(o.addresses, address)
	}
}

func numbered(n int) (records []string, addresses []int64) {
	for i := range n {
		records, addresses = append(records, fmt.Sprintf("record %04d", i)), append(addresses, int64(i+1))
	}
	return records, addresses
}
