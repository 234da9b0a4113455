package local_test

import (
	"bytes"
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

const heldEntryBytes = 20 << 10

// hungBookie is in the writer's process. It has verified entry 1, and keeps it in the writer's own memory until its disk is back.
type hungBookie struct {
	*inproc.Node
	writer  *ledger.Writer
	release func()
	// outcome is that of entry 1.
	outcome chan error
}

func hangWithAnAdd(t *testing.T, quorum fencing.Quorum, timeout time.Duration) hungBookie {
	// With one processor, the pool hands out next what it was given last.
	before := runtime.GOMAXPROCS(1)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
	ctx, c, gate := harness.Context(t), inproc.Start(t, quorum.Ensemble-1), harness.NewSyncGate(vfs.Default)
	b := hungBookie{Node: c.Add(), outcome: make(chan error, 1)}
	b.LocalCalls, b.Disk.FS = true, gate
	b.Start()
	// This one takes no entries. It gives the journal of the metadata a quorum without the hung bookie.
	spare := c.Add()
	spare.Config.Pool = "other"
	spare.Start()
	spare.RenewJournal()
	client, _ := c.Ledgers(ledger.Options{Quorum: quorum, BookieTimeout: timeout})
	var err error
	b.writer, err = client.Create(ctx, ledger.CreateOptions{})
	require.NoError(t, err)
	reached, release := gate.Hold()
	b.release = release
	t.Cleanup(release)
	require.NoError(t, b.writer.AppendAsync(ctx, nil, nil, nil))
	harness.Receive(t, "the disk hangs", reached)
	require.NoError(t, b.writer.AppendAsync(ctx, nil, harness.RandomBytes(1, heldEntryBytes), func(_ int64, err error) { b.outcome <- err }))
	harness.Await(t, "the bookie has verified the entry", func() bool { return b.Probe().Activity.AddedBytes > heldEntryBytes })
	return b
}

// storesWhatWasSent overwrites whatever the pool has of the entry's size, as its next user would, and then lets the disk go on.
func (b hungBookie) storesWhatWasSent(t *testing.T) {
	for range 64 {
		clear(*buffers.Shared.Get((&entry.Entry{Payload: make([]byte, heldEntryBytes)}).MaxSize()))
	}
	b.release()
	response, err := bookiev1.NewBookieServiceClient(b.Conn()).Read(harness.Context(t), &bookiev1.ReadRequest{
		LedgerId: b.writer.ID(), LedgerIdentity: b.writer.Identity(), FirstEntry: 1, LastEntry: 1, Fence: true,
	})
	require.NoError(t, err)
	require.True(t, bytes.HasSuffix(response.Entries, harness.RandomBytes(1, heldEntryBytes)))
}

func TestBookieThatTimedOutStoresWhatWasSent(t *testing.T) {
	b := hangWithAnAdd(t, fencing.Quorum{Ensemble: 2, Write: 2, Ack: 1}, time.Second)
	require.NoError(t, harness.Receive(t, "the other bookie confirms the entry", b.outcome))
	// A close waits until the writer has given up on the hung bookie, and has let go of every entry.
	require.NoError(t, b.writer.Close(harness.Context(t)))
	b.storesWhatWasSent(t)
}

func TestBookieStoresWhatAnEndedWriterSent(t *testing.T) {
	b := hangWithAnAdd(t, fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}, time.Hour)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, b.writer.Close(ended), context.Canceled)
	b.storesWhatWasSent(t)
}
