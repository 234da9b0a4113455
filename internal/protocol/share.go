package protocol

import (
	"math"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// Share is what one slot of one fragment should hold: those of the entries from
// First to Last whose write sets include it. It may be empty.
type Share struct {
	Fragment, Slot int
	Member         Member
	First, Last    int64
	// Growing marks the last fragment of a ledger that is not closed. It has no Last yet.
	Growing bool
}

// Shares lists them by fragment and slot.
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
		for s.Slot, s.Member = range Ensemble(fragment) {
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

// In is the part of the share that a gap covers. It is empty for another member's.
func (s Share) In(g Gap) Share {
	switch {
	case g.Member != s.Member:
		return s.Within(0, -1)
	case g.End == 0:
		return s.Within(g.First, s.Last)
	}
	return s.Within(g.First, g.End-1)
}

// Replace gives a share to a member that has been given a copy of it. It reports
// false, and changes nothing, if the record no longer allows that.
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
	if holder := slices.IndexFunc(ensemble, func(m *recordsv1.Member) bool { return m.BookieId == with.ID }); holder >= 0 && holder != copied.Slot {
		return false
	}
	ensemble[copied.Slot] = with.Record()
	return true
}
