package tier2_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func TestCallsWhoseReplyIsLostTakeEffectOnce(t *testing.T) {
	onBothStores(t, func(f fixture) {
		inproc.LoseOnce[*storagev1.CreateResponse](f.Nodes[0], func() {})
		f.create("s", tier2.CreateOptions{})
		inproc.LoseOnce[*storagev1.OpenResponse](f.Nodes[2], func() {})
		handle, err := f.clients[2].OpenWrite(f.ctx, "s", tier2.NextEpoch)
		f.NoError(err)
		f.EqualValues(2, handle.Epoch.Number)

		client := f.dial(tier2.Options{}, f.Nodes[1].Config.Address)
		inproc.LoseOnce[*storagev1.WriteResponse](f.Nodes[1], func() {})
		f.NoError(client.Write(f.ctx, handle, 0, []byte("once")))

		// The duplicate is answered ahead of the ownership check.
		client = f.dial(tier2.Options{}, f.Nodes[1].Config.Address)
		inproc.LoseOnce[*storagev1.WriteResponse](f.Nodes[1], func() { _, _ = f.clients[2].OpenWrite(f.ctx, "s", 9) })
		offset, err := client.Append(f.ctx, handle, []byte(" only"))
		f.NoError(err)
		f.EqualValues(4, offset)
		f.EqualValues(9, f.info(0, "s").Epoch.Number)
		f.holds(0, handle, "once only")
	})
}

// The gateway stores a window of writes, across table checkpoints and a rollover,
// and dies without having answered any.
func TestPipelinedWritesSurviveTheGatewaysDeathOnce(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{RolloverBytes: 6 << 20})
		f.Nodes[0].SetHook(inproc.Hold[*storagev1.WriteResponse](nil))
		want, writer := harness.RandomBytes(3, 50*230_000), f.clients[0].NewWriter(f.ctx, handle)
		for i := range 50 {
			_, err := writer.Write(want[i*230_000:][:230_000])
			f.NoError(err)
		}
		harness.Await(f.t, "all are stored", func() bool { return f.info(1, "s").Length == int64(len(want)) })
		f.Nodes[0].Stop()
		f.NoError(writer.Close())
		f.holds(1, handle, string(want))
		f.EqualValues(len(want), f.append(0, handle, "and on"))
	})
}

func TestWriteCutShortByACrashLeavesNothing(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{}, "whole")
		tail := f.head(handle).Tail.LedgerId
		// The bookies get the write's entries up to the cut, and their answers wait for the crash.
		const cut = 30
		crashed := make(chan struct{})
		for _, node := range f.Nodes {
			node.SetHook(func(ctx context.Context, message any) error {
				request, _ := message.(*bookiev1.AddRequest)
				for _, add := range request.GetAdds() {
					entries, _ := entry.DecodeAll(nil, slices.Concat(add.Entries...), tail)
					add.Entries = nil
					for _, e := range entries {
						if e.ID <= cut {
							add.Entries = append(add.Entries, e.Raw)
						}
					}
				}
				return inproc.Hold[*bookiev1.AddResponse](crashed)(ctx, message)
			})
		}
		ctx, abandon := context.WithCancel(f.ctx)
		outcome := make(chan error, 1)
		go func() {
			_, err := f.clients[0].Append(ctx, handle, make([]byte, 4<<20))
			outcome <- err
		}()
		for _, node := range f.Nodes[1:] {
			harness.Await(f.t, "part of the write is stored", func() bool { return node.Holds(tail, cut) })
		}
		f.holds(1, handle, "whole")
		abandon()
		f.ErrorIs(harness.Receive(f.t, "the write", outcome), context.Canceled)
		f.Nodes[0].Stop()
		close(crashed)

		f.holds(1, handle, "whole")
		ledgers, _ := f.Ledgers(ledger.Options{})
		info, err := ledgers.Info(f.ctx, tail)
		f.NoError(err)
		f.EqualValues(cut, info.LastEntry)
		for _, node := range f.Nodes {
			node.SetHook(nil)
		}
		f.append(1, handle, " again")
		f.holds(2, handle, "whole again")
	})
}

func TestHolderThatLosesItsTailCarriesOn(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{}, "a")
		silence := inproc.On(func(context.Context, *gatewayv1.TailRequest) error { return errors.New("silent") })
		f.Nodes[0].SetHook(silence)
		f.holds(1, handle, "a")
		f.Nil(f.head(handle).Tail)
		f.NoError(f.clients[0].Write(f.ctx, handle, 1, []byte("b")))

		// Now another gateway takes the tail and writes, unknown to the first.
		f.append(1, handle, "c")
		f.holds(0, handle, "abc")
		f.NoError(f.clients[0].Write(f.ctx, handle, 3, []byte("d")), "what it remembers of the length is no reason to refuse")
		f.Equal(f.Nodes[1].Config.Address, f.head(handle).Tail.Holder)
		f.Nodes[1].Stop()
		f.append(0, handle, "e")
		f.holds(2, handle, "abcde")
	})
}

func TestStaleMetadataHidesNothing(t *testing.T) {
	f := start(t)
	old := f.create("s", tier2.CreateOptions{}, "a")
	f.NoError(f.Nodes[2].Metadata.Lag(f.ctx, cluster.Segments.Path(old.Incarnation)))
	owner, err := f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
	f.NoError(err)
	f.append(1, owner, "b")
	got := make([]byte, 3)
	n, err := f.clients[2].Read(f.ctx, old, 0, got)
	f.NoError(err)
	f.Equal("ab", string(got[:n]))

	f.NoError(f.Nodes[2].Metadata.Lag(f.ctx, "/segment-names"))
	f.create("new", tier2.CreateOptions{})
	f.Equal("new", f.info(2, "new").Name)
}

func TestStaleHeadDecidesNoChange(t *testing.T) {
	f := start(t)
	old := f.create("s", tier2.CreateOptions{}, "a")
	lag := func() { f.NoError(f.Nodes[2].Metadata.Lag(f.ctx, cluster.Segments.Path(old.Incarnation))) }
	takeOver := func() tier2.Handle {
		owner, err := f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
		f.NoError(err)
		return owner
	}

	lag()
	fenced := takeOver()
	f.ErrorIs(f.clients[2].Seal(f.ctx, old), tier2.ErrNotOwner, "the stale head has its tail and its epoch")
	lag()
	takeOver()
	f.ErrorIs(f.clients[2].Seal(f.ctx, fenced), tier2.ErrNotOwner, "the stale head would let it commit")
	lag()
	owner := takeOver()
	f.append(1, owner, "b")
	f.NoError(f.clients[2].Seal(f.ctx, owner), "the stale head has an earlier epoch")
	f.True(f.info(0, "s").Sealed)
	f.holds(0, owner, "ab")
}

func TestFencedTruncationLeavesTheOwnersTailAlone(t *testing.T) {
	f := start(t)
	old := f.create("s", tier2.CreateOptions{}, "aa")
	f.NoError(f.Nodes[2].Metadata.Lag(f.ctx, cluster.Segments.Path(old.Incarnation)))
	owner, err := f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
	f.NoError(err)
	f.ErrorIs(f.clients[0].Write(f.ctx, old, 2, []byte("x")), tier2.ErrNotOwner)
	f.append(1, owner, "bbbb")
	f.NoError(f.clients[1].Truncate(f.ctx, owner, 3))

	f.Nodes[1].SetHook(inproc.On(func(context.Context, *gatewayv1.TailRequest) error { return errors.New("silent") }))
	f.ErrorIs(f.clients[2].Truncate(f.ctx, old, 1), tier2.ErrNotOwner)
	f.NotNil(f.head(owner).Tail)
}

func TestClaimThatLosesARaceTakesTheNextEpoch(t *testing.T) {
	f := start(t)
	f.create("s", tier2.CreateOptions{})
	var rival tier2.Handle
	f.Nodes[0].Metadata.Once(metadata.OpSet, string(cluster.Segments), func(apply func() error) error {
		rival, _ = f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
		return inproc.LoseReply(apply)
	})
	handle, err := f.clients[0].OpenWrite(f.ctx, "s", tier2.NextEpoch)
	f.NoError(err)
	f.Equal([]int64{2, 3}, []int64{rival.Epoch.Number, handle.Epoch.Number})
}

func TestOldOwnerCannotLinkALedger(t *testing.T) {
	onBothStores(t, func(f fixture) {
		old := f.create("s", tier2.CreateOptions{})
		f.Nodes[0].Metadata.Once(metadata.OpCreate, string(cluster.Ledgers), func(apply func() error) error {
			_, _ = f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
			return apply()
		})
		_, err := f.clients[0].Append(f.ctx, old, []byte("late"))
		f.failure(err, tier2.ErrNotOwner, "s")
		f.holds(1, old, "")
		intents, err := cluster.Intents.List(f.ctx, f.Metadata, 0, 10)
		f.NoError(err)
		f.Len(intents, 1, "the unlinked ledger can be collected")
	})
}

func TestOpenAtAnEqualEpochFinishesAnInterruptedTakeover(t *testing.T) {
	onBothStores(t, func(f fixture) {
		old := f.create("s", tier2.CreateOptions{}, "a")
		for _, node := range f.Nodes {
			node.SetHook(inproc.On(func(context.Context, *bookiev1.FenceRequest) error { return errors.New("unreachable") }))
		}
		_, err := f.clients[1].OpenWrite(f.ctx, "s", 2)
		f.failure(err, tier2.ErrTooFewBookies, "s")
		for _, node := range f.Nodes {
			node.SetHook(nil)
		}
		_, err = f.clients[2].OpenWrite(f.ctx, "s", 2)
		f.NoError(err)
		_, err = f.clients[0].Append(f.ctx, old, []byte("late"))
		f.failure(err, tier2.ErrNotOwner, "s")
	})
}

func TestBookieOutages(t *testing.T) {
	f := start(t)
	f.Nodes[2].Stop()
	handle := f.create("s", tier2.CreateOptions{RolloverBytes: 2}, "ab", "cd", "e")

	f.Nodes[1].Stop()
	_, err := f.clients[0].Append(f.ctx, handle, []byte("f"))
	f.failure(err, tier2.ErrTooFewBookies, "s")
	f.ErrorIs(err, tier2.ErrOutcomeUnknown)
	_, err = f.clients[0].Create(f.ctx, "t", tier2.CreateOptions{})
	f.failure(err, tier2.ErrTooFewBookies, "t")

	f.Nodes[1].Start()
	f.holds(0, handle, "abcdef")
	_, err = f.clients[0].Info(f.ctx, "t")
	f.ErrorIs(err, tier2.ErrNotFound)
}

func TestFullClusterRefusesWritesOnly(t *testing.T) {
	onBothStores(t, func(f fixture) {
		client := f.clients[0]
		handle, other := f.create("s", tier2.CreateOptions{}, "ab"), f.create("other", tier2.CreateOptions{}, "x")
		f.SetFull(true)
		_, err := client.Append(f.ctx, handle, make([]byte, 3<<20))
		f.False(f.failure(err, tier2.ErrStorageFull, "s").MaybeApplied)
		f.holds(1, handle, "ab")
		f.NoError(client.Truncate(f.ctx, handle, 1))
		f.NoError(client.Seal(f.ctx, other))
		f.NoError(client.Delete(f.ctx, other))
		f.Audit()
		f.SetFull(false)
		f.EqualValues(2, f.append(0, handle, "c"))
		f.holds(1, handle, "bc")
	})
}

// The bookies take a write's first entries, and refuse the others.
func TestDiskThatFillsInsideAWriteLeavesNoPartOfIt(t *testing.T) {
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{}, "whole")
		tail, full := f.head(handle).Tail.LedgerId, make(chan struct{})
		for _, node := range f.Nodes {
			var requests atomic.Int64
			node.SetHook(inproc.On(func(ctx context.Context, request *bookiev1.AddRequest) error {
				if request.More = false; proto.Size(request) < 64<<10 || requests.Add(1) == 1 {
					return nil
				}
				return inproc.Hold[*bookiev1.AddRequest](full)(ctx, request)
			}))
		}
		outcome := f.appendAsync(0, handle, make([]byte, 4<<20))
		harness.Await(f.t, "part of the write is stored", func() bool { return f.Nodes[1].Holds(tail, 1) && f.Nodes[2].Holds(tail, 1) })
		f.SetFull(true)
		close(full)
		f.failure(harness.Receive(f.t, "the write", outcome), tier2.ErrStorageFull, "s")
		f.holds(1, handle, "whole")
		f.SetFull(false)
		f.EqualValues(5, f.append(0, handle, "!"))
		f.holds(2, handle, "whole!")
	})
}

func TestOutageIsNeverNotFound(t *testing.T) {
	onBothStores(t, func(f fixture) {
		client := f.dial(tier2.Options{Patience: time.Millisecond}, harness.Address(f.t), f.Nodes[0].Config.Address)
		for _, node := range f.Nodes {
			node.Metadata.Down.Store(true)
		}
		_, err := client.Info(f.ctx, "s")
		f.Contains(f.failure(err, tier2.ErrUnavailable, "s").Detail, "metadata store unavailable")
		_, err = tier2.Dial(f.ctx, []string{harness.Address(f.t)}, tier2.Options{})
		f.ErrorIs(err, tier2.ErrUnavailable)
	})
}

func TestDrainedGatewayHandsOver(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{}, "a")
	f.Nodes[0].Drain()
	f.Nil(f.head(handle).Tail)
	f.NoError(harness.Receive(t, "the write", f.appendAsync(0, handle, []byte("b"))))
	f.holds(0, handle, "ab")
}

func TestSegmentWhoseOpenLedgerIsLostCanBeListedAndDeleted(t *testing.T) {
	onBothStores(t, func(f fixture) {
		lost := f.create("lost", tier2.CreateOptions{}, "a")
		f.create("other", tier2.CreateOptions{})
		f.Nodes[0].Wipe()
		f.Nodes[1].Stop()
		f.Nodes[2].SetHook(inproc.On(func(context.Context, *bookiev1.FenceRequest) error { return errors.New("silent") }))
		f.failure(f.clients[2].Delete(f.ctx, lost), tier2.ErrTooFewBookies, "lost")
		f.Nodes[2].SetHook(nil)
		f.Nodes[1].Wipe()
		var listed []int64
		for info, err := range f.clients[2].List(f.ctx, "", "") {
			f.NoError(err)
			listed = append(listed, info.Length)
		}
		f.Equal([]int64{-1, 0}, listed)
		f.NoError(f.clients[2].Delete(f.ctx, lost))
		f.Audit()
	})
}

func TestWriterThatRefusedAWriteDoesNotCloseCleanly(t *testing.T) {
	f := start(t)
	ctx, cancel := context.WithCancel(f.ctx)
	writer := f.clients[0].NewWriter(ctx, f.create("s", tier2.CreateOptions{}))
	cancel()
	_, err := writer.Write([]byte("never sent"))
	f.ErrorIs(err, context.Canceled)
	f.ErrorIs(writer.Close(), context.Canceled)
}
