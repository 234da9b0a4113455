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

// span is a half-open range of positions, [from, to).
type span struct{ from, to int64 }

func (s span) isEmpty() bool { return s.from >= s.to }

// within returns the part of s that lies in other.
func (s span) within(other span) span { return span{max(s.from, other.from), min(s.to, other.to)} }

// shift moves a span by the given distance. A span without an end keeps having none.
func (s span) shift(by int64) span {
	if s.to == noEnd {
		return span{s.from + by, noEnd}
	}
	return span{s.from + by, s.to + by}
}

// contents is the byte offsets and the entry ids that a ledger holds, according to its record. The spans have
// no end while the ledger is not closed.
type contents struct {
	id             uint64
	bytes, entries span
}

func contentsOf(record *recordsv1.Ledger) contents {
	c := contents{id: record.Id, bytes: span{record.FirstOffset, noEnd}, entries: span{record.FirstEntry, noEnd}}
	if record.State == protocol.Closed {
		c.bytes.to = record.Length
		c.entries.to = record.LastEntry + 1
	}
	return c
}

func (c contents) in(unit chain.Unit) span {
	if unit == chain.Entries {
		return c.entries
	}
	return c.bytes
}

// soundLedgers holds, in order of id, the ledgers that were not unrecoverable when their records were read. It
// costs 40 bytes for each ledger, and saves reading the records again while following the chains.
type soundLedgers []contents

// covers reports whether a ledger is known to hold the span that a chain needs of it. False does not mean
// damage, since the ledger may have been created or closed after s was filled: the caller must read its
// record.
func (s soundLedgers) covers(id uint64, unit chain.Unit, needed span) bool {
	i, found := slices.BinarySearchFunc(s, id, func(c contents, id uint64) int { return cmp.Compare(c.id, id) })
	if !found {
		return false
	}
	held := s[i].in(unit)
	if needed.to == noEnd {
		return held.from <= needed.from
	}
	return held.to != noEnd && needed.within(held) == needed
}

// flaw is a span that cannot be read, with the cause and the path of the record that is at fault.
type flaw struct {
	span
	cause adminv1.DamageCause
	path  string
}

// flawsOf returns the parts of needed that a ledger cannot supply, in order. All positions are the ledger's
// own. lost has the indexes of the ledger's unrecoverable fragments. The caller fills in each flaw's path.
func flawsOf(record *recordsv1.Ledger, lost []int, unit chain.Unit, needed span) (flaws []flaw) {
	// add appends the needed part of a span as a flaw, or extends the last flaw if it is adjacent and has the
	// same cause.
	add := func(part span, cause adminv1.DamageCause) {
		part = part.within(needed)
		if part.isEmpty() {
			return
		}
		if last := len(flaws) - 1; last >= 0 && flaws[last].cause == cause && flaws[last].to == part.from {
			flaws[last].to = part.to
			return
		}
		flaws = append(flaws, flaw{span: part, cause: cause})
	}

	held := contentsOf(record).in(unit)
	add(span{0, held.from}, adminv1.DamageCause_DAMAGE_CAUSE_TRIMMED)
	if record.HasLostEntries {
		// The record does not say which entries are lost.
		add(held, adminv1.DamageCause_DAMAGE_CAUSE_LOST_ENTRIES)
	} else {
		for _, fragment := range lost {
			add(fragmentSpan(record, fragment, unit).within(held), adminv1.DamageCause_DAMAGE_CAUSE_UNRECOVERABLE)
		}
	}
	// A ledger can be too short only for an extent. A tail has no length of its own: it ends where its ledger does.
	if needed.to != noEnd {
		add(span{held.to, noEnd}, adminv1.DamageCause_DAMAGE_CAUSE_TOO_SHORT)
	}
	return flaws
}

// fragmentSpan returns the positions of a ledger's fragment i. The last fragment has no end.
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
