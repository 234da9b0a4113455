package repair_test

import (
	"context"
	"sync/atomic"
	"testing"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

// An entry of ownRun bytes is a run by itself.
const ownRun = 40 << 10

func TestScrubMendsDamage(t *testing.T) {
	t.Parallel()
	for kind, size := range map[string]int{"shared run": 60, "own run": ownRun} {
		t.Run(kind, func(t *testing.T) {
			f := start(t, "aaa")
			before, w, after := f.closed("3/3/2", 50, 2), f.closed("3/3/2", size, 4), f.closed("3/3/2", 70, 2)
			f.rot(f.Nodes[0], w, 2)
			f.False(f.health(w).UnderReplicated, "no one knows yet")
			f.set("scrub-interval", "1h")
			harness.Await(t, "the scrub ends", func() bool {
				progress, err := f.operator.ScrubProgress(f.ctx)
				return err == nil && progress.FinishedUnixMs > 0
			})
			f.awaitWhole(before, w, after)
		})
	}
}

func TestVerifyMendsAnIngestedTableInPlace(t *testing.T) {
	f := start(t, "aaa")
	f.set("repair", "off")
	w := f.closed("3/3/2", 1<<20, 3)
	f.rot(f.Nodes[0], w, 1)
	found := f.verify(w, true)
	f.Equal([]any{int64(3), int64(0), 1}, []any{found.Entries, found.Unreadable, len(found.BadCopies)})
	f.Equal([]any{f.Nodes[0].Config.Address, "its copy is damaged", false}, []any{found.BadCopies[0].BookieId, found.BadCopies[0].Cause, found.BadCopies[0].Mended})
	f.Empty(f.record(w).Gaps, "a check changes nothing")

	f.True(f.verify(w, false).BadCopies[0].Mended)
	f.Empty(f.verify(w, true).BadCopies)
	f.restart()
	f.awaitWhole(w)
}

func TestDamageOnEveryBookieIsMendedWhereItDiffers(t *testing.T) {
	f := start(t, "aaa")
	f.set("repair", "off")
	w := f.closed("3/2/2", ownRun, 12)
	for slot := range 3 {
		f.rot(f.member(w, slot), w, int64(4*slot))
	}
	f.Len(f.verify(w, false).BadCopies, 3)
	f.awaitWhole(w)
}

func TestLastCopyIsNeverDiscarded(t *testing.T) {
	f := start(t, "aa")
	f.set("repair", "off")
	w := f.closed("2/2/2", ownRun, 12)
	var discards atomic.Int64
	for _, n := range f.Nodes {
		f.rot(n, w, 5)
		n.SetHook(inproc.On(func(context.Context, *bookiev1.DiscardRequest) error { discards.Add(1); return nil }))
	}
	found := f.verify(w, false)
	f.Positive(found.Unreadable)
	f.Contains(found.Obstacle, "no good copy")
	f.Zero(discards.Load())
	f.True(f.health(w).Unrecoverable)
}

// After a discard the bookie would deny having the entries, and recovery could take that for the ledger's end.
func TestNothingOfAnOpenLedgerIsDiscarded(t *testing.T) {
	f := start(t, "aaa")
	f.set("repair", "off")
	w := f.create("3/3/3", ownRun, 4)
	f.append(w, 1)
	f.rot(f.Nodes[0], w, 1)
	f.Contains(f.verify(w, false).Obstacle, "until the ledger is closed")
	f.NoError(w.Close(f.ctx))
	f.set("repair", "on")
	f.awaitWhole(w)
}

func TestDiscardThatComesLateLeavesGoodCopiesAlone(t *testing.T) {
	f := start(t, "aaa")
	w, n := f.closed("3/3/2", 100, 10), f.Nodes[0]
	_, err := bookiev1.NewBookieServiceClient(n.Conn()).Discard(f.ctx, &bookiev1.DiscardRequest{LedgerId: w.ID(), LedgerIdentity: w.Identity(), Incarnation: n.Probe().Incarnation, LastEntry: 100})
	f.NoError(err)
	f.awaitWhole(w)
}

func TestScrubFindsEachMissingEntry(t *testing.T) {
	f := start(t, "aaa")
	f.set("repair", "off")
	w := f.create("3/2/1", 10, 30)
	liar := f.member(w, 1)
	drop(liar, 40, 40)
	f.append(w, 30)
	f.NoError(w.Close(f.ctx))
	found := f.verify(w, true).BadCopies
	f.Equal([]any{1, liar.Config.Address, int64(1)}, []any{len(found), found[0].BookieId, found[0].Entries})
	f.set("scrub-interval", "1h")
	harness.Await(t, "the scrub finds it", func() bool { return f.health(w).UnderReplicated })
	f.set("repair", "on")
	f.awaitWhole(w)
}

func TestDamageThatAReadMeetsIsMendedWithoutAScrub(t *testing.T) {
	f := start(t, "aaa")
	w := f.closed("3/3/2", ownRun, 4)
	f.rot(f.Nodes[0], w, 2)
	f.Less(len(f.copiesOn(f.Nodes[0], w)), 4)
	harness.Await(t, "it is mended", func() bool { return len(f.verify(w, true).BadCopies) == 0 })
}
