package protocol

import (
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// Gap is a note in a ledger's record that Member may lack entries from First up to, but not including, End.
// An End of 0 means that the gap has no end yet. A record has at most one gap for each member. Repair fills a
// gap by copying from other members, and then removes it.
type Gap struct {
	Member     Member
	First, End int64
}

func gapIndex(record *recordsv1.Ledger, member Member) int {
	return slices.IndexFunc(record.Gaps, func(stored *recordsv1.Gap) bool { return MemberOf(stored.Member) == member })
}

// GapOf finds a member's gap.
func GapOf(record *recordsv1.Ledger, member Member) (Gap, bool) {
	i := gapIndex(record, member)
	if i < 0 {
		return Gap{}, false
	}
	return Gap{member, record.Gaps[i].FirstEntry, record.Gaps[i].EndEntry}, true
}

// isRecordedIn reports whether the record already says what g does. The stored gap must cover g, and either
// both have an end or neither has. So the writer stores a gap again when it gains or loses its end.
func (g Gap) isRecordedIn(record *recordsv1.Ledger) bool {
	stored, found := GapOf(record, g.Member)
	return found && stored.First <= g.First && (stored.End == 0) == (g.End == 0) && stored.End >= g.End
}

// addGaps merges the gaps of a Writer or a Recovery into the record. A gap with an end gives that end to a
// stored gap that has none, which only the ledger's writer may do. Other callers use NoteGap.
func addGaps(record *recordsv1.Ledger, gaps []Gap) {
	for _, g := range gaps {
		i := gapIndex(record, g.Member)
		if i < 0 {
			record.Gaps = append(record.Gaps, &recordsv1.Gap{Member: g.Member.Record(), FirstEntry: g.First, EndEntry: g.End})
			continue
		}
		stored := record.Gaps[i]
		stored.FirstEntry = min(stored.FirstEntry, g.First)
		if g.End == 0 || g.End > stored.EndEntry {
			stored.EndEntry = g.End
		}
	}
}

// NoteGap merges g, which must have an end, into the record. It is for those who neither write nor recover
// the ledger, such as repair. A stored gap without an end keeps none, because the writer may still be skipping that member.
func NoteGap(record *recordsv1.Ledger, g Gap) {
	if stored, found := GapOf(record, g.Member); found && stored.End == 0 {
		g.End = 0
	}
	addGaps(record, []Gap{g})
}

// CanBeFilled reports whether repair can fill the gap: it has an end, or the ledger is closed. Otherwise the
// member can miss further entries without any change to the record.
func (g Gap) CanBeFilled(record *recordsv1.Ledger) bool { return g.End != 0 || record.State == Closed }

// ClearGap removes a gap that repair has filled. It does nothing if the stored gap has changed since repair read
// it, or if the gap can still grow.
func ClearGap(record *recordsv1.Ledger, filled Gap) {
	if stored, found := GapOf(record, filled.Member); found && stored == filled && filled.CanBeFilled(record) {
		i := gapIndex(record, filled.Member)
		record.Gaps = slices.Delete(record.Gaps, i, i+1)
	}
}
