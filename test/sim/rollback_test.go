package sim

import (
	"slices"
	"time"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// maybeRollBackFirst sometimes rolls the metadata back while a transaction is on its way to the store. It
// does so more often for a change of generation, because those are rare.
func (r *restoreRun) maybeRollBackFirst(ops []metadata.Op) {
	rate := r.deathRate / 4
	if ops[0].Path == cluster.RecordPath && ops[0].Kind == metadata.OpSet {
		rate = 0.1
	}
	if !r.calm() && !r.starting && r.chance(rate) {
		r.after(0, r.rollBack)
	}
}

// undoLoneChanges lets changes reach only one bookie, and then rolls them back while that bookie is cut off.
// They were never acknowledged, so the gateways' check for a rollback rightly finds nothing. The cluster then
// goes on with other changes at the positions that the bookie holds.
func (r *restoreRun) undoLoneChanges() {
	if r.cutOff != 0 {
		return
	}
	b := oneOf(r.random, r.bookies...)
	r.log("the journal reaches only %s", b.id)
	r.cutOff = ^uint(1 << b.index)
	r.after(r.upTo(50*time.Millisecond), func() {
		r.log("the journal reaches all but %s", b.id)
		r.cutOff = 1 << b.index
		r.rollBackTo(func(targets []*change) *change { return targets[max(0, slices.Index(targets, r.lineage.acknowledged))] })
		r.endCutOff()
	})
}

// leaveBehind has one bookie miss some changes, and then rolls those back while only that bookie can be
// reached. A second bookie may lose its disk and answer too. Neither knows of the lost changes, so the
// gateways' check for a rollback must wait for more answers.
func (r *restoreRun) leaveBehind() {
	if r.cutOff != 0 {
		return
	}
	behind, before := oneOf(r.random, r.bookies...), r.lineage.latest
	r.log("the journal reaches all but %s", behind.id)
	r.cutOff = 1 << behind.index
	r.after(r.upTo(100*time.Millisecond), func() {
		r.cutOff = ^r.cutOff
		if wiped := oneOf(r.random, r.bookies...); r.wipes == 0 && r.quorum.Ack > 1 && !r.calm() {
			wiped.crash(true)
			wiped.down = false
			r.cutOff &^= 1 << wiped.index
		}
		r.rollBackTo(func(targets []*change) *change { return targets[max(0, slices.Index(targets, before))] })
		if r.outOfDate {
			r.reach("a rollback to what a lagging bookie holds")
		}
		r.endCutOff()
	})
}

func (r *restoreRun) endCutOff() {
	r.after(r.upTo(80*time.Millisecond), func() {
		r.log("the journal reaches every bookie")
		r.cutOff = 0
	})
}

// rollBack goes back to any change, or wipes the metadata. It favours shallow rollbacks, which are the hardest to notice.
func (r *restoreRun) rollBack() {
	if r.rollbacksLeft == 0 {
		return
	}
	r.rollbacksLeft--
	r.rollBackTo(func(targets []*change) *change {
		if r.chance(0.15) {
			return nil
		}
		unacknowledged := max(0, slices.Index(targets, r.lineage.acknowledged))
		depth := oneOf(r.random, unacknowledged, unacknowledged, unacknowledged+1, r.random.IntN(4), r.random.IntN(len(targets)))
		return targets[min(depth, len(targets)-1)]
	})
}

// rollBackTo puts an older copy of the metadata back, which breaks every connection to it.
// choose gets the possible changes, newest first, and returns one of them or nil for an empty store.
func (r *restoreRun) rollBackTo(choose func(targets []*change) *change) {
	l := r.lineage
	var targets []*change
	for c := l.latest; c != nil; c = c.parent {
		if c.serving {
			targets = append(targets, c)
		}
	}
	if r.calm() || r.starting || len(targets) == 0 {
		return
	}
	r.rollbacks++
	l.latest = choose(targets)
	if l.latest == nil {
		r.log("ROLLBACK: the metadata is wiped")
		r.reach("a wipe of the metadata")
		r.store.rollBack(0)
	} else {
		r.log("ROLLBACK: the metadata goes back to change #%d, and #%d is acknowledged", l.latest.number, l.acknowledged.number)
		r.store.rollBack(l.latest.transaction)
	}
	if r.outOfDate = !l.latest.includes(l.acknowledged); r.outOfDate {
		r.reach("a rollback of acknowledged changes")
		r.follow(l.acknowledged)
	} else {
		r.follow(l.latest)
	}
	for _, p := range r.processes {
		p.seen = r.store.transactions
		p.disconnect(r.upTo(5 * time.Millisecond))
	}
	// A rollback takes time, and a replay tells the changes before it from those after it by their times.
	stepClock()
	restartRate := oneOf(r.random, 0, 0.5, 1)
	for _, g := range r.gateways {
		if r.chance(restartRate) {
			r.restart(g.process)
		}
	}
}
