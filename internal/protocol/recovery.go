package protocol

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/entry"
)

const (
	// recoveryGraceTicks is how long a recovery that could close waits for the
	// other bookies, only so as not to record gaps that are none.
	recoveryGraceTicks = int(200 * time.Millisecond / TickInterval)
	// writeBackEntries bounds the entries read and not yet written back.
	writeBackEntries = 1 << 16
	writeBackBytes   = 16 << 20
)

type phase int

const (
	marking phase = iota
	fencingBookies
	reading
	settling
	publishing
	finished
)

// witness is a member of the last fragment as it stood when recovery began.
// Reads go to witnesses only: a replacement would deny having entries that
// were acknowledged.
type witness struct {
	member Member
	// lastEntry is the highest entry that it held once fenced.
	lastEntry int64
	reading   bool
	// absentBefore ends the range of which it has said all that it holds.
	absentBefore int64
	// silentOn is the entry about which it last failed to answer.
	silentOn int64
	failure  error
}

// Recovery fences a ledger's writer, finds the ledger's end and closes it there.
type Recovery struct {
	cell      recordCell
	quorum    fencing.Quorum
	fenceOnly bool
	phase     phase
	err       error
	// These are set by NewSalvage.
	salvaging bool
	gone      []string

	snapshot                   *recordsv1.Fragment
	witnesses                  []witness
	asked, fenced, fenceFailed fencing.Slots
	lac                        int64

	// start is the first entry that may not have been confirmed, and next the
	// first without a verdict.
	start, next int64
	found       map[int64]entry.Entry
	replicator  replicator
	// fragments holds ensemble changes, which only the final update publishes.
	fragments []*recordsv1.Fragment
	waited    int
}

// NewRecovery starts on a ledger's record. With fenceOnly it ends as soon as
// the writer is fenced, and leaves the ledger in recovery.
func NewRecovery(record *recordsv1.Ledger, version int64, fenceOnly bool) *Recovery {
	r := &Recovery{
		cell: recordCell{record: record, version: version}, quorum: cluster.QuorumOf(record.Quorum),
		fenceOnly: fenceOnly, lac: -1, found: map[int64]entry.Entry{},
	}
	r.followRecord()
	return r
}

// Done reports whether recovery has ended, and with what record or error.
func (r *Recovery) Done() (bool, *recordsv1.Ledger, error) {
	return r.phase == finished, r.cell.record, r.err
}

// Abort ends the recovery. Another can start at any time.
func (r *Recovery) Abort(cause error) { r.end(cause) }

func (r *Recovery) end(err error) {
	if r.phase != finished {
		r.phase, r.err = finished, err
	}
}

// followRecord adopts a closed record, whoever wrote it.
func (r *Recovery) followRecord() {
	switch record := r.cell.record; {
	case record.State == Closed:
		r.end(nil)
	case record.State == InRecovery && r.phase == marking:
		r.phase, r.snapshot = fencingBookies, LastFragment(record)
		for _, member := range Ensemble(r.snapshot) {
			r.witnesses = append(r.witnesses, witness{member: member, silentOn: -1})
		}
	}
}

// Drain implements Machine.
func (r *Recovery) Drain() Actions {
	var actions Actions
	if r.phase == marking && r.cell.ready() {
		actions.Metadata = r.cell.write(func(record *recordsv1.Ledger) { record.State = InRecovery })
	}
	if r.phase == fencingBookies {
		actions.Fences = r.drainFences()
	}
	if r.phase == reading {
		r.replicator.advance()
		actions.Reads = r.readForward()
	}
	if r.phase == reading || r.phase == settling {
		r.replicator.advance()
		actions.Adds = r.replicator.drainAdds(r.replicator.next())
		if !r.replicator.allConfirmed() {
			actions.Pick = r.replicator.drainPick()
		}
	}
	if r.phase == settling && r.replicator.allConfirmed() && (r.heardFromAll() || r.waited > recoveryGraceTicks) {
		r.replicator.dropLaggards()
		r.noteWitnessGaps()
		r.phase = publishing
	}
	if r.phase == publishing && r.cell.ready() {
		actions.Metadata = r.cell.write(r.closeRecord)
	}
	return actions
}

func (r *Recovery) drainFences() []Fence {
	var fences []Fence
	for position, w := range r.witnesses {
		if !r.asked.Has(position) && !r.isGone(w) {
			fences = append(fences, Fence{Slot: position, To: w.member})
		}
	}
	r.asked = r.quorum.All()
	switch covered := r.quorum.Covered(r.fenced); {
	case r.salvaging:
		r.awaitSurvivors()
	case covered && r.fenceOnly:
		r.end(nil)
	case covered:
		r.beginReading()
	case !r.quorum.Covered(r.quorum.All() &^ r.fenceFailed):
		r.end(r.unsettled("too few of its bookies could be fenced"))
	}
	return fences
}

// FenceAnswered answers a Fence.
func (r *Recovery) FenceAnswered(fence Fence, lac, lastEntry int64, err error) {
	// Another incarnation takes no adds from the writer. That stops it, though it tells nothing of the end.
	if err != nil && (!r.fenceOnly || !errors.Is(err, ErrLostState)) {
		r.fenceFailed |= fencing.Slot(fence.Slot)
		r.witnesses[fence.Slot].failure = err
		return
	}
	r.fenced |= fencing.Slot(fence.Slot)
	r.witnesses[fence.Slot].lastEntry, r.lac = lastEntry, max(r.lac, lac)
}

func (r *Recovery) unsettled(what string) error {
	err := fmt.Errorf("%w to recover ledger %d: %s; bring them back and try again", ErrTooFewBookies, r.cell.record.Id, what)
	for _, w := range r.witnesses {
		if w.failure != nil {
			err = fmt.Errorf("%w; %s: %w", err, w.member.ID, w.failure)
		}
	}
	return err
}

func (r *Recovery) heardFromAll() bool {
	return len(r.replicator.pending) == 0 && r.fenced|r.fenceFailed == r.quorum.All()
}

// noteWitnessGaps records the witnesses that may lack confirmed entries, which
// recovery does not write back.
func (r *Recovery) noteWitnessGaps() {
	for position, w := range r.witnesses {
		missing := r.snapshot.FirstEntry
		if r.fenced.Has(position) {
			missing = max(missing, w.lastEntry+1)
		}
		if missing = r.quorum.NextEntry(position, missing); missing < r.start {
			r.replicator.noteGap(w.member, missing)
		}
	}
}

func (r *Recovery) closeRecord(record *recordsv1.Ledger) {
	for _, fragment := range r.fragments {
		addFragment(record, proto.CloneOf(fragment))
	}
	addGaps(record, r.replicator.gaps)
	record.NeedsInspection = record.NeedsInspection || r.replicator.confirmed >= 0 && r.quorum.Ack < r.quorum.Write
	record.State, record.LastEntry, record.Length = Closed, r.replicator.confirmed, r.replicator.confirmedLength
}

func (r *Recovery) writingBack() bool { return r.phase == reading || r.phase == settling }

// AddAnswered implements Machine.
func (r *Recovery) AddAnswered(add AddRef, err error) {
	if r.writingBack() {
		r.replicator.answered(add, err)
	}
}

// Picked implements Machine.
func (r *Recovery) Picked(offers map[int]Member) {
	if !r.writingBack() {
		return
	}
	r.replicator.picked(offers)
	if proposal := r.replicator.proposal; proposal != nil {
		r.fragments = append(r.fragments, proposal)
		r.replicator.install()
	}
}

// MetadataSeen implements Machine.
func (r *Recovery) MetadataSeen(record *recordsv1.Ledger, version int64) {
	if r.phase != finished {
		r.cell.seen(record, version)
		r.followRecord()
	}
}

// MetadataFailed implements Machine.
func (r *Recovery) MetadataFailed(err error) {
	// Without the bookies to journal a change, the caller should hear of that now, as it would of too few to fence.
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrTooFewBookies) {
		r.end(err)
	}
	r.cell.failed(err)
}

// NeedsTick implements Machine.
func (r *Recovery) NeedsTick() bool { return r.phase != finished }

// Tick implements Machine.
func (r *Recovery) Tick() {
	err := r.cell.tick(r.phase == marking || r.phase == publishing)
	if r.writingBack() {
		err = r.replicator.tick()
	}
	if r.phase == settling && r.replicator.allConfirmed() {
		r.waited++
	}
	if err != nil {
		r.end(err)
	}
}
