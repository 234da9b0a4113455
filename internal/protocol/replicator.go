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
	// addBytes is where one Add stops growing.
	addBytes = 512 << 10
	// maxFailures ends a search among bookies that look fit and refuse every add.
	maxFailures = 4 * fencing.MaxEnsemble
)

// pendingEntry is held until it is confirmed and no slot is awaited.
type pendingEntry struct {
	raw            []byte
	end, cost      int64
	acked, awaited fencing.Slots
}

type slot struct {
	member     Member
	generation int
	// unsent is the first entry not yet considered for sending to member.
	unsent int64
	// failure is why the slot is down.
	failure error
}

// replicator gets entries onto an ack quorum, in order, and finds replacements
// for bookies that fail. The writer and recovery's write-back both use it.
type replicator struct {
	quorum   fencing.Quorum
	recovery bool
	slots    []slot
	down     fencing.Slots
	// drops counts the times that a slot's answers were given up.
	drops int

	// pending[0] is entry first.
	pending                    []pendingEntry
	first                      int64
	confirmed, confirmedLength int64
	// released totals the cost of the entries no longer pending.
	released int64
	gaps     []Gap

	// Confirming stops from a failure until its pick is answered, and then for
	// as long as a proposed fragment is not installed.
	failedSincePick, urgentPick bool
	proposal                    *recordsv1.Fragment
	picking                     bool
	// skipped is set when a down slot has missed an entry since the last pick.
	skipped   bool
	sincePick int
	// stalled counts ticks short of bookies, and failures the bookies dropped.
	// Only a confirmation resets them.
	stalled, failures int
}

func newReplicator(quorum fencing.Quorum, ensemble []Member, first, length int64) replicator {
	r := replicator{quorum: quorum, first: first, confirmed: first - 1, confirmedLength: length}
	for _, member := range ensemble {
		r.slots = append(r.slots, slot{member: member, unsent: first})
	}
	return r
}

func (r *replicator) next() int64               { return r.first + int64(len(r.pending)) }
func (r *replicator) at(id int64) *pendingEntry { return &r.pending[id-r.first] }
func (r *replicator) allConfirmed() bool        { return r.confirmed+1 == r.next() }

func (r *replicator) push(raw []byte, end, cost int64) {
	writeSet := r.quorum.WriteSet(r.next())
	r.skipped = r.skipped || writeSet&r.down != 0
	r.pending = append(r.pending, pendingEntry{raw: raw, end: end, cost: cost, awaited: writeSet &^ r.down})
}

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

// drop stops sending to a slot and waiting for it. What it has acknowledged stands.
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

// dropLaggards gives up on every answer still awaited.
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

func (r *replicator) noteGap(member Member, first int64) {
	i := slices.IndexFunc(r.gaps, func(g Gap) bool { return g.Member == member })
	if i < 0 {
		r.gaps = append(r.gaps, Gap{Member: member, First: first})
		return
	}
	r.gaps[i].First, r.gaps[i].End = min(r.gaps[i].First, first), 0
}

// endGap is for a member that will miss no more, as it is back or replaced. A
// recovery cannot tell, since it does not know what the writer left out.
func (r *replicator) endGap(member Member) {
	if i := slices.IndexFunc(r.gaps, func(g Gap) bool { return g.Member == member }); i >= 0 && !r.recovery {
		r.gaps[i].End = r.confirmed + 1
	}
}

// reconsider drops the members to leave, and looks again for every slot that is down.
func (r *replicator) reconsider(leave []Member) {
	for position, s := range r.slots {
		if slices.Contains(leave, s.member) && !r.down.Has(position) {
			r.drop(position, errors.New("it is lost or leaving"))
		}
	}
	r.skipped, r.sincePick = true, repickTicks
}

func (r *replicator) paused() bool { return r.failedSincePick || r.urgentPick || r.proposal != nil }

// advance confirms and releases what it can.
func (r *replicator) advance() {
	for !r.paused() && !r.allConfirmed() && r.at(r.confirmed+1).acked.Len() >= r.quorum.Ack {
		r.confirmed++
		p := r.at(r.confirmed)
		r.confirmedLength, r.stalled, r.failures = p.end, 0, 0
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
		r.pending, r.first = r.pending[1:], r.first+1
	}
	if len(r.pending) == 0 {
		r.pending = nil
	}
}

// drainAdds sends the entries before end.
func (r *replicator) drainAdds(end int64) []Add {
	var adds []Add
	for position := range r.slots {
		s := &r.slots[position]
		filling := false
		for id := max(s.unsent, r.first); id < end; id++ {
			p := r.at(id)
			if !p.awaited.Has(position) {
				continue
			}
			if !filling {
				adds = append(adds, Add{AddRef: AddRef{Slot: position, Generation: s.generation, First: id}, To: s.member, Recovery: r.recovery})
			}
			add := &adds[len(adds)-1]
			add.Entries, add.Bytes, add.Last = entry.AppendPiece(add.Entries, p.raw), add.Bytes+len(p.raw), id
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

// wantsRepick is false for an idle writer, which has no use for a bookie.
func (r *replicator) wantsRepick() bool { return r.down != 0 && (r.skipped || !r.allConfirmed()) }

func (r *replicator) drainPick() *Pick {
	due := r.failedSincePick || r.wantsRepick() && r.sincePick >= repickTicks
	if !due || r.picking || r.proposal != nil {
		return nil
	}
	pick := &Pick{Ensemble: r.ensemble(), MayReturn: !r.failedSincePick}
	for position := range r.slots {
		if r.down.Has(position) {
			pick.Vacant = append(pick.Vacant, position)
		}
	}
	r.picking, r.urgentPick, r.failedSincePick, r.skipped = true, r.failedSincePick, false, false
	return pick
}

// picked takes back members that have returned, and proposes a fragment for the rest.
func (r *replicator) picked(offers map[int]Member) {
	r.picking, r.urgentPick, r.sincePick = false, false, 0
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

// install switches to the proposed fragment.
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

// resume sends a slot the unconfirmed entries that it has not acknowledged.
func (r *replicator) resume(position int) {
	r.down &^= fencing.Slot(position)
	r.slots[position].unsent, r.slots[position].failure = r.confirmed+1, nil
	for id := r.confirmed + 1; id < r.next(); id++ {
		r.at(id).awaited |= r.quorum.WriteSet(id) & fencing.Slot(position) &^ r.at(id).acked
	}
}

func (r *replicator) needsTick() bool { return r.wantsRepick() }

// tick returns an error once entries have waited too long for enough bookies.
func (r *replicator) tick() error {
	r.sincePick++
	live := r.quorum.All() &^ r.down
	if !r.allConfirmed() && r.proposal == nil && !r.quorum.Writable(live) {
		r.stalled++
	}
	if r.stalled <= stallTicks && r.failures <= maxFailures {
		return nil
	}
	err := fmt.Errorf("%w: quorum %v has %d of its bookies left and no spare; start or add bookies", ErrTooFewBookies, r.quorum, live.Len())
	for _, s := range r.slots {
		if s.failure != nil {
			err = fmt.Errorf("%w; %s: %w", err, s.member.ID, s.failure)
		}
	}
	return err
}
