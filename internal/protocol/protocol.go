// Package protocol is the ledger protocol as two state machines, Writer and Recovery. They do no I/O and read
// no clock: a driver feeds them events, calls Drain to learn what to do next, and reports each outcome as
// another event. Package ledger is the driver in production, and test/sim drives the same code with seeded
// faults. Neither machine is safe for concurrent use. docs/protocol.md gives the rules.
//
// A slot is a position in an ensemble. To confirm an entry is to advance the last-add-confirmed (LAC) to it.
//
// Read this file first, for the events and actions, and then:
//
//   - writer.go: the Writer, which batches entries with batcher.go and keeps them in arenas.go
//   - fencecheck.go: how a Writer shows that it has not been fenced, without writing
//   - recovery.go, recovery_read.go and salvage.go: the Recovery
//   - replicator.go: quorum writes and ensemble changes, for both machines
//   - record.go, gap.go and share.go: reading and changing a ledger's record, also for repair
//   - wire.go: the bookie requests that the actions stand for
package protocol

import (
	"errors"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// TickInterval is the time that one Tick stands for.
const TickInterval = 10 * time.Millisecond

const (
	// repickTicks is the pause between searches for a spare bookie, or for a failed member's return.
	repickTicks = int(200 * time.Millisecond / TickInterval)
	// stallTicks is how long entries may wait without an ack quorum of live bookies before the machine fails.
	stallTicks = int(4 * time.Second / TickInterval)
	// rewriteTicks is the pause before a metadata write that failed or went unanswered is repeated.
	rewriteTicks = int(50 * time.Millisecond / TickInterval)
	// metadataTicks is how long a machine waits for a metadata change that it needs before it fails.
	metadataTicks = int(20 * time.Second / TickInterval)
)

// The errors with which a machine ends. Package ledger exports and explains them.
var (
	ErrFenced        = errors.New("ledger was fenced by another client, which now owns it")
	ErrNotFound      = errors.New("no such ledger")
	ErrTooFewBookies = errors.New("too few bookies")
	ErrUnavailable   = errors.New("ledger unavailable for now")
	ErrCorrupt       = errors.New("ledger has lost or damaged data")
)

// Member is a bookie as an ensemble names it: its id, and the incarnation of its disk. A bookie whose disk is
// wiped or swapped takes a new incarnation, and so is a different member.
type Member struct {
	ID          string
	Incarnation uint64
}

// Machine is what a driver needs of both Writer and Recovery: the events that they share, and Drain.
type Machine interface {
	// Drain returns what to do now. Each Add, Fence, Read, Pick and
	// MetadataWrite must be answered exactly once, in any order.
	Drain() Actions
	// AddAnswered answers an Add. err is nil if the bookie has synced the entries, ErrFenced if the bookie
	// refused them because the ledger is fenced, and any other error for a failure or timeout.
	AddAnswered(add AddRef, err error)
	// Picked answers a Pick. offers maps vacant slots to members, and omits a slot if no bookie was found.
	Picked(offers map[int]Member)
	// MetadataSeen answers a MetadataWrite with the record as it stands: the
	// one written or, after a conflict or lost reply, the one read back.
	MetadataSeen(record *recordsv1.Ledger, version int64)
	// MetadataFailed answers a MetadataWrite when nothing could be read back.
	// ErrNotFound means that the record is gone.
	MetadataFailed(err error)
	// Tick tells the machine that TickInterval has passed.
	Tick()
	// NeedsTick reports whether the driver must call Tick after the next TickInterval.
	NeedsTick() bool
}

// Actions is the work that a machine asks of its driver.
type Actions struct {
	Adds     []Add
	LACs     []LACUpdate
	Fences   []Fence
	Reads    []Read
	Pick     *Pick
	Metadata *MetadataWrite
}

// AddRef identifies an Add when it is answered. The Add holds the entries from First to Last that Slot stores.
type AddRef struct {
	Slot int
	// Generation is the slot's generation when the Add was made. If the slot's member has been dropped
	// since, the generations differ and the answer is ignored.
	Generation  int
	First, Last int64
}

// Add sends entries to a bookie.
type Add struct {
	AddRef
	To Member
	// Recovery is set on recovery's write-backs, which a bookie accepts although the ledger is fenced.
	Recovery bool
	// Entries holds the encoded entries, one or more in each element. The bytes stay unchanged at least until
	// the Add is answered.
	Entries [][]byte
	// Bytes is the total length of Entries.
	Bytes int
}

// LACUpdate tells a bookie the last-add-confirmed. It has no answer.
type LACUpdate struct {
	To  Member
	LAC int64
}

// Fence fences a bookie and asks for its last-add-confirmed.
type Fence struct {
	Slot int
	To   Member
}

// Read fences a bookie and asks for its entries from First on.
type Read struct {
	Slot  int
	To    Member
	First int64
}

// Pick asks the driver to offer a writable bookie for each Vacant slot of Ensemble. A bookie must not be
// offered for two slots, nor for one slot while it is the member of another.
type Pick struct {
	Ensemble []Member
	Vacant   []int
	// MayReturn lets the driver offer a slot the bookie that it already has, if that bookie answers again. It is
	// false in the Pick that directly follows a failed add, which looks only for spares.
	MayReturn bool
	// Stalled is set if too few members are left to confirm entries. Even a slow bookie is then better than none.
	Stalled bool
}

// MetadataWrite is a compare-and-swap: it stores Record if the ledger's record is still at Version.
type MetadataWrite struct {
	Record  *recordsv1.Ledger
	Version int64
}
