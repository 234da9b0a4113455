package protocol

import (
	"errors"
	"fmt"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/entry"
)

const (
	// addBytes is the size at which an Add takes no more entries, and the next Add begins. A full batch is one Add,
	// because a bookie writes each Add's entries to the disk as one piece.
	addBytes = BatchBytes
	// maxFailures bounds the members that may fail with no entry confirmed in between. Without it, a machine
	// would cycle for ever through bookies that pass their probes and then refuse every add.
	maxFailures = 4 * fencing.MaxEnsemble
)

// pendingEntry is an entry that the replicator holds until it is confirmed and no answer for it is awaited.
type pendingEntry struct {
	// raw is the encoded entry.
	raw []byte
	// end is the ledger's length including this entry, and cost is the entry's Cost. A recovery's entries cost 0,
	// because they do not count against the client's budget.
	end, cost int64
	// acked has the slots that have synced the entry. awaited has the live slots that are still to do so.
	acked, awaited fencing.Slots
}

// slot is the state of one position in the ensemble.
type slot struct {
	member Member
	// generation goes up each time the member is dropped, so that late answers to earlier adds are ignored.
	generation int
	// unsent is the first entry not yet considered for sending to member.
	unsent int64
	// failure is why the slot is down.
	failure error
}

// replicator gets entries onto an ack quorum, in order, and finds replacements
// for bookies that fail. The writer and recovery's write-back both use it.
type replicator struct {
	quorum fencing.Quorum
	// recovery is set if the entries are a recovery's write-backs.
	recovery bool
	slots    []slot
	// down has the slots whose member was dropped, and has neither returned nor been replaced.
	down fencing.Slots
	// drops counts the calls of drop. After a drop, an add can be in flight although nothing awaits it, so
	// arenas.release checks this count before it reuses memory.
	drops int

	// pending holds consecutive entries, and first is the id of pending[0].
	pending []pendingEntry
	first   int64
	// confirmed is the LAC, and confirmedLength is the ledger's length at that entry.
	confirmed, confirmedLength int64
	// confirmedCost totals the cost of the confirmed entries, and released that of the entries no longer pending.
	confirmedCost, released int64
	// gaps notes the confirmed entries that members have missed, for the machine to store in the record.
	gaps []Gap

	// The next three fields are the steps of an ensemble change. No entry is confirmed while any is set, because
	// the new fragment will start at LAC+1, and its entries must not be confirmed on the word of a member that it
	// does not name.
	//
	// failedSincePick is set from the failure of an add until Drain asks for a Pick.
	failedSincePick bool
	// urgentPick is set while a Pick that follows a failure is unanswered.
	urgentPick bool
	// proposal is the new fragment that a Pick led to, until the machine installs it.
	proposal *recordsv1.Fragment

	// picking is set while any Pick is unanswered, also a periodic one, which does not stop confirming.
	picking bool
	// skipped is set when a down slot has missed an entry since the last Pick, or by a rollover request. It makes
	// another Pick worthwhile even if every entry is confirmed by now.
	skipped bool
	// sincePick counts the ticks since the last Pick was answered.
	sincePick int
	// stalled counts the ticks that entries have waited without an ack quorum of live members, and failures
	// counts the members dropped for a failed add. Confirming an entry resets both.
	stalled, failures int
}

// newReplicator returns a replicator whose first entry has the id first, and starts at the offset length.
func newReplicator(quorum fencing.Quorum, ensemble []Member, first, length int64) replicator {
	r := replicator{quorum: quorum, first: first, confirmed: first - 1, confirmedLength: length}
	for _, member := range ensemble {
		r.slots = append(r.slots, slot{member: member, unsent: first})
	}
	return r
}

// next returns the id of the next entry to be pushed.
func (r *replicator) next() int64               { return r.first + int64(len(r.pending)) }
func (r *replicator) at(id int64) *pendingEntry { return &r.pending[id-r.first] }
func (r *replicator) allConfirmed() bool        { return r.confirmed+1 == r.next() }

func (r *replicator) live() fencing.Slots { return r.quorum.All() &^ r.down }

// push queues the next entry for the live slots of its write set.
func (r *replicator) push(raw []byte, end, cost int64) {
	writeSet := r.quorum.WriteSet(r.next())
	r.skipped = r.skipped || writeSet&r.down != 0
	if r.pending == nil {
		r.pending = make([]pendingEntry, 0, 8)
	}
	r.pending = append(r.pending, pendingEntry{raw: raw, end: end, cost: cost, awaited: writeSet &^ r.down})
}

// answered records a bookie's answer to an add. An error drops the member and begins an ensemble change.
func (r *replicator) answered(add AddRef, err error) {
	if add.Generation != r.slots[add.Slot].generation {
		return
	}
	if err != nil {
		r.drop(add.Slot, err)
		r.failedSincePick = true
		r.failures++
		return
	}
	for id := max(add.First, r.first); id <= add.Last; id++ {
		if p := r.at(id); p.awaited.Has(add.Slot) {
			p.awaited &^= fencing.Slot(add.Slot)
			p.acked |= fencing.Slot(add.Slot)
		}
	}
}

// drop stops sending to a slot's member and waiting for it, and notes a gap if it has not acknowledged a
// confirmed entry. Its earlier acknowledgements still count, until install replaces the member.
func (r *replicator) drop(position int, cause error) {
	r.drops++
	r.down |= fencing.Slot(position)
	r.slots[position].generation++
	r.slots[position].failure = cause
	for i := range r.pending {
		if id := r.first + int64(i); id <= r.confirmed && r.pending[i].awaited.Has(position) {
			r.noteGap(r.slots[position].member, id)
		}
		r.pending[i].awaited &^= fencing.Slot(position)
	}
}

// dropLaggards drops every member from which an answer is still awaited.
func (r *replicator) dropLaggards() {
	var awaited fencing.Slots
	for i := range r.pending {
		awaited |= r.pending[i].awaited
	}
	for position := range r.slots {
		if awaited.Has(position) {
			r.drop(position, errors.New("too slow"))
		}
	}
}

// noteGap notes that member may lack entries from first on. If the member has a gap already, the gap is
// widened and loses its end.
func (r *replicator) noteGap(member Member, first int64) {
	i := slices.IndexFunc(r.gaps, func(g Gap) bool { return g.Member == member })
	if i < 0 {
		r.gaps = append(r.gaps, Gap{Member: member, First: first})
		return
	}
	r.gaps[i].First = min(r.gaps[i].First, first)
	r.gaps[i].End = 0
}

// endGap ends the gap of a member that will miss no more entries, because it has returned or was replaced.
// A recovery ends no gaps, since it does not know which entries the writer failed to store on the member.
func (r *replicator) endGap(member Member) {
	if i := slices.IndexFunc(r.gaps, func(g Gap) bool { return g.Member == member }); i >= 0 && !r.recovery {
		r.gaps[i].End = r.confirmed + 1
	}
}

// leaveAndRepick drops the members in leave. It makes a Pick due at once for every slot that is down, even if
// the writer is idle.
func (r *replicator) leaveAndRepick(leave []Member) {
	for position, s := range r.slots {
		if slices.Contains(leave, s.member) && !r.down.Has(position) {
			r.drop(position, errors.New("it is lost or leaving"))
		}
	}
	r.skipped = true
	r.sincePick = repickTicks
}

// paused reports whether an ensemble change is under way, during which no entry may be confirmed.
func (r *replicator) paused() bool { return r.failedSincePick || r.urgentPick || r.proposal != nil }

// advance confirms, in order, the entries that have an ack quorum. It then releases the confirmed entries for
// which no answer is awaited.
func (r *replicator) advance() {
	for !r.paused() && !r.allConfirmed() && r.at(r.confirmed+1).acked.Len() >= r.quorum.Ack {
		r.confirmed++
		p := r.at(r.confirmed)
		r.confirmedLength = p.end
		r.confirmedCost += p.cost
		r.stalled, r.failures = 0, 0

		// A slot that has not acknowledged the entry and is not awaited is down, and will never get it.
		missed := r.quorum.WriteSet(r.confirmed) &^ (p.acked | p.awaited)
		for position := 0; missed>>position != 0; position++ {
			if missed.Has(position) {
				r.noteGap(r.slots[position].member, r.confirmed)
			}
		}
	}

	for r.first <= r.confirmed && r.pending[0].awaited == 0 {
		r.released += r.pending[0].cost
		r.pending[0] = pendingEntry{}
		r.pending = r.pending[1:]
		r.first++
	}
	if len(r.pending) == 0 {
		r.pending = nil
	}
}

// drainAdds returns, for each slot, Adds of the entries before end that the slot owes an answer for and has
// not been sent yet. It counts them as sent.
func (r *replicator) drainAdds(end int64) []Add {
	var adds []Add
	for position := range r.slots {
		s := &r.slots[position]
		filling := false // whether the last Add is this slot's and has room
		for id := max(s.unsent, r.first); id < end; id++ {
			p := r.at(id)
			if !p.awaited.Has(position) {
				continue
			}
			if !filling {
				adds = slices.Grow(adds, len(r.slots)-position)
				ref := AddRef{Slot: position, Generation: s.generation, First: id}
				adds = append(adds, Add{AddRef: ref, To: s.member, Recovery: r.recovery})
			}
			add := &adds[len(adds)-1]
			add.Entries = entry.AppendPiece(add.Entries, p.raw)
			add.Bytes += len(p.raw)
			add.Last = id
			filling = add.Bytes < addBytes
		}
		s.unsent = end
	}
	return adds
}

func (r *replicator) ensemble() []Member {
	members := make([]Member, len(r.slots))
	for i := range r.slots {
		members[i] = r.slots[i].member
	}
	return members
}

// wantsRepick reports whether to keep looking for bookies for the slots that are down. An idle writer does not
// look, since it has nothing to send them.
func (r *replicator) wantsRepick() bool { return r.down != 0 && (r.skipped || !r.allConfirmed()) }

// drainPick returns a Pick for the slots that are down, if one is due: at once after a failure, and otherwise
// every repickTicks while wantsRepick holds. Only one Pick or proposal is outstanding at a time.
func (r *replicator) drainPick() *Pick {
	due := r.failedSincePick || r.wantsRepick() && r.sincePick >= repickTicks
	if !due || r.picking || r.proposal != nil {
		return nil
	}
	pick := &Pick{Ensemble: r.ensemble(), MayReturn: !r.failedSincePick, Stalled: !r.quorum.Writable(r.live())}
	for position := range r.slots {
		if r.down.Has(position) {
			pick.Vacant = append(pick.Vacant, position)
		}
	}

	r.picking = true
	r.urgentPick = r.failedSincePick
	r.failedSincePick = false
	r.skipped = false
	return pick
}

// picked takes the answer to a Pick. A member that has returned resumes in its slot. If any offer is a new
// member, picked proposes a fragment that starts at LAC+1.
func (r *replicator) picked(offers map[int]Member) {
	r.picking = false
	r.urgentPick = false
	r.sincePick = 0

	ensemble := r.ensemble()
	for position, member := range ensemble {
		if offer, ok := offers[position]; ok && offer == member {
			r.endGap(member)
			r.resume(position)
		} else if ok {
			ensemble[position] = offer
		}
	}
	if !slices.Equal(ensemble, r.ensemble()) {
		r.proposal = NewFragment(r.confirmed+1, r.confirmedLength, ensemble)
	}
}

// install switches to the proposed fragment. It forgets the acknowledgements of each replaced member on all
// pending entries, because the new fragment does not name that member, and resends to the replacement.
func (r *replicator) install() {
	for position, member := range Ensemble(r.proposal) {
		if member == r.slots[position].member {
			continue
		}
		for i := range r.pending {
			r.pending[i].acked &^= fencing.Slot(position)
		}
		r.endGap(r.slots[position].member)
		r.slots[position].member = member
		r.resume(position)
	}
	r.proposal = nil
}

// resume makes a slot live again, and queues for it the unconfirmed entries that it has not acknowledged.
func (r *replicator) resume(position int) {
	r.down &^= fencing.Slot(position)
	r.slots[position].unsent = r.confirmed + 1
	r.slots[position].failure = nil
	for id := r.confirmed + 1; id < r.next(); id++ {
		r.at(id).awaited |= r.quorum.WriteSet(id) & fencing.Slot(position) &^ r.at(id).acked
	}
}

func (r *replicator) needsTick() bool { return r.wantsRepick() }

// tick returns ErrTooFewBookies once entries have waited too long for an ack quorum of live members, or too
// many members have failed in a row.
func (r *replicator) tick() error {
	r.sincePick++
	live := r.live()
	if !r.allConfirmed() && r.proposal == nil && !r.quorum.Writable(live) {
		r.stalled++
	}
	if r.stalled <= stallTicks && r.failures <= maxFailures {
		return nil
	}

	err := fmt.Errorf("%w: quorum %v has %d of its bookies left and no spare; start or add bookies",
		ErrTooFewBookies, r.quorum, live.Len())
	for _, s := range r.slots {
		if s.failure != nil {
			err = AddCause(err, s.member.ID, s.failure)
		}
	}
	return err
}
