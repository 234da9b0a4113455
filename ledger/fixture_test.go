package ledger_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

// patient makes a held-up bookie look slow and never failed, so that a test
// hangs if the code waits for it.
var patient = ledger.Options{BookieTimeout: time.Hour}

type fixture struct {
	*require.Assertions
	*inproc.Cluster
	t   *testing.T
	ctx context.Context
	// client is the one that writes. other stands for a client in another process.
	client, other *ledger.Client
	store         *inproc.Store
}

func start(t *testing.T, bookies int, options ledger.Options) fixture {
	t.Parallel()
	f := fixture{Assertions: require.New(t), Cluster: inproc.Start(t, bookies), t: t, ctx: harness.Context(t)}
	f.client, f.store = f.Ledgers(options)
	f.other, _ = f.Ledgers(options)
	return f
}

func (f fixture) create(quorum string) *ledger.Writer {
	f.t.Helper()
	q, err := fencing.ParseQuorum(quorum)
	f.NoError(err)
	writer, err := f.client.Create(f.ctx, ledger.CreateOptions{Quorum: q})
	f.NoError(err)
	return writer
}

// payload has sizes from 0 to about 3 KB.
func payload(id int64) []byte { return harness.RandomBytes(byte(id), int(id*37%3001)) }

// appendAsync appends the entries from first to last, and returns a channel that gets the outcome of the last.
func (f fixture) appendAsync(writer *ledger.Writer, first, last int64) <-chan error {
	outcome, next := make(chan error, 1), first
	for id := first; id <= last; id++ {
		f.NoError(writer.AppendAsync(f.ctx, nil, payload(id), func(got int64, err error) {
			if next++; got != next-1 {
				f.t.Errorf("entry %d was reported in place of %d", got, next-1)
			}
			if id == last {
				outcome <- err
			}
		}))
	}
	return outcome
}

func (f fixture) write(writer *ledger.Writer, first, last int64) {
	f.t.Helper()
	f.NoError(harness.Receive(f.t, "the appends", f.appendAsync(writer, first, last)))
}

func (f fixture) info(writer *ledger.Writer) ledger.Info {
	info, err := f.other.Info(f.ctx, writer.ID())
	f.NoError(err)
	return info
}

// ensemble is the nodes of the last fragment, by slot.
func (f fixture) ensemble(writer *ledger.Writer) (nodes []*inproc.Node) {
	fragments := f.info(writer).Fragments
	for _, member := range fragments[len(fragments)-1].Ensemble {
		nodes = append(nodes, f.Node(member.ID))
	}
	return nodes
}

func (f fixture) open(writer *ledger.Writer) *ledger.Reader {
	f.t.Helper()
	reader, err := f.other.Open(f.ctx, writer.ID())
	f.NoError(err)
	return reader
}

func (f fixture) recover(writer *ledger.Writer) *ledger.Reader {
	f.t.Helper()
	reader, err := f.other.Recover(f.ctx, writer.ID())
	f.NoError(err)
	return reader
}

// readsThrough checks that reader has exactly the entries up to last.
func (f fixture) readsThrough(reader *ledger.Reader, last int64) {
	f.t.Helper()
	var next, offset int64
	for {
		entries, err := reader.Read(f.ctx, next, math.MaxInt64)
		if errors.Is(err, io.EOF) {
			break
		}
		f.NoError(err)
		for _, entry := range entries {
			f.Equal(ledger.Entry{ID: next, Offset: offset, Header: []byte{}, Payload: payload(next)}, entry)
			next, offset = next+1, offset+int64(len(entry.Payload))
		}
	}
	f.Equal(last, next-1)
	next = 0
	for entry, err := range reader.Scan(f.ctx, 0, math.MaxInt64) {
		f.NoError(err)
		f.True(entry.ID == next && bytes.Equal(payload(next), entry.Payload), "entry %d of a scan", next)
		next++
	}
	f.Equal(last, next-1)
	if info := reader.Info(); info.State == ledger.Closed {
		f.Equal([]int64{last, offset}, []int64{info.LastEntry, info.Length})
	}
}

func TestMain(m *testing.M) { harness.Main(m) }
