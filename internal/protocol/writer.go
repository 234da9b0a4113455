package protocol

import (
	"errors"
	"slices"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/entry"
)

// entryCost is the bytes charged for the bookkeeping of one pending entry, so that tiny entries are bounded too.
const entryCost = 128

// Cost returns the bytes that an entry counts against its client's budget of bytes in flight.
func Cost(header, payload []byte) int64 { return int64(len(header)+len(payload)) + entryCost }

// Writer is the state machine of the one writer that a ledger ever has. It encodes and batches entries, has
// its replicator store them, and writes new fragments, gaps and the close to the ledger's record.
type Writer struct {
	replicator replicator
	batcher    batcher
	updater    recordUpdater
	arenas     arenas
	// length totals the payloads of all entries appended, and appendedCost totals their Cost.
	length       int64
	appendedCost int64

	// sentLAC is the highest LAC sent to the bookies, on an entry or in a LACUpdate.
	sentLAC int64
	// latestEntryLAC is the LAC that the latest entry carries. The batcher may still hold that entry back.
	latestEntryLAC int64
	// idleTicks counts the ticks since the latest append, by which drainLACs sees that the writer is idle.
	idleTicks int

	// rolloverNumber is the number of the latest rollover request. The writer answers the request by storing
	// this number in the record's Answered field.
	rolloverNumber int64

	closing bool
	// closeGrace is how much longer a closing writer, with every entry confirmed, waits for the remaining replicas.
	closeGrace time.Duration
	done       bool
	err        error
}

// NewWriter returns the writer of a ledger that was just created, given its record and the record's version.
func NewWriter(record *recordsv1.Ledger, version int64) *Writer {
	return &Writer{
		replicator:     newReplicator(cluster.QuorumOf(record.Quorum), Ensemble(LastFragment(record)), 0, 0),
		updater:        recordUpdater{record: record, version: version},
		sentLAC:        -1,
		latestEntryLAC: -1,
	}
}

// Append copies an entry in and returns its id. It must not be called after Close, or once the writer is done.
func (w *Writer) Append(header, payload []byte) int64 {
	r := &w.replicator
	w.length += int64(len(payload))
	e := entry.Entry{Ledger: w.updater.record.Id, ID: r.next(), LAC: r.confirmed, End: w.length, Header: header, Payload: payload}
	cost := Cost(header, payload)
	backlog := w.appendedCost - r.released
	if w.batcher.held {
		// More entries will gather, and those in one arena are sent as one piece.
		backlog = max(backlog, min(heldEntries*cost, heldArenaBytes))
	}
	raw := w.arenas.encode(&e, backlog, r.drops)
	r.push(raw, e.End, cost)

	w.appendedCost += cost
	w.batcher.gathered += cost
	w.latestEntryLAC = e.LAC
	w.idleTicks = 0
	return e.ID
}

// BatchIsDue reports whether Drain would send the entries gathered so far. While it is false, the driver need
// not call Drain after Append: the entries go out when an earlier batch is confirmed.
func (w *Writer) BatchIsDue() bool { return w.closing || w.batcher.isDue(w.replicator.confirmed) }

// Hold makes the writer keep back its LAC, and any entries that do not fill a batch, until Hold(false). A writer
// that is closing sends its entries all the same.
func (w *Writer) Hold(held bool) { w.batcher.held = held }

// IsHeldUp reports whether Hold keeps anything back.
func (w *Writer) IsHeldUp() bool {
	return w.batcher.held && !w.done && (w.batcher.gathered > 0 || w.sentLAC < w.replicator.confirmed)
}

// IsSending reports whether a batch is sent and not yet confirmed.
func (w *Writer) IsSending() bool { return !w.done && w.batcher.end() > w.replicator.confirmed+1 }

// Close closes the ledger once every entry is confirmed. It then waits up to grace for the remaining replicas.
// Members that have not answered by then get a gap.
func (w *Writer) Close(grace time.Duration) {
	if !w.closing {
		w.closing = true
		w.closeGrace = grace
	}
}

// Backlog is the Cost of the entries that a writer holds.
type Backlog struct {
	Confirmed, Unconfirmed int64
	// Laggards are the members whose answer is awaited for the oldest confirmed entry.
	Laggards []Member
}

// Backlog returns what the writer holds now.
func (w *Writer) Backlog() Backlog {
	r := &w.replicator
	if w.done {
		return Backlog{}
	}
	backlog := Backlog{Confirmed: r.confirmedCost - r.released, Unconfirmed: w.appendedCost - r.confirmedCost}
	for position, s := range r.slots {
		if r.first <= r.confirmed && r.pending[0].awaited.Has(position) {
			backlog.Laggards = append(backlog.Laggards, s.member)
		}
	}
	return backlog
}

// Skip stops sending to a bookie and waiting for it, unless entries could not be confirmed without it. The entries
// that it misses become a gap, and later Picks look for a replacement or for its return.
func (w *Writer) Skip(bookieID string, cause error) {
	r := &w.replicator
	for position, s := range r.slots {
		slot := fencing.Slot(position)
		if !w.done && s.member.ID == bookieID && r.live()&slot != 0 && r.quorum.Writable(r.live()&^slot) {
			r.drop(position, cause)
		}
	}
}

// Record returns the ledger's record as the writer last saw it. The caller must not change it.
func (w *Writer) Record() *recordsv1.Ledger { return w.updater.record }

// RequestRollover handles a rollover request from the auditor. The writer drops the members in leave, and looks
// at once for a bookie for each slot that is down: a spare, or else the slot's own bookie if that answers. It
// also stores number in the ledger's record to show that it is alive. A request is ignored unless its number is
// higher than that of every earlier request.
func (w *Writer) RequestRollover(number int64, leave []Member) {
	if !w.done && number > w.rolloverNumber {
		w.rolloverNumber = number
		w.replicator.leaveAndRepick(leave)
	}
}

// Confirmed returns the last-add-confirmed and the ledger's length at that entry.
func (w *Writer) Confirmed() (lastEntry, length int64) {
	return w.replicator.confirmed, w.replicator.confirmedLength
}

// Released totals the Cost of the entries that the writer no longer holds.
func (w *Writer) Released() int64 {
	if w.done {
		return w.appendedCost
	}
	return w.replicator.released
}

// Done reports whether the writer has ended, and why. If it has ended with a nil error, the ledger is closed
// at the last entry appended.
func (w *Writer) Done() (bool, error) { return w.done, w.err }

// Abort ends the writer and leaves the ledger to recovery.
func (w *Writer) Abort(cause error) { w.end(cause) }

func (w *Writer) end(err error) {
	if !w.done {
		w.done, w.err = true, err
		w.replicator.pending = nil
		// The arenas do not go back to the pool, because an unanswered add may still refer to them.
		w.arenas = nil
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
		w.batcher.endBatch(r.next())
		w.sentLAC = max(w.sentLAC, w.latestEntryLAC)
	}
	actions := Actions{Adds: r.drainAdds(w.batcher.end()), LACs: w.drainLACs(), Metadata: w.drainMetadata()}
	if !w.finishing() {
		actions.Pick = r.drainPick()
	}
	return actions
}

// finishing reports whether Close was called and every entry is confirmed. From then on the writer does not
// replace failed members.
func (w *Writer) finishing() bool { return w.closing && w.replicator.allConfirmed() }

// mayClose reports whether the closed state can be stored: every entry is confirmed, no replica is still
// awaited, and no ensemble change is under way.
func (w *Writer) mayClose() bool {
	return w.finishing() && len(w.replicator.pending) == 0 && w.replicator.proposal == nil
}

// drainLACs sends the LAC explicitly once the writer is idle, because no later entry will carry it to readers.
func (w *Writer) drainLACs() []LACUpdate {
	r := &w.replicator
	// The first tick can come right after an append, so only the second shows that a whole interval has passed.
	if w.sentLAC == r.confirmed || w.idleTicks < 2 || w.batcher.held {
		return nil
	}
	w.sentLAC = r.confirmed
	var updates []LACUpdate
	for position, s := range r.slots {
		if !r.down.Has(position) {
			updates = append(updates, LACUpdate{To: s.member, LAC: r.confirmed})
		}
	}
	return updates
}

// recordIsBehind reports whether the ledger's record lacks the answer to a rollover request, or a gap.
func (w *Writer) recordIsBehind() bool {
	return w.updater.record.Answered < w.rolloverNumber ||
		slices.ContainsFunc(w.replicator.gaps, func(g Gap) bool { return !g.isRecordedIn(w.updater.record) })
}

// drainMetadata returns one write with everything that the record lacks, or nil if none is due. The writer
// waits for a new fragment or the close to be stored. It goes on confirming while a write has only gaps or
// the answer to a rollover request.
func (w *Writer) drainMetadata() *MetadataWrite {
	r := &w.replicator
	if !w.updater.ready() || r.proposal == nil && !w.mayClose() && !w.recordIsBehind() {
		return nil
	}
	return w.updater.write(func(record *recordsv1.Ledger) {
		for _, g := range r.gaps {
			// While the stored gap had no end, others may have found more entries missing on this member.
			// NoteGap then kept the gap endless, and so forgot where those entries end. To be sure of
			// covering them, the end that is stored now lies after every entry confirmed so far.
			if stored, found := GapOf(record, g.Member); found && stored.End == 0 && g.End != 0 {
				g.End = r.confirmed + 1
			}
			addGaps(record, []Gap{g})
		}
		// Answer the latest rollover request, if there was one. The auditor reads this field, and has the ledger
		// recovered if it stays below the request's number for too long.
		record.Answered = w.rolloverNumber
		if r.proposal != nil {
			addFragment(record, r.proposal)
		}
		if w.mayClose() {
			record.State = Closed
			record.LastEntry = r.confirmed
			record.Length = r.confirmedLength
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

// MetadataSeen implements Machine. Only the writer changes the last fragment of an open ledger. So if the last
// fragment equals the proposed one, the writer's update was stored, even if its reply was lost.
func (w *Writer) MetadataSeen(record *recordsv1.Ledger, version int64) {
	if w.done {
		return
	}
	w.updater.seen(record, version)
	record = w.updater.record // the updater ignores a record that is no newer than its own
	r := &w.replicator

	// A stored gap that has an end is left to repair. The writer forgets it, so as not to store it again after
	// repair has filled and removed it.
	r.gaps = slices.DeleteFunc(r.gaps, func(g Gap) bool { return g.End != 0 && g.isRecordedIn(record) })

	last := LastFragment(record)
	switch {
	case record.State == Closed && w.finishing() && record.LastEntry == r.confirmed:
		w.end(nil)
	case record.State != Open:
		w.end(ErrFenced)
	case r.proposal != nil && last.FirstEntry == r.proposal.FirstEntry && slices.Equal(Ensemble(last), Ensemble(r.proposal)):
		r.install()
		w.updater.waited = 0
	}
}

// MetadataFailed implements Machine.
func (w *Writer) MetadataFailed(err error) {
	if errors.Is(err, ErrNotFound) {
		w.end(ErrFenced)
	}
	w.updater.failed(err)
}

// NeedsTick implements Machine. An idle writer needs no ticks.
func (w *Writer) NeedsTick() bool {
	r := &w.replicator
	return !w.done && (w.closing || w.sentLAC < r.confirmed && !w.batcher.held || r.proposal != nil || w.updater.pause > 0 || r.needsTick())
}

// Tick implements Machine.
func (w *Writer) Tick() {
	if w.done {
		return
	}
	r := &w.replicator
	w.idleTicks++
	// A writer that has gone idle makes its last Pick at once. Thousands of them would otherwise tick until it is due.
	if w.idleTicks >= 2 && r.allConfirmed() && !r.picking {
		r.sincePick = repickTicks
	}
	if w.finishing() {
		w.closeGrace -= TickInterval
		if w.closeGrace < 0 {
			r.dropLaggards()
		}
	}

	bookiesErr := r.tick()
	metadataErr := w.updater.tick(r.proposal != nil || w.mayClose())
	if err := errors.Join(bookiesErr, metadataErr); err != nil {
		w.end(err)
	}
}
