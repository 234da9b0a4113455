package engine

import (
	"github.com/daybook-storage/daybook/internal/cluster"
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

// prepareLoans readies the memory of large adds for the disk, and sets the spanSum of each that can have one.
func (e *Engine) prepareLoans(ops []Op) {
	var steps priority.Steps
	var pieces [][]byte
	for i := range ops {
		op := &ops[i]
		// Format 1 has no tables of this kind.
		if op.bytes < directio.LeastLoanBytes || e.Format() < cluster.Format2 {
			continue
		}
		if !op.Tier1 {
			steps.Check(op.bytes)
		}
		pieces = pieces[:0]
		for j := range op.Entries {
			pieces = entry.AppendPiece(pieces, op.Entries[j].Raw)
		}
		for _, piece := range pieces {
			if len(piece) >= directio.LeastLoanBytes {
				e.lanes[op.lane()].hugePages.Prepare(piece)
			}
		}
		if len(pieces) == 1 && op.bytes <= spanBytes {
			op.spanSum = &spanSum{pieces[0], entry.UpdateChecksum(0, pieces[0])}
		}
	}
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
