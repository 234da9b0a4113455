package protocol

import (
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// Gap says that Member may lack its entries from First on, and before End unless
// that is 0. A record has at most one for each member.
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

func (g Gap) isIn(record *recordsv1.Ledger) bool {
	stored, found := GapOf(record, g.Member)
	return found && stored.First <= g.First && (stored.End == 0) == (g.End == 0) && stored.End >= g.End
}

// addGaps is for a writer or a recovery. Only a writer can end a gap that has no end.
func addGaps(record *recordsv1.Ledger, gaps []Gap) {
	for _, g := range gaps {
		i := gapIndex(record, g.Member)
		if i < 0 {
			record.Gaps = append(record.Gaps, &recordsv1.Gap{Member: g.Member.Record(), FirstEntry: g.First, EndEntry: g.End})
			continue
		}
		stored := record.Gaps[i]
		if stored.FirstEntry = min(stored.FirstEntry, g.First); g.End == 0 || g.End > stored.EndEntry {
			stored.EndEntry = g.End
		}
	}
}

// NoteGap is for anyone else. The gap must have an end.
func NoteGap(record *recordsv1.Ledger, g Gap) {
	if stored, found := GapOf(record, g.Member); found && stored.End == 0 {
		g.End = 0
	}
	addGaps(record, []Gap{g})
}

// IsSettled reports whether the gap can no longer grow unnoticed, and so can be filled.
func (g Gap) IsSettled(record *recordsv1.Ledger) bool { return g.End != 0 || record.State == Closed }

// ClearGap removes a gap that has been filled, unless it has grown since.
func ClearGap(record *recordsv1.Ledger, filled Gap) {
	if stored, found := GapOf(record, filled.Member); found && stored == filled && filled.IsSettled(record) {
		i := gapIndex(record, filled.Member)
		record.Gaps = slices.Delete(record.Gaps, i, i+1)
	}
}
