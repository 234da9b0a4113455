package engine

import (
	"github.com/daybook-storage/daybook/internal/engine/directio"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/priority"
)

// spanSum is the checksum of a large add whose entries lie side by side, and so will most likely be one span of a table.
// The goroutine that submits the add works it out. If the lane did that, the disk would be idle meanwhile.
type spanSum struct {
	span []byte
	sum  uint32
}

// sumSpans sets the spanSum of each operation that can have one.
func sumSpans(ops []Op) {
	var steps priority.Steps
	for i := range ops {
		op := &ops[i]
		if op.bytes < directio.LeastLoanBytes || op.bytes > spanBytes {
			continue
		}
		if span := joinAll(op.Entries); span != nil {
			op.spanSum = &spanSum{span, entry.UpdateChecksum(0, span)}
		}
		if !op.Tier1 {
			steps.Check(op.bytes)
		}
	}
}

// joinAll returns the encodings of entries as one slice, or nil if they do not lie side by side.
func joinAll(entries []entry.Entry) []byte {
	joined := entries[0].Raw
	for i := 1; i < len(entries); i++ {
		var ok bool
		if joined, ok = entry.Join(joined, entries[i].Raw); !ok {
			return nil
		}
	}
	return joined
}

// spanSums has the spanSums of a group, by the first byte of each span.
type spanSums map[*byte]*spanSum

func spanSumsOf(group []*change) spanSums {
	sums := spanSums{}
	for _, c := range group {
		for _, op := range c.ops {
			if op.spanSum != nil {
				sums[&op.spanSum.span[0]] = op.spanSum
			}
		}
	}
	return sums
}

// beginsSpan reports whether an entry is the first of a span whose checksum is known.
func (s spanSums) beginsSpan(e *entry.Entry) bool { return s[&e.Raw[0]] != nil }

// of returns the checksum of any span.
func (s spanSums) of(span []byte) uint32 {
	if known := s[&span[0]]; known != nil && len(known.span) == len(span) {
		return known.sum
	}
	return entry.UpdateChecksum(0, span)
}
