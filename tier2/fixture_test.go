package tier2_test

import (
	"bytes"
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

// fixture has three nodes, and a client that starts on each.
type fixture struct {
	*require.Assertions
	*inproc.Cluster
	t       *testing.T
	ctx     context.Context
	clients []*tier2.Client
}

func newFixture(t *testing.T, c *inproc.Cluster) fixture {
	f := fixture{Assertions: require.New(t), Cluster: c, t: t, ctx: harness.Context(t)}
	for _, node := range c.Nodes {
		f.clients = append(f.clients, f.dial(tier2.Options{}, node.Config.Address))
	}
	return f
}

func start(t *testing.T) fixture {
	t.Parallel()
	return newFixture(t, inproc.Start(t, 3))
}

func TestMain(m *testing.M) { harness.Main(m) }

func onBothStores(t *testing.T, test func(fixture)) {
	inproc.OnBothStores(t, 3, func(t *testing.T, c *inproc.Cluster) { test(newFixture(t, c)) })
}

func (f fixture) dial(options tier2.Options, addresses ...string) *tier2.Client {
	client, err := tier2.Dial(f.ctx, addresses, options)
	f.NoError(err)
	f.t.Cleanup(client.Close)
	return client
}

// create makes a segment through the first node, and writes each of writes to it.
func (f fixture) create(name string, options tier2.CreateOptions, writes ...string) tier2.Handle {
	f.t.Helper()
	handle, err := f.clients[0].Create(f.ctx, name, options)
	f.NoError(err)
	for _, data := range writes {
		f.append(0, handle, data)
	}
	return handle
}

func (f fixture) append(client int, handle tier2.Handle, data string) int64 {
	f.t.Helper()
	offset, err := f.clients[client].Append(f.ctx, handle, []byte(data))
	f.NoError(err)
	return offset
}

func (f fixture) appendAsync(client int, handle tier2.Handle, data []byte) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		_, err := f.clients[client].Append(f.ctx, handle, data)
		outcome <- err
	}()
	return outcome
}

func (f fixture) info(client int, name string) tier2.Info {
	f.t.Helper()
	info, err := f.clients[client].Info(f.ctx, name)
	f.NoError(err)
	return info
}

// holds compares all that a segment has from its start offset on.
func (f fixture) holds(client int, handle tier2.Handle, want string) {
	f.t.Helper()
	reader := f.clients[client].NewReader(f.ctx, handle)
	_, err := reader.Seek(f.head(handle).StartOffset, io.SeekStart)
	f.NoError(err)
	got, err := io.ReadAll(reader)
	f.NoError(err)
	f.True(bytes.Equal([]byte(want), got), "want %d bytes, %.40q; got %d, %.40q", len(want), want, len(got), got)
	info := f.info(client, handle.Name)
	f.EqualValues(len(want), info.Length-info.StartOffset)
}

func (f fixture) sealed(name string, writes ...string) tier2.Handle {
	f.t.Helper()
	handle := f.create(name, tier2.CreateOptions{RolloverBytes: 1}, writes...)
	f.NoError(f.clients[0].Seal(f.ctx, handle))
	return handle
}

func (f fixture) exists(name string) bool {
	exists, err := f.clients[1].Exists(f.ctx, name)
	f.NoError(err)
	return exists
}

func (f fixture) head(handle tier2.Handle) *recordsv1.SegmentHead {
	head := &recordsv1.SegmentHead{}
	f.Get(cluster.Segments, handle.Incarnation, head)
	return head
}

func (f fixture) failure(err, kind error, segment string) tier2.Error {
	f.t.Helper()
	var typed *tier2.Error
	f.ErrorAs(err, &typed)
	f.Equal(kind, typed.Kind, err)
	f.Equal(segment, typed.Segment)
	return *typed
}
