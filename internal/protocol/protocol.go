// Package protocol is the ledger protocol as two state machines, Writer and
// Recovery. They do no I/O and read no clock: a driver feeds them events, calls
// Drain for what to do next, and reports each outcome as another event.
// Neither is safe for concurrent use. docs/protocol.md gives the rules.
package protocol

import (
	"errors"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// TickInterval is the time that one Tick stands for.
const TickInterval = 10 * time.Millisecond

const (
	// repickTicks paces the search for a spare, or for a bookie's return.
	repickTicks = int(200 * time.Millisecond / TickInterval)
	// stallTicks is how long entries wait for enough bookies.
	stallTicks = int(4 * time.Second / TickInterval)
	// rewriteTicks paces the repeats of a metadata write that went unanswered.
	rewriteTicks = int(50 * time.Millisecond / TickInterval)
	// metadataTicks is how long one metadata change may take.
	metadataTicks = int(20 * time.Second / TickInterval)
)

// Why a machine stops.
var (
	ErrFenced        = errors.New("ledger was fenced by another client, which now owns it")
	ErrNotFound      = errors.New("no such ledger")
	ErrTooFewBookies = errors.New("too few bookies")
	ErrUnavailable   = errors.New("ledger unavailable for now")
	ErrCorrupt       = errors.New("ledger has lost or damaged data")
)

// Member is one life of one bookie's disk.
type Member struct {
	ID          string
	Incarnation uint64
}

// Machine is the events that both machines take.
type Machine interface {
	// Drain returns what to do now. Each Add, Fence, Read, Pick and
	// MetadataWrite must be answered exactly once, in any order.
	Drain() Actions
	// AddAnswered takes nil once the bookie has synced the add, ErrFenced if
	// it refused for that reason, and anything else for a failure or timeout.
	AddAnswered(add AddRef, err error)
	// Picked answers a Pick with a member for any of its slots.
	Picked(offers map[int]Member)
	// MetadataSeen answers a MetadataWrite with the record as it stands: the
	// one written or, after a conflict or lost reply, the one read back.
	MetadataSeen(record *recordsv1.Ledger, version int64)
	// MetadataFailed answers a MetadataWrite when nothing could be read back.
	// ErrNotFound means that the record is gone.
	MetadataFailed(err error)
	// Tick is due after TickInterval whenever NeedsTick is true.
	Tick()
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

// AddRef names an Add: a slot's share of the entries from First to Last.
type AddRef struct {
	Slot int
	// Generation tells the slot's present use from earlier ones.
	Generation  int
	First, Last int64
}

// Add sends entries to a bookie.
type Add struct {
	AddRef
	To       Member
	Recovery bool
	// Entries are encoded, and several may share an element. They never change.
	Entries [][]byte
	Bytes   int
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

// Pick asks for writable bookies for the Vacant slots. An offer must not share
// an id with another slot's member or offer.
type Pick struct {
	Ensemble []Member
	Vacant   []int
	// MayReturn allows offering a slot its own member, if that answers again.
	MayReturn bool
}

// MetadataWrite is a compare-and-swap of the ledger's record.
type MetadataWrite struct {
	Record  *recordsv1.Ledger
	Version int64
}
