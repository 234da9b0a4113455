package protocol

import (
	"errors"
	"slices"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/entry"
)

const (
	// closeGraceTicks is how long a close waits for the copies past the ack quorum.
	closeGraceTicks = int(2 * time.Second / TickInterval)
	// entryCost stands for the bookkeeping of one pending entry.
	entryCost = 128
)

// Cost is what an entry counts against a client's budget.
func Cost(header, payload []byte) int64 { return int64(len(header)+len(payload)) + entryCost }

// Writer is the one writer that a ledger ever has.
type Writer struct {
	replicator replicator
	batcher    batcher
	cell       recordCell
	length     int64
	arenas     arenas
	pushed     int64

	// announced is the highest LAC sent, on an entry or by itself.
	announced int64
	// carried is the LAC on the latest entry, which may not be sent yet.
	carried   int64
	idleTicks int

	// summoned is the number of the latest summons.
	summoned int64

	closing      bool
	closingTicks int
	done         bool
	err          error
}

// NewWriter starts on the record of a ledger just created.
func NewWriter(record *recordsv1.Ledger, version int64) *Writer {
	return &Writer{
		replicator: newReplicator(cluster.QuorumOf(record.Quorum), Ensemble(LastFragment(record)), 0, 0),
		cell:       recordCell{record: record, version: version},
		announced:  -1,
		carried:    -1,
	}
}

// Append copies an entry in and returns its id. It must not follow Close or the
// writer's end.
func (w *Writer) Append(header, payload []byte) int64 {
	r := &w.replicator
	w.length += int64(len(payload))
	e := entry.Entry{Ledger: w.cell.record.Id, ID: r.next(), LAC: r.confirmed, End: w.length, Header: header, Payload: payload}
	cost := Cost(header, payload)
	r.push(w.arenas.encode(&e, w.pushed-r.released, r.drops), e.End, cost)
	w.pushed += cost
	w.batcher.gathered += cost
	w.carried, w.idleTicks = e.LAC, 0
	return e.ID
}

// BatchIsDue is false while new entries wait for a later event, so that Append needs no Drain.
func (w *Writer) BatchIsDue() bool { return w.closing || w.batcher.isDue(w.replicator.confirmed) }

// Close closes the ledger once every entry is confirmed.
func (w *Writer) Close() { w.closing = true }

// Summon has the writer replace the members to leave, take back those that have
// returned, and store number to show that it lives.
func (w *Writer) Summon(number int64, leave []Member) {
	if !w.done && number > w.summoned {
		w.summoned = number
		w.replicator.reconsider(leave)
	}
}

// Confirmed is the last-add-confirmed and the ledger's length at that entry.
func (w *Writer) Confirmed() (lastEntry, length int64) {
	return w.replicator.confirmed, w.replicator.confirmedLength
}

// Released totals the Cost of the entries that the writer no longer holds.
func (w *Writer) Released() int64 {
	if w.done {
		return w.pushed
	}
	return w.replicator.released
}

// Done reports whether the writer has ended, and with nil whether the ledger is
// closed at the last entry appended.
func (w *Writer) Done() (bool, error) { return w.done, w.err }

// Abort ends the writer and leaves the ledger to recovery.
func (w *Writer) Abort(cause error) { w.end(cause) }

func (w *Writer) end(err error) {
	if !w.done {
		w.done, w.err = true, err
		w.replicator.pending, w.arenas = nil, nil
	}
}

// Drain implements Machine.
func (w *Writer) Drain() Actions {
	if w.done {
		return Actions{}
	}
	r := &w.replicator
	r.advance()
	w.arenas.release(r.first, r.drops)
	if w.BatchIsDue() {
		w.batcher.cut(r.next())
		w.announced = max(w.announced, w.carried)
	}
	actions := Actions{Adds: r.drainAdds(w.batcher.end()), LACs: w.drainLACs(), Metadata: w.drainMetadata()}
	if !w.finishing() {
		actions.Pick = r.drainPick()
	}
	return actions
}

// finishing means that no entry needs a bookie any more.
func (w *Writer) finishing() bool { return w.closing && w.replicator.allConfirmed() }

func (w *Writer) mayClose() bool {
	return w.finishing() && len(w.replicator.pending) == 0 && w.replicator.proposal == nil
}

func (w *Writer) drainLACs() []LACUpdate {
	r := &w.replicator
	// The first tick can come at once, so idle means two.
	if w.announced == r.confirmed || w.idleTicks < 2 {
		return nil
	}
	w.announced = r.confirmed
	var updates []LACUpdate
	for position, s := range r.slots {
		if !r.down.Has(position) {
			updates = append(updates, LACUpdate{To: s.member, LAC: r.confirmed})
		}
	}
	return updates
}

func (w *Writer) hasNews() bool {
	return w.cell.record.Answered < w.summoned || slices.ContainsFunc(w.replicator.gaps, func(g Gap) bool { return !g.isIn(w.cell.record) })
}

// drainMetadata writes a fragment or the close, which the writer waits for, or
// just a gap or an answer, which it does not.
func (w *Writer) drainMetadata() *MetadataWrite {
	r := &w.replicator
	if !w.cell.ready() || r.proposal == nil && !w.mayClose() && !w.hasNews() {
		return nil
	}
	return w.cell.write(func(record *recordsv1.Ledger) {
		for _, g := range r.gaps {
			// While it had no end, it stood also for what others found missing.
			if stored, found := GapOf(record, g.Member); found && stored.End == 0 && g.End != 0 {
				g.End = r.confirmed + 1
			}
			addGaps(record, []Gap{g})
		}
		record.Answered = w.summoned
		if r.proposal != nil {
			addFragment(record, r.proposal)
		}
		if w.mayClose() {
			record.State, record.LastEntry, record.Length = Closed, r.confirmed, r.confirmedLength
		}
	})
}

// AddAnswered implements Machine.
func (w *Writer) AddAnswered(add AddRef, err error) {
	switch {
	case w.done:
	case errors.Is(err, ErrFenced):
		w.end(ErrFenced)
	default:
		w.replicator.answered(add, err)
	}
}

// Picked implements Machine.
func (w *Writer) Picked(offers map[int]Member) {
	if !w.done && !w.finishing() {
		w.replicator.picked(offers)
	}
}

// MetadataSeen implements Machine. Only the writer changes the last fragment of
// an open ledger, so finding the proposal there shows that it landed.
func (w *Writer) MetadataSeen(record *recordsv1.Ledger, version int64) {
	if w.done {
		return
	}
	w.cell.seen(record, version)
	r, record := &w.replicator, w.cell.record
	// From here on these are repair's, and must not come back once it has filled them.
	r.gaps = slices.DeleteFunc(r.gaps, func(g Gap) bool { return g.End != 0 && g.isIn(record) })
	switch last := LastFragment(record); {
	case record.State == Closed && w.finishing() && record.LastEntry == r.confirmed:
		w.end(nil)
	case record.State != Open:
		w.end(ErrFenced)
	case r.proposal != nil && last.FirstEntry == r.proposal.FirstEntry && slices.Equal(Ensemble(last), Ensemble(r.proposal)):
		r.install()
		w.cell.waited = 0
	}
}

// MetadataFailed implements Machine.
func (w *Writer) MetadataFailed(err error) {
	if errors.Is(err, ErrNotFound) {
		w.end(ErrFenced)
	}
	w.cell.failed(err)
}

// NeedsTick implements Machine. An idle writer needs none.
func (w *Writer) NeedsTick() bool {
	r := &w.replicator
	return !w.done && (w.closing || w.announced < r.confirmed || r.proposal != nil || w.cell.pause > 0 || r.needsTick())
}

// Tick implements Machine.
func (w *Writer) Tick() {
	if w.done {
		return
	}
	r := &w.replicator
	w.idleTicks++
	if w.finishing() {
		if w.closingTicks++; w.closingTicks > closeGraceTicks {
			r.dropLaggards()
		}
	}
	if err := errors.Join(r.tick(), w.cell.tick(r.proposal != nil || w.mayClose())); err != nil {
		w.end(err)
	}
}
