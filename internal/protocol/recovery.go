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
	// recoveryGraceTicks is how long a recovery that could close the ledger waits for the remaining bookies.
	// Safety does not need the wait. It avoids recording gaps for bookies that are merely a little slower.
	recoveryGraceTicks = int(200 * time.Millisecond / TickInterval)
	// writeBackEntries and writeBackBytes bound the entries that are read and not yet written back.
	writeBackEntries = 1 << 16
	writeBackBytes   = 16 << 20
)

// phase is how far a recovery has come. It passes through the phases in order, or skips to finished.
type phase int

const (
	enteringRecovery   phase = iota // storing the state InRecovery in the ledger's record
	fencingBookies                  // waiting until enough witnesses are fenced to stop the writer
	reading                         // reading forward to the ledger's end, and writing entries back
	finishingWriteBack              // the end is known; waiting for the answers to the write-backs
	publishing                      // storing the closed record
	finished
)

// witness is a member of the last fragment as it stood when recovery began.
// Reads go to witnesses only: a replacement would deny having entries that
// were acknowledged.
type witness struct {
	member Member
	// lastEntry is the highest entry that the witness held when it was fenced.
	lastEntry int64
	// reading is set while a Read to the witness is unanswered.
	reading bool
	// absentBefore is where the witness's latest good reply to a Read ended. The witness denies having any entry
	// that it did not return, from that Read's First up to but excluding absentBefore.
	absentBefore int64
	// silentOn is the entry at which a Read last got neither a copy nor a denial from the witness, or -1.
	silentOn int64
	// failure is why the latest failed Fence or Read failed.
	failure error
}

// Recovery fences a ledger's writer, finds the ledger's end and closes it there.
type Recovery struct {
	updater   recordUpdater
	quorum    fencing.Quorum
	fenceOnly bool
	phase     phase
	err       error
	// NewSalvage sets salvaging, and gone to the ids of the bookies that are lost for good.
	salvaging bool
	gone      []string

	// lastFragment is the ledger's last fragment as it was when the state became InRecovery. witnesses has its
	// members, by slot.
	lastFragment *recordsv1.Fragment
	witnesses    []witness
	// These are the witnesses that were sent a Fence, that answered it, and that failed to.
	asked, fenced, fenceFailed fencing.Slots
	// lac is the highest LAC that a fenced witness has reported.
	lac int64

	// start is the first entry to write back. It is the first that the writer may not have confirmed or, in a
	// salvage, the first of the last fragment.
	start int64
	// next is the first entry not yet known to be present or absent.
	next int64
	// found has the valid copies that witnesses have returned of the entries from next on.
	found map[int64]entry.Entry
	// replicator writes the entries back.
	replicator replicator
	// newFragments holds the write-back's ensemble changes. They are stored only with the close: otherwise
	// another recovery would take the replacements for witnesses.
	newFragments []*recordsv1.Fragment
	// graceTicks counts the ticks since the end was found and every write-back was confirmed. See
	// recoveryGraceTicks.
	graceTicks int
}

// NewRecovery returns a recovery of the ledger with this record and version. With fenceOnly it ends as soon as
// the writer is fenced, and leaves the ledger in the state InRecovery.
func NewRecovery(record *recordsv1.Ledger, version int64, fenceOnly bool) *Recovery {
	r := &Recovery{
		updater: recordUpdater{record: record, version: version}, quorum: cluster.QuorumOf(record.Quorum),
		fenceOnly: fenceOnly, lac: -1, found: map[int64]entry.Entry{},
	}
	r.followRecord()
	return r
}

// Done reports whether recovery has ended, and with what record or error.
func (r *Recovery) Done() (bool, *recordsv1.Ledger, error) {
	return r.phase == finished, r.updater.record, r.err
}

// Abort ends the recovery with an error. This is safe in any phase, and a later recovery starts afresh.
func (r *Recovery) Abort(cause error) { r.end(cause) }

func (r *Recovery) end(err error) {
	if r.phase != finished {
		r.phase, r.err = finished, err
	}
}

// followRecord acts on the state in the latest record, whichever client stored it. Closed ends the recovery with
// that record as its result. InRecovery lets fencing begin, because the writer can add no more fragments.
func (r *Recovery) followRecord() {
	record := r.updater.record
	switch {
	case record.State == Closed:
		r.end(nil)
	case record.State == InRecovery && r.phase == enteringRecovery:
		r.phase = fencingBookies
		r.lastFragment = LastFragment(record)
		for _, member := range Ensemble(r.lastFragment) {
			r.witnesses = append(r.witnesses, witness{member: member, silentOn: -1})
		}
	}
}

// Drain implements Machine. Each step may advance the phase, so one call can pass through several.
func (r *Recovery) Drain() Actions {
	var actions Actions
	if r.phase == enteringRecovery && r.updater.ready() {
		actions.Metadata = r.updater.write(func(record *recordsv1.Ledger) { record.State = InRecovery })
	}
	if r.phase == fencingBookies {
		actions.Fences = r.drainFences()
	}
	if r.phase == reading {
		r.replicator.advance()
		actions.Reads = r.readForward()
	}
	if r.writingBack() {
		r.replicator.advance()
		actions.Adds = r.replicator.drainAdds(r.replicator.next())
		if !r.replicator.allConfirmed() {
			actions.Pick = r.replicator.drainPick()
		}
	}
	if r.phase == finishingWriteBack && r.replicator.allConfirmed() && (r.heardFromAll() || r.graceTicks > recoveryGraceTicks) {
		r.replicator.dropLaggards()
		r.noteWitnessGaps()
		r.phase = publishing
	}
	if r.phase == publishing && r.updater.ready() {
		actions.Metadata = r.updater.write(r.closeRecord)
	}
	return actions
}

// drainFences returns the fences that are not sent yet. It also ends the fencing phase, once enough witnesses
// are fenced or too many have failed.
func (r *Recovery) drainFences() []Fence {
	var fences []Fence
	for position, w := range r.witnesses {
		if !r.asked.Has(position) && !r.isGone(w) {
			fences = append(fences, Fence{Slot: position, To: w.member})
		}
	}
	r.asked = r.quorum.All()

	covered := r.quorum.Covered(r.fenced)
	switch {
	case r.salvaging:
		r.awaitSurvivors()
	case covered && r.fenceOnly:
		r.end(nil)
	case covered:
		r.beginReading()
	case !r.quorum.Covered(r.quorum.All() &^ r.fenceFailed):
		r.end(r.tooFewBookies("too few of its bookies could be fenced"))
	}
	return fences
}

// FenceAnswered answers a Fence with the bookie's LAC and the highest entry that it holds, or with an error.
func (r *Recovery) FenceAnswered(fence Fence, lac, lastEntry int64, err error) {
	// A bookie with a new incarnation refuses the writer's adds, which stops the writer as a fence does. It
	// cannot say which entries it held, so it counts as fenced only if the ledger's end need not be found.
	countsAsFenced := err == nil || r.fenceOnly && errors.Is(err, ErrLostState)
	if !countsAsFenced {
		r.fenceFailed |= fencing.Slot(fence.Slot)
		r.witnesses[fence.Slot].failure = err
		return
	}
	r.fenced |= fencing.Slot(fence.Slot)
	r.witnesses[fence.Slot].lastEntry = lastEntry
	r.lac = max(r.lac, lac)
}

// tooFewBookies returns an ErrTooFewBookies that says what went wrong, and lists each witness's failure.
func (r *Recovery) tooFewBookies(what string) error {
	err := fmt.Errorf("%w to recover ledger %d: %s; bring them back and try again", ErrTooFewBookies, r.updater.record.Id, what)
	for _, w := range r.witnesses {
		if w.failure != nil {
			err = AddCause(err, w.member.ID, w.failure)
		}
	}
	return err
}

// heardFromAll reports whether every write-back and every fence has been answered, or has failed.
func (r *Recovery) heardFromAll() bool {
	return len(r.replicator.pending) == 0 && r.fenced|r.fenceFailed == r.quorum.All()
}

// noteWitnessGaps notes a gap for each witness that may lack an entry before start. Recovery does not write
// those entries back, so repair must. A witness that was not fenced may lack the whole fragment.
func (r *Recovery) noteWitnessGaps() {
	for position, w := range r.witnesses {
		missing := r.lastFragment.FirstEntry
		if r.fenced.Has(position) {
			missing = max(missing, w.lastEntry+1)
		}
		missing = r.quorum.NextEntry(position, missing)
		if missing < r.start {
			r.replicator.noteGap(w.member, missing)
		}
	}
}

// closeRecord makes the recovery's final change to the record.
func (r *Recovery) closeRecord(record *recordsv1.Ledger) {
	for _, fragment := range r.newFragments {
		addFragment(record, proto.CloneOf(fragment))
	}
	addGaps(record, r.replicator.gaps)
	// If Ack < Write, the writer may have confirmed entries that a member lacks, and died before it stored the
	// gap. The flag makes repair check every member's copy.
	if r.replicator.confirmed >= 0 && r.quorum.Ack < r.quorum.Write {
		record.NeedsInspection = true
	}
	record.State = Closed
	record.LastEntry = r.replicator.confirmed
	record.Length = r.replicator.confirmedLength
}

func (r *Recovery) writingBack() bool { return r.phase == reading || r.phase == finishingWriteBack }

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
		r.newFragments = append(r.newFragments, proposal)
		r.replicator.install()
	}
}

// MetadataSeen implements Machine.
func (r *Recovery) MetadataSeen(record *recordsv1.Ledger, version int64) {
	if r.phase != finished {
		r.updater.seen(record, version)
		r.followRecord()
	}
}

// MetadataFailed implements Machine.
func (r *Recovery) MetadataFailed(err error) {
	// ErrTooFewBookies here means that too few bookies are up to journal the change. The recovery fails at once
	// rather than retrying, as it does when too few bookies can be fenced.
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrTooFewBookies) {
		r.end(err)
	}
	r.updater.failed(err)
}

// NeedsTick implements Machine.
func (r *Recovery) NeedsTick() bool { return r.phase != finished }

// Tick implements Machine.
func (r *Recovery) Tick() {
	err := r.updater.tick(r.phase == enteringRecovery || r.phase == publishing)
	if r.writingBack() {
		err = r.replicator.tick()
	}
	if r.phase == finishingWriteBack && r.replicator.allConfirmed() {
		r.graceTicks++
	}
	if err != nil {
		r.end(err)
	}
}
