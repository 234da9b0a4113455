package repair_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/repair"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestReplacedDiskIsRefilledInPlace(t *testing.T) {
	f := start(t, "aaa")
	trimmed := f.closed("3/3/2", 20<<10, 12)
	f.NoError(f.client.Trim(f.ctx, trimmed.ID(), 7))
	ledgers := []*written{f.closed("3/3/2", 64<<10, 50), f.closed("3/2/2", 100, 200), f.closed("3/3/2", 0, 0), trimmed}
	for _, n := range f.Nodes {
		n.Wipe()
		f.awaitWhole(ledgers...)
	}
}

// Builds with -race wipe a read's buffer when it is released. If the copy sent from the buffer after that, the
// target would refuse the entries.
func TestLongCopyReleasesNoReadThatItStillSends(t *testing.T) {
	f := start(t, "aaa")
	// Striping makes frames that span reads.
	w := f.closed("3/2/2", 200<<10, 180)
	f.Nodes[0].Wipe()
	f.awaitWhole(w)
}

func TestLostBookieIsReplacedOnlyAfterTheDelay(t *testing.T) {
	f := start(t, "aaaaaa")
	w, witness := f.closed("5/3/2", 100, 200), f.closed("3/3/2", 100, 1)
	before, lost := f.record(w), f.member(w, 0)
	lost.Stop()
	f.Equal([]bool{true, false}, []bool{f.health(w).UnderReplicated, f.health(w).Unrecoverable})
	// Once this ledger is repaired, an audit must also have seen that the other bookie is down.
	slot := slices.IndexFunc([]int{0, 1}, func(slot int) bool { return f.member(witness, slot) != lost })
	wiped := f.member(witness, slot)
	old := protocol.MemberOf(f.record(witness).Fragments[0].Ensemble[slot])
	wiped.Wipe()
	harness.Await(t, "the wiped disk is refilled", func() bool { return protocol.MemberOf(f.record(witness).Fragments[0].Ensemble[slot]) != old })
	f.Equal(before.Fragments[0].Ensemble[0].BookieId, f.record(w).Fragments[0].Ensemble[0].BookieId)

	f.set("repair-delay", "0")
	f.awaitWhole(w, witness)
}

func TestBookieBackFromAnOutageCatchesUpBesideALiveWriter(t *testing.T) {
	f := start(t, "aaa")
	idle, closed := f.create("3/3/2", 100, 10), f.create("3/3/2", 100, 10)
	f.Nodes[1].Stop()
	f.append(idle, 10)
	f.append(closed, 10)
	f.NoError(closed.Close(f.ctx))
	harness.Await(t, "the gap is recorded", func() bool { return len(f.record(idle).Gaps) > 0 })
	f.Nodes[1].Start()
	f.awaitWhole(closed, idle)
	f.append(idle, 10)
	f.NoError(idle.Close(f.ctx))
	f.Len(f.record(idle).Fragments, 1)
	f.Empty(f.record(idle).Gaps)
}

func TestLiveWriterIsMovedBeforeItsLedgerIsRepaired(t *testing.T) {
	f := start(t, "aaa")
	w := f.create("3/3/2", 100, 10)
	for _, n := range f.Nodes {
		harness.Await(t, "all have the last entry", func() bool {
			return !slices.ContainsFunc(f.Nodes, func(n *inproc.Node) bool { return !n.Holds(w.ID(), w.entries-1) })
		})
		n.Wipe()
		f.awaitWhole(w)
		f.Equal(w.entries, protocol.LastFragment(f.record(w)).FirstEntry)
		f.append(w, 10)
	}
	f.NoError(w.Close(f.ctx))
	f.awaitWhole(w)
}

func TestAbandonedLedgerIsRecoveredAndItsUnrecordedGapFound(t *testing.T) {
	f := start(t, "aaa")
	f.set("repair-delay", "1s")
	live, observer := f.create("3/3/2", 100, 5), f.client
	var store *inproc.Store
	f.client, store = f.Ledgers(ledger.Options{})
	w := f.create("3/3/2", 100, 5)
	store.SetHook(func([]metadata.Op, func() error) error { return metadata.ErrUnavailable })
	f.Nodes[0].Stop()
	f.append(w, 5)
	f.Nodes[0].Start()
	harness.Await(t, "the bookie is taken back", func() bool { f.append(w, 1); return f.Nodes[0].Holds(w.ID(), w.entries-1) })
	f.client.Close()
	f.client = observer
	f.Empty(f.record(w).Gaps)

	f.Nodes[1].Wipe()
	f.awaitWhole(w, live)
	f.Equal([]any{protocol.Closed, w.entries - 1}, []any{f.record(w).State, f.record(w).LastEntry})
	f.append(live, 1)
}

func TestFewestCopiesComeFirst(t *testing.T) {
	f := start(t, "aaa")
	f.set("repair", "off")
	f.restart()
	var ledgers []*written
	for range 300 {
		ledgers = append(ledgers, f.closed("3/3/2", 10, 1))
	}
	urgent := f.closed("3/2/2", 10, 3)
	order := make(chan uint64, 1000)
	onCopy(f.Nodes[0], func(_ context.Context, add *bookiev1.Add) error { order <- add.LedgerId; return nil })
	f.Nodes[0].Wipe()
	f.set("repair", "on")
	before := 0
	for harness.Receive(t, "a copy", order) != urgent.ID() {
		before++
	}
	f.Less(before, 150, "it is the last by id, and the first in the queue")
	f.awaitWhole(urgent, ledgers[0], ledgers[len(ledgers)-1])
}

func TestCopyOfAWorkerThatDiesIsFinishedByAnother(t *testing.T) {
	f := start(t, "aaa")
	w, target := f.closed("3/3/2", 256<<10, 40), f.Nodes[0]
	var frames atomic.Int64
	stalled := make(chan struct{})
	onCopy(target, func(ctx context.Context, _ *bookiev1.Add) error {
		if frames.Add(1) == rpc.BurstBytes/rpc.FrameBytes+1 {
			close(stalled)
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	})
	target.Wipe()
	harness.Receive(t, "the copy", stalled)
	harness.Await(t, "the first burst is stored", func() bool { return target.Holds(w.ID(), 31) })
	f.True(f.health(w).UnderReplicated)

	// The servers restart one by one, so the next worker may die too. What it has sent but not got stored is then
	// rightly sent again.
	var stored, missing atomic.Int64
	onCopy(target, func(_ context.Context, add *bookiev1.Add) error {
		entries, err := entry.DecodeAll(nil, bytes.Join(add.Entries, nil), w.ID())
		for _, e := range entries {
			if e.ID <= 31 {
				stored.Add(1)
			} else {
				missing.Add(1)
			}
		}
		return err
	})
	f.restart()
	f.awaitWhole(w)
	f.Zero(stored.Load(), "nothing that the bookie has is sent again")
	f.Positive(missing.Load())
}

func TestEachWayInWhichTheSwapCanFail(t *testing.T) {
	f := start(t, "aaa")
	w := f.closed("3/3/2", 100, 10)
	for _, fault := range []func(func() error) error{inproc.LoseReply, inproc.LoseRequest, func(func() error) error { return metadata.ErrUnavailable }} {
		var fired []*atomic.Bool
		for _, n := range f.Nodes {
			fired = append(fired, n.Metadata.Once(metadata.OpSet, string(cluster.Ledgers), fault))
		}
		f.Nodes[0].Wipe()
		f.awaitWhole(w)
		f.True(slices.ContainsFunc(fired, (*atomic.Bool).Load))
	}
}

func TestOnlyCopyOnARestoredDiskIsKept(t *testing.T) {
	f := start(t, "a")
	n, backup := f.Nodes[0], filepath.Join(t.TempDir(), "backup")
	old := f.closed("1/1/1", 100, 10)
	n.Stop()
	f.NoError(os.CopyFS(backup, os.DirFS(n.Config.Dir)))
	n.Start()
	recent := f.closed("1/1/1", 100, 10)
	n.Stop()
	n.Config.Dir = backup
	n.Start()
	f.awaitWhole(old)
	harness.Await(t, "the loss is recorded", func() bool { return f.record(recent).HasLostEntries })
	f.Equal([]bool{true, true}, []bool{f.health(recent).UnderReplicated, f.health(recent).Unrecoverable})
}

func TestPlacementSpreadsOverRacksAndRepairCanRestoreThat(t *testing.T) {
	f := start(t, "aaab")
	racks := func(w *written) (all []string) {
		for slot := range 3 {
			all = append(all, f.member(w, slot).Config.Rack)
		}
		return all
	}
	early := f.closed("3/3/2", 100, 10)
	f.ElementsMatch([]string{"a", "a", "b"}, racks(early))
	f.False(f.health(early).BadlyPlaced)
	c := f.add("c")
	f.True(f.health(early).BadlyPlaced)
	for range 10 {
		f.ElementsMatch([]string{"a", "b", "c"}, racks(f.closed("3/3/2", 100, 1)))
	}
	live := f.create("3/3/2", 100, 1)
	f.add("c")
	c.Stop()
	harness.Await(t, "the writer has a spare", func() bool { f.append(live, 1); return len(f.record(live).Fragments) > 1 })
	f.ElementsMatch([]string{"a", "b", "c"}, racks(live))

	f.set("repair-placement", "on")
	harness.Await(t, "it is moved", func() bool { return !f.health(early).BadlyPlaced })
	f.awaitWhole(early)
	f.ElementsMatch([]string{"a", "b", "c"}, racks(early))
}

func TestDecommission(t *testing.T) {
	f := start(t, "aaa")
	closed, live, leaving := f.closed("3/3/2", 1000, 100), f.create("3/3/2", 100, 10), f.Nodes[0]
	_, err := f.operator.Decommission(f.ctx, leaving.Config.Address, false)
	f.ErrorIs(err, repair.ErrCannotDrain)
	f.ErrorContains(err, `pool "default" has no other writable bookie`)
	f.False(leaving.Probe().ReadOnly)

	spare, release := f.add("a"), make(chan struct{})
	spare.SetHook(inproc.Hold[*bookiev1.InspectRequest](release))
	progress := func() *adminv1.DecommissionBookieResponse {
		left, err := f.operator.Decommission(f.ctx, leaving.Config.Address, false)
		f.NoError(err)
		return left
	}
	first := progress()
	f.Equal([]int64{2, 100_000, 0}, []int64{first.Ledgers, first.Bytes, first.BlockedLedgers})
	_, err = f.operator.Decommission(f.ctx, f.Nodes[1].Config.Address, false)
	f.ErrorIs(err, repair.ErrCannotDrain, "two cannot count on one spare")
	_, err = f.operator.Decommission(f.ctx, spare.Config.Address, true)
	f.ErrorContains(err, "called off")
	spare.Stop()
	leaving.Stop()
	leaving.Start()
	f.True(leaving.Probe().ReadOnly, "it stays draining across a restart")
	f.Contains(progress().Obstacle, "no other writable bookie")

	close(release)
	spare.Start()
	harness.Await(t, "it is empty", func() bool { return progress().Done })
	leaving.Stop()
	f.awaitWhole(closed, live)
	f.append(live, 1)
	f.Empty(f.record(f.closed("3/3/2", 100, 1)).Gaps)
}
