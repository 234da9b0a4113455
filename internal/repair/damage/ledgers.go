package damage

import (
	"cmp"
	"math"
	"slices"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// noEnd ends a span whose end is not known, such as that of a tail.
const noEnd = math.MaxInt64

// span is the positions from from up to and excluding to.
type span struct{ from, to int64 }

func (s span) isEmpty() bool { return s.from >= s.to }

func (s span) within(other span) span { return span{max(s.from, other.from), min(s.to, other.to)} }

func (s span) shift(by int64) span {
	if s.to == noEnd {
		return span{s.from + by, noEnd}
	}
	return span{s.from + by, s.to + by}
}

// holding is what a ledger holds, by its record.
type holding struct {
	id             uint64
	bytes, entries span
}

func holdingOf(record *recordsv1.Ledger) holding {
	h := holding{id: record.Id, bytes: span{record.FirstOffset, noEnd}, entries: span{record.FirstEntry, noEnd}}
	if record.State == protocol.Closed {
		h.bytes.to = record.Length
		h.entries.to = record.LastEntry + 1
	}
	return h
}

func (h holding) in(unit chain.Unit) span {
	if unit == chain.Entries {
		return h.entries
	}
	return h.bytes
}

// soundLedgers remembers the ledgers that were recoverable when their records were read, in order of id.
// It takes 40 bytes for each, and saves reading those records again for their chains.
type soundLedgers []holding

// covers reports whether a ledger is known to hold what a chain needs of it. False is no finding,
// since the ledger may have been created or closed after the table was filled.
func (s soundLedgers) covers(id uint64, unit chain.Unit, needed span) bool {
	i, found := slices.BinarySearchFunc(s, id, func(h holding, id uint64) int { return cmp.Compare(h.id, id) })
	if !found {
		return false
	}
	held := s[i].in(unit)
	if needed.to == noEnd {
		return held.from <= needed.from
	}
	return held.to != noEnd && needed.within(held) == needed
}

// flaw is a span that cannot be read, and the record that is at fault.
type flaw struct {
	span
	cause adminv1.DamageCause
	path  string
}

// flawsOf returns the parts of needed that a ledger cannot supply, in order and counted from the ledger's start.
// lost has the indexes of its unrecoverable fragments. The flaws lack their path.
func flawsOf(record *recordsv1.Ledger, lost []int, unit chain.Unit, needed span) (flaws []flaw) {
	add := func(part span, cause adminv1.DamageCause) {
		if part = part.within(needed); part.isEmpty() {
			return
		}
		if last := len(flaws) - 1; last >= 0 && flaws[last].cause == cause && flaws[last].to == part.from {
			flaws[last].to = part.to
			return
		}
		flaws = append(flaws, flaw{span: part, cause: cause})
	}
	held := holdingOf(record).in(unit)
	add(span{0, held.from}, adminv1.DamageCause_DAMAGE_CAUSE_TRIMMED)
	if record.HasLostEntries {
		// The record does not say which entries are lost.
		add(held, adminv1.DamageCause_DAMAGE_CAUSE_LOST_ENTRIES)
	} else {
		for _, fragment := range lost {
			add(fragmentSpan(record, fragment, unit).within(held), adminv1.DamageCause_DAMAGE_CAUSE_UNRECOVERABLE)
		}
	}
	// A tail has no length of its own: it ends where its ledger does.
	if needed.to != noEnd {
		add(span{held.to, noEnd}, adminv1.DamageCause_DAMAGE_CAUSE_TOO_SHORT)
	}
	return flaws
}

func fragmentSpan(record *recordsv1.Ledger, i int, unit chain.Unit) span {
	start := (*recordsv1.Fragment).GetFirstOffset
	if unit == chain.Entries {
		start = (*recordsv1.Fragment).GetFirstEntry
	}
	if i+1 == len(record.Fragments) {
		return span{start(record.Fragments[i]), noEnd}
	}
	return span{start(record.Fragments[i]), start(record.Fragments[i+1])}
}
