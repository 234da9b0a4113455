package protocol

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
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

func (m Member) record() *recordsv1.Member {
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
		fragment.Ensemble = append(fragment.Ensemble, member.record())
	}
	return fragment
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

// gap says that member may lack its entries from first on.
type gap struct {
	member Member
	first  int64
}

func (g gap) indexIn(record *recordsv1.Ledger) int {
	return slices.IndexFunc(record.Gaps, func(stored *recordsv1.Gap) bool { return MemberOf(stored.Member) == g.member })
}

func (g gap) isIn(record *recordsv1.Ledger) bool {
	i := g.indexIn(record)
	return i >= 0 && record.Gaps[i].FirstEntry <= g.first
}

// addGaps keeps one gap for each member: the earliest.
func addGaps(record *recordsv1.Ledger, gaps []gap) {
	for _, g := range gaps {
		if i := g.indexIn(record); i >= 0 {
			record.Gaps[i].FirstEntry = min(record.Gaps[i].FirstEntry, g.first)
		} else {
			record.Gaps = append(record.Gaps, &recordsv1.Gap{Member: g.member.record(), FirstEntry: g.first})
		}
	}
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
