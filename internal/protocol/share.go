package protocol

import (
	"math"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// Share is the part of a ledger that one slot of one fragment should hold: the entries from First to Last whose
// write sets include the slot. It may be empty. Repair checks and copies a ledger share by share.
type Share struct {
	// Fragment is an index into the record's fragments, and Slot is a position in that fragment's ensemble.
	Fragment, Slot int
	Member         Member
	First, Last    int64
	// Growing is set in the last fragment of a ledger that is not closed. The share's end is not known yet, so
	// Last is math.MaxInt64-1.
	Growing bool
}

// Shares returns all of a ledger's shares, ordered by fragment and then by slot. They exclude trimmed entries.
func Shares(record *recordsv1.Ledger) []Share {
	var shares []Share
	for i, fragment := range record.Fragments {
		s := Share{Fragment: i, First: max(fragment.FirstEntry, record.FirstEntry), Last: math.MaxInt64 - 1}
		if i+1 < len(record.Fragments) {
			s.Last = record.Fragments[i+1].FirstEntry - 1
		} else {
			s.Growing = record.State != Closed
		}
		if record.State == Closed {
			s.Last = min(s.Last, record.LastEntry)
		}
		for position, member := range Ensemble(fragment) {
			s.Slot = position
			s.Member = member
			shares = append(shares, s)
		}
	}
	return shares
}

// IsEmpty reports whether the share spans no entry.
func (s Share) IsEmpty() bool { return s.First > s.Last }

// Within narrows the share to the entries from first to last.
func (s Share) Within(first, last int64) Share {
	s.First, s.Last = max(s.First, first), min(s.Last, last)
	return s
}

// InGap returns the part of the share that a gap covers. The result is empty if the gap is another member's.
func (s Share) InGap(g Gap) Share {
	switch {
	case g.Member != s.Member:
		return s.Within(0, -1)
	case g.End == 0:
		return s.Within(g.First, s.Last)
	}
	return s.Within(g.First, g.End-1)
}

// Replace puts a new member in a share's slot, after repair has copied the share to that member. It returns
// false and changes nothing if the share has changed its member or grown since the copy, or if the new bookie
// already has another slot of the fragment.
//
// A growing share is never replaced: the new member would deny having entries that
// were acknowledged past the LAC, and recovery would believe it.
func Replace(record *recordsv1.Ledger, copied Share, with Member) bool {
	shares := Shares(record)
	i := slices.IndexFunc(shares, func(s Share) bool { return s.Fragment == copied.Fragment && s.Slot == copied.Slot })
	if i < 0 || copied.Growing || shares[i].Member != copied.Member || shares[i].Last > copied.Last {
		return false
	}
	ensemble := record.Fragments[copied.Fragment].Ensemble
	position := slices.IndexFunc(ensemble, func(m *recordsv1.Member) bool { return m.BookieId == with.ID })
	if position >= 0 && position != copied.Slot {
		return false
	}
	ensemble[copied.Slot] = with.Record()
	return true
}
