package tier1_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/gateway/logs"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
)

func TestCallsWhoseReplyIsLostTakeEffectOnce(t *testing.T) {
	onBothStores(t, func(f fixture) {
		for epoch := range int64(2) {
			inproc.LoseOnce[*logv1.OpenResponse](f.Nodes[0], func() {})
			log, err := f.dial(0, tier1.Options{}).Open(f.ctx, "l", tier1.OpenOptions{})
			f.NoError(err)
			f.Equal(epoch+1, log.Epoch())
		}
		log := f.open(0, tier1.OpenOptions{}, "a")
		inproc.LoseOnce[*logv1.AppendResponse](f.Nodes[0], func() {})
		f.EqualValues(2, f.append(log, "b"))
		f.EqualValues(3, f.append(log, "c"))
		f.holds(1, 1, "a", "b", "c")
		f.Equal(log.Epoch(), f.info(1).Epoch)

		inproc.LoseOnce[*logv1.DeleteResponse](f.Nodes[2], func() { _, _ = f.clients[1].Open(f.ctx, "l", tier1.OpenOptions{}) })
		f.NoError(f.clients[2].Delete(f.ctx, "l"))
		f.holds(1, 1)
	})
}

func TestLostReplyAcrossATakeoverIsAnUnknownOutcome(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log := f.open(0, tier1.OpenOptions{}, "a")
		inproc.LoseOnce[*logv1.AppendResponse](f.Nodes[0], func() { _, _ = f.clients[1].Open(f.ctx, "l", tier1.OpenOptions{}) })
		f.True(f.failure(f.appendErr(log, "b"), tier1.ErrNotOwner).MaybeApplied)
		f.holds(1, 1, "a", "b")

		log = f.open(2, tier1.OpenOptions{})
		inproc.LoseOnce[*logv1.TruncateResponse](f.Nodes[2], func() { _, _ = f.clients[1].Open(f.ctx, "l", tier1.OpenOptions{}) })
		f.True(f.failure(log.Truncate(f.ctx, 1), tier1.ErrNotOwner).MaybeApplied)
		f.holds(1, 2, "b")
	})
}

// Pulsar 7490. The bookies have records that the gateway never hears of, so the
// old ledger's end decides which go on the next.
func TestRecordsInFlightAtAGatewaysDeathAppearOnce(t *testing.T) {
	onBothStores(t, func(f fixture) {
		records, addresses := numbered(40)
		log := f.open(0, tier1.OpenOptions{}, records[0])
		tail, crashed := f.head().Tail.LedgerId, make(chan struct{})
		f.setHooks(inproc.Hold[*bookiev1.AddResponse](crashed))
		got := f.pipeline(log, records[1:20]...)
		harness.Await(f.t, "a bookie has some", func() bool { return f.Nodes[1].Holds(tail, 1) })
		f.Nodes[0].Stop()
		for _, record := range records[20:] {
			f.NoError(log.AppendAsync(f.ctx, []byte(record), got.note))
		}
		close(crashed)
		f.Nodes[0].Start()
		f.NoError(log.Close(f.ctx))
		f.Equal(addresses[1:], got.addresses)
		f.holds(2, 1, records...)
		f.Equal(log.Epoch(), f.info(2).Epoch)
	})
}

func TestOwnerOutlivesARestartOfEveryGateway(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log := f.open(0, tier1.OpenOptions{}, "a")
		f.Nodes[0].Drain()
		f.Nil(f.head().Tail, "a clean stop leaves nothing to recover")
		f.EqualValues(2, f.append(log, "b"))
		for _, node := range f.Nodes {
			node.Stop()
		}
		for _, node := range f.Nodes {
			node.Start()
		}
		f.EqualValues(3, f.append(log, "c"))
		f.holds(1, 1, "a", "b", "c")
		f.Equal(log.Epoch(), f.info(2).Epoch)
	})
}

// A reader recovers the ledger of a holder that does not answer it.
func TestOwnerThatLosesItsLedgerToAReaderCarriesOn(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log := f.open(0, tier1.OpenOptions{}, "a")
		f.Nodes[0].SetHook(inproc.On(func(context.Context, *gatewayv1.TailRequest) error { return errors.New("silent") }))
		f.holds(1, 1, "a")
		f.Nil(f.head().Tail)
		f.NoError(log.Truncate(f.ctx, 1))
		f.Audit()
		f.EqualValues(2, f.append(log, "b"))
		f.holds(2, 2, "b")
	})
}

func TestOldOwnerCannotLinkALedger(t *testing.T) {
	onBothStores(t, func(f fixture) {
		old := f.open(0, tier1.OpenOptions{})
		fired := f.Nodes[0].Metadata.Once(metadata.OpCreate, string(cluster.Ledgers), func(apply func() error) error {
			_, _ = f.clients[1].Open(f.ctx, "l", tier1.OpenOptions{})
			return apply()
		})
		f.False(f.failure(f.appendErr(old, "late"), tier1.ErrNotOwner).MaybeApplied)
		f.True(fired.Load())
		f.holds(1, 1)
		f.Audit()
	})
}

// The first answer on a new stream is final: an earlier stream adds nothing after it.
func TestAbandonedStreamCannotLinkALedger(t *testing.T) {
	f := start(t)
	service := logv1.NewLogServiceClient(f.Nodes[0].Conn())
	opened, err := service.Open(f.ctx, &logv1.OpenRequest{Name: "l"})
	f.NoError(err)
	var streams []logv1.LogService_AppendClient
	for range 2 {
		stream, err := service.Append(f.ctx)
		f.NoError(err)
		f.NoError(stream.Send(&logv1.AppendRequest{Handle: opened.Handle}))
		_, err = stream.Recv()
		f.NoError(err)
		streams = append(streams, stream)
	}
	f.NoError(streams[0].Send(&logv1.AppendRequest{FirstAddress: 1, Records: [][]byte{[]byte("late")}}))
	_, err = streams[0].Recv()
	f.Equal(codes.Unavailable, status.Code(err))
	f.holds(1, 1)
}

func TestAppendsGoOnWithoutMetadataAndAnOutageIsNeverNotFound(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log, impatient := f.open(0, tier1.OpenOptions{RolloverBytes: 1}, "a"), f.dial(1, tier1.Options{Patience: time.Millisecond})
		for _, node := range f.Nodes {
			node.Metadata.Down.Store(true)
		}
		f.EqualValues(2, f.append(log, "b"))
		_, err := impatient.Info(f.ctx, "l")
		f.failure(err, tier1.ErrUnavailable)
		_, err = impatient.Open(f.ctx, "l", tier1.OpenOptions{MustExist: true})
		f.failure(err, tier1.ErrUnavailable)
		f.Nodes[1].Metadata.Heal()
		f.holds(1, 1, "a", "b")
	})
}

// Pravega 4721.
func TestChainUpdateThatLandsAndReportsAConflictKeepsItsLedger(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log := f.open(0, tier1.OpenOptions{RolloverBytes: 1})
		f.Nodes[0].Metadata.SetHook(func(ops []metadata.Op, apply func() error) error {
			if err := apply(); err != nil || !strings.HasPrefix(ops[0].Path, string(cluster.Logs)) {
				return err
			}
			if slices.ContainsFunc(ops, intents.IsLink) {
				return &metadata.OpError{Path: ops[0].Path, Err: metadata.ErrConflict}
			}
			return nil
		})
		f.append(log, "a")
		f.append(log, "b")
		f.Audit()
		f.holds(1, 1, "a", "b")
	})
}

// Pravega 1907, 2234 and 6030. Each owner dies with a ledger linked, and nothing in it.
func TestCrashLoopingOwnerLeavesNoEmptyOrUnclosedLedgers(t *testing.T) {
	onBothStores(t, func(f fixture) {
		f.open(0, tier1.OpenOptions{}, "a")
		for range 5 {
			g := f.newGateway()
			handle, _, err := g.Open(f.ctx, "l", tier1.OpenOptions{})
			f.NoError(err)
			g.metadata.Once(metadata.OpDelete, string(cluster.Intents), g.metadata.Faults()["CrashAfter"])
			f.Error(g.append(f.ctx, handle, "lost"))
			g.crash()
			f.NotNil(f.head().Tail)
		}
		f.open(1, tier1.OpenOptions{})
		f.Audit()
		ledgers, record := f.IDs(cluster.Ledgers), &recordsv1.Ledger{}
		f.Len(ledgers, 1)
		f.Get(cluster.Ledgers, ledgers[0], record)
		f.Equal(recordsv1.LedgerState_LEDGER_STATE_CLOSED, record.State)
		f.holds(1, 1, "a")
	})
}

func TestLogWhoseOpenLedgerIsLostCanBeListedAndDeleted(t *testing.T) {
	onBothStores(t, func(f fixture) {
		f.open(0, tier1.OpenOptions{}, "a")
		f.Nodes[0].Wipe()
		f.Nodes[1].Wipe()
		_, err := f.clients[2].Info(f.ctx, "l")
		f.failure(err, tier1.ErrTooFewBookies)
		var listed []int64
		for info, err := range f.clients[2].List(f.ctx, "", "") {
			f.NoError(err)
			listed = append(listed, info.NextAddress)
		}
		f.Equal([]int64{-1}, listed)
		f.NoError(f.clients[2].Delete(f.ctx, "l"))
		f.Audit()
	})
}

// Each truncation replaces the page that the reader is about to load.
func TestReadAheadOfTruncationsIsNeverCorrupt(t *testing.T) {
	f := start(t)
	records, _ := numbered(chain.Fanout + 2)
	log := f.open(0, tier1.OpenOptions{RolloverBytes: 1}, records...)
	g, truncated := f.newGateway(), int64(0)
	defer g.crash()
	cursor, err := g.NewCursor(f.ctx, "l", 0, 60, 0)
	f.NoError(err)
	g.metadata.BeforeGet(func(path string) {
		if truncated < 3 && (strings.HasPrefix(path, string(cluster.ChainPages)) || strings.HasPrefix(path, string(cluster.Ledgers))) {
			truncated++
			f.append(log, "keeps the chain a page long")
			f.NoError(log.Truncate(f.ctx, truncated))
		}
	})
	read, err := cursor.Peek(f.ctx, 1)
	f.NoError(err)
	f.Equal([]any{int64(3), records[59]}, []any{truncated, string(read[0])})
}

func TestFencedTruncationLeavesTheOwnersTailAlone(t *testing.T) {
	f := start(t)
	old := f.open(0, tier1.OpenOptions{}, "a")
	g, handle := f.newGateway(), logs.Handle{Name: "l", Incarnation: f.info(0).Incarnation, Epoch: old.Epoch()}
	defer g.crash()
	// A client's first read checks for a rollback, and that check's barrier would end the lag by itself.
	_, err := g.Info(f.ctx, "l")
	f.NoError(err)
	f.NoError(g.metadata.Lag(f.ctx, cluster.Logs.Path(handle.Incarnation)))
	f.NoError(old.Close(f.ctx))
	owner := f.open(1, tier1.OpenOptions{}, "b", "c", "d")
	f.NoError(owner.Truncate(f.ctx, 2))

	f.setHooks(inproc.On(func(context.Context, *gatewayv1.TailRequest) error { return errors.New("silent") }))
	f.ErrorIs(g.Truncate(f.ctx, handle, 1), tier1.ErrNotOwner)
	f.NotNil(f.head().Tail)
}
