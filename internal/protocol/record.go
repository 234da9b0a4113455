package protocol

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// The states of a ledger.
const (
	Open       = recordsv1.LedgerState_LEDGER_STATE_OPEN
	InRecovery = recordsv1.LedgerState_LEDGER_STATE_IN_RECOVERY
	Closed     = recordsv1.LedgerState_LEDGER_STATE_CLOSED
)

// MemberOf reads a stored member.
func MemberOf(record *recordsv1.Member) Member {
	return Member{ID: record.GetBookieId(), Incarnation: record.GetIncarnation()}
}

// Record undoes MemberOf.
func (m Member) Record() *recordsv1.Member {
	return &recordsv1.Member{BookieId: m.ID, Incarnation: m.Incarnation}
}

// Ensemble is a fragment's members by slot.
func Ensemble(fragment *recordsv1.Fragment) []Member {
	members := make([]Member, len(fragment.Ensemble))
	for i, member := range fragment.Ensemble {
		members[i] = MemberOf(member)
	}
	return members
}

// NewFragment places entries from firstEntry, which starts at firstOffset.
func NewFragment(firstEntry, firstOffset int64, ensemble []Member) *recordsv1.Fragment {
	fragment := &recordsv1.Fragment{FirstEntry: firstEntry, FirstOffset: firstOffset}
	for _, member := range ensemble {
		fragment.Ensemble = append(fragment.Ensemble, member.Record())
	}
	return fragment
}

// IsWellFormed reports whether a record has the shape that the rest of this package relies on.
func IsWellFormed(record *recordsv1.Ledger) bool {
	quorum := cluster.QuorumOf(record.Quorum)
	valid := quorum.Validate() == nil && len(record.Fragments) > 0 && record.State >= Open && record.State <= Closed
	for i, fragment := range record.Fragments {
		valid = valid && len(fragment.Ensemble) == quorum.Ensemble &&
			(i == 0 && fragment.FirstEntry == 0 && fragment.FirstOffset == 0 || i > 0 && fragment.FirstEntry > record.Fragments[i-1].FirstEntry)
	}
	return valid
}

// LastFragment is the fragment that an unclosed ledger is written to.
func LastFragment(record *recordsv1.Ledger) *recordsv1.Fragment {
	return record.Fragments[len(record.Fragments)-1]
}

// addFragment replaces the last fragment if it starts at the same entry.
func addFragment(record *recordsv1.Ledger, fragment *recordsv1.Fragment) {
	if LastFragment(record).FirstEntry == fragment.FirstEntry {
		record.Fragments = record.Fragments[:len(record.Fragments)-1]
	}
	record.Fragments = append(record.Fragments, fragment)
}

// recordCell is a machine's view of the ledger's record, with at most one write
// in flight. A machine never asks whether its write landed. It compares the
// record it sees with the one it wants, and writes again while they differ; a
// write that went unanswered is thereby repeated until the version moves.
type recordCell struct {
	record  *recordsv1.Ledger
	version int64
	writing bool
	// pause counts the ticks before the next write, and waited those spent on
	// a change that the machine cannot go on without.
	pause, waited int
	failure       error
}

func (c *recordCell) ready() bool { return !c.writing && c.pause == 0 }

func (c *recordCell) write(change func(*recordsv1.Ledger)) *MetadataWrite {
	wanted := proto.CloneOf(c.record)
	change(wanted)
	c.writing = true
	return &MetadataWrite{Record: wanted, Version: c.version}
}

func (c *recordCell) seen(record *recordsv1.Ledger, version int64) {
	if version <= c.version {
		c.failed(errors.New("the metadata store did not apply the write"))
		return
	}
	c.record, c.version, c.writing = record, version, false
}

func (c *recordCell) failed(err error) {
	c.writing, c.pause, c.failure = false, rewriteTicks, err
}

// tick returns an error once a needed change has taken too long.
func (c *recordCell) tick(needed bool) error {
	c.pause = max(0, c.pause-1)
	if !needed {
		c.waited, c.failure = 0, nil
	} else if c.waited++; c.waited > metadataTicks {
		return errors.Join(fmt.Errorf("%w: its metadata cannot be updated", ErrUnavailable), c.failure)
	}
	return nil
}
