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

// MemberOf converts a member from its stored form.
func MemberOf(record *recordsv1.Member) Member {
	return Member{ID: record.GetBookieId(), Incarnation: record.GetIncarnation()}
}

// Record returns the member's stored form.
func (m Member) Record() *recordsv1.Member {
	return &recordsv1.Member{BookieId: m.ID, Incarnation: m.Incarnation}
}

// Ensemble returns a fragment's members, indexed by slot.
func Ensemble(fragment *recordsv1.Fragment) []Member {
	members := make([]Member, len(fragment.Ensemble))
	for i, member := range fragment.Ensemble {
		members[i] = MemberOf(member)
	}
	return members
}

// NewFragment returns a fragment that stores the entries from firstEntry on. firstOffset is the ledger's
// length before that entry.
func NewFragment(firstEntry, firstOffset int64, ensemble []Member) *recordsv1.Fragment {
	fragment := &recordsv1.Fragment{FirstEntry: firstEntry, FirstOffset: firstOffset}
	for _, member := range ensemble {
		fragment.Ensemble = append(fragment.Ensemble, member.Record())
	}
	return fragment
}

// IsWellFormed reports whether a record has the shape that the rest of this package relies on: a valid
// quorum and state, and fragments that start at entry 0, ascend, and each have a full ensemble.
func IsWellFormed(record *recordsv1.Ledger) bool {
	quorum := cluster.QuorumOf(record.Quorum)
	if quorum.Validate() != nil || len(record.Fragments) == 0 || record.State < Open || record.State > Closed {
		return false
	}
	for i, fragment := range record.Fragments {
		switch {
		case len(fragment.Ensemble) != quorum.Ensemble:
			return false
		case i == 0 && (fragment.FirstEntry != 0 || fragment.FirstOffset != 0):
			return false
		case i > 0 && fragment.FirstEntry <= record.Fragments[i-1].FirstEntry:
			return false
		}
	}
	return true
}

// LastFragment returns the record's last fragment, to which an open ledger's writer appends.
func LastFragment(record *recordsv1.Ledger) *recordsv1.Fragment {
	return record.Fragments[len(record.Fragments)-1]
}

// addFragment appends a fragment to the record. If the last fragment starts at the same entry, it would be left
// without entries, so the new one takes its place. That happens when an ensemble changes before any of its
// entries is confirmed.
func addFragment(record *recordsv1.Ledger, fragment *recordsv1.Fragment) {
	if LastFragment(record).FirstEntry == fragment.FirstEntry {
		record.Fragments = record.Fragments[:len(record.Fragments)-1]
	}
	record.Fragments = append(record.Fragments, fragment)
}

// recordUpdater holds the ledger's record as a machine last saw it, and allows one write of it at a time.
//
// A machine never asks whether its write was applied. It compares the record that it sees with the record that
// it wants, and writes again while they differ. A write whose reply was lost is thereby repeated until the
// version changes, after which the lost write can no longer be applied.
type recordUpdater struct {
	record  *recordsv1.Ledger
	version int64
	// writing is set while a MetadataWrite is unanswered.
	writing bool
	// pause is the number of ticks left before a failed write may be repeated.
	pause int
	// waited counts the ticks spent on a change that the machine cannot go on without. Past metadataTicks, the
	// machine fails.
	waited int
	// failure is why the latest write failed.
	failure error
}

func (u *recordUpdater) ready() bool { return !u.writing && u.pause == 0 }

// write returns the compare-and-swap that applies change to a copy of the record. The caller checks ready first.
func (u *recordUpdater) write(change func(*recordsv1.Ledger)) *MetadataWrite {
	wanted := proto.CloneOf(u.record)
	change(wanted)
	u.writing = true
	return &MetadataWrite{Record: wanted, Version: u.version}
}

// seen takes the record as it stands after a write. If the version has not advanced, the write counts as failed.
func (u *recordUpdater) seen(record *recordsv1.Ledger, version int64) {
	if version <= u.version {
		u.failed(errors.New("the metadata store did not apply the write"))
		return
	}
	u.record, u.version = record, version
	u.writing = false
}

func (u *recordUpdater) failed(err error) {
	u.writing = false
	u.pause = rewriteTicks
	u.failure = err
}

// tick counts down the pause, and returns ErrUnavailable once the machine has waited too long for a change.
// needed says whether the machine is waiting for one now.
func (u *recordUpdater) tick(needed bool) error {
	u.pause = max(0, u.pause-1)
	if !needed {
		u.waited = 0
		u.failure = nil
		return nil
	}
	u.waited++
	if u.waited > metadataTicks {
		return errors.Join(fmt.Errorf("%w: its metadata cannot be updated", ErrUnavailable), u.failure)
	}
	return nil
}
