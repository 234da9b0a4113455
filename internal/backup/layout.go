package backup

import (
	"cmp"
	"slices"

	"github.com/daybook-storage/daybook/internal/chain"
)

// piece is the part of a segment or log, from one offset to another, that one ledger has.
// Pieces agree where they overlap, since the byte at an offset never changes.
type piece struct {
	// ledger is 0 for a hole.
	ledger uint64
	// base is the offset of the ledger's start.
	base, from, to int64
	closedUnixMs   int64
	// damaged is set if some of it is found on no bookie.
	damaged bool
}

// layout is what is known of one segment or log. It does no I/O.
type layout struct {
	// start and end are the least that they can be.
	start, end int64
	// kept is where the backup's first link starts that is not known to be deleted or trimmed.
	kept   int64
	pieces []piece
	// doubtful is set if its last ledger may have had more.
	doubtful bool
}

// offsetOf is a mark's distance from its ledger's start: in records, or in bytes of whole writes.
func (o *owner) offsetOf(m mark) int64 {
	if o.log != nil {
		return m.entries
	}
	return m.complete
}

func (o *owner) startOf(l *remains) int64 {
	if o.log != nil {
		return l.from.entries
	}
	return l.from.bytes
}

// placed is a ledger that the backup's chain lacks.
type placed struct {
	*remains
	base int64
	// number orders tails, and is 0 for a merger's copy.
	number int64
}

// survey takes ledgers, which lacks those that are deleted, and later, the ones whose labels name o.
func (o *owner) survey(ledgers map[uint64]*remains, deleted map[uint64]bool, later []placed) layout {
	l := layout{start: o.start, end: o.chainStart, kept: noOffset}
	for _, link := range o.extents {
		id, from := link.GetExtent().GetLedgerId(), l.end
		l.end += link.Length
		if found := ledgers[id]; found != nil {
			l.add(o, found, piece{base: from - link.GetExtent().GetStart(), from: from, to: l.end, closedUnixMs: link.ClosedUnixMs})
		} else if !deleted[id] {
			l.kept = min(l.kept, from)
		}
	}
	if o.tail != nil {
		if found := ledgers[o.tail.LedgerId]; found != nil {
			later = append(later, placed{found, l.end, max(1, o.tails)})
		} else {
			l.doubtful = true
		}
	}
	chainEnd := l.end
	slices.SortFunc(later, func(a, b placed) int { return cmp.Compare(a.number, b.number) })
	for i, p := range later {
		if len(p.ends) == 0 {
			if p.number > 0 {
				l.doubtful, l.kept, l.end = true, min(l.kept, p.base), max(l.end, p.base)
			}
			continue
		}
		to := o.endOf(p, later[i+1:], later)
		if p.number > 0 {
			l.doubtful = p.short
		} else if to > chainEnd && o.tail != nil && ledgers[o.tail.LedgerId] == nil {
			l.doubtful = false
		}
		// A tail shows how long the chain was when it began.
		l.end = max(l.end, to)
		l.add(o, p.remains, piece{base: p.base, from: p.base, to: to})
	}
	return l
}

const noOffset = 1<<63 - 1

func (l *layout) add(o *owner, found *remains, p piece) {
	p.ledger, p.damaged = found.id, len(found.holders) == 0 || found.record.GetHasLostEntries()
	if held := p.base + o.startOf(found); held > p.from && found.trimmed {
		p.from = held
	} else if held > p.from {
		p.damaged = true
	}
	if p.from < p.to {
		l.pieces, l.kept = append(l.pieces, p), min(l.kept, p.from)
	}
}

// endOf decides about a tail's last entries, which too few bookies have for them to be acknowledged, unless
// one has been lost. They count unless something follows that does not start right behind them.
func (o *owner) endOf(p placed, successors, all []placed) int64 {
	most, sure := p.base+o.offsetOf(p.ends[len(p.ends)-1]), p.base
	for i := 0; i < len(p.ends) && p.ends[i].copies >= int(o.quorum().GetAck()); i++ {
		sure = p.base + o.offsetOf(p.ends[i])
	}
	next := int64(noOffset)
	for _, other := range successors {
		next = min(next, other.base)
	}
	for _, other := range all {
		if other.number == 0 && other.base >= sure {
			next = min(next, other.base)
		}
	}
	switch {
	case p.number == 0 || next == noOffset:
		return most
	case next <= most:
		return next
	}
	return sure
}

// cover returns pieces and holes that reach without overlap from the new start to the end. No ledger is in two.
// What precedes every piece counts as truncated, if all that the backup had of it was deleted.
func (l layout) cover() (start int64, stretches []piece) {
	start = max(l.start, min(l.kept, l.end))
	pieces := slices.SortedFunc(slices.Values(l.pieces), func(a, b piece) int { return cmp.Compare(a.from, b.from) })
	var begun []piece
	for at := start; at < l.end; at = stretches[len(stretches)-1].to {
		for ; len(pieces) > 0 && pieces[0].from <= at; pieces = pieces[1:] {
			begun = append(begun, pieces[0])
		}
		begun = slices.DeleteFunc(begun, func(p piece) bool { return p.to <= at })
		best := piece{to: l.end, damaged: true}
		if len(begun) > 0 {
			best = slices.MaxFunc(begun, func(a, b piece) int {
				return cmp.Or(cmp.Compare(soundness(a), soundness(b)), cmp.Compare(a.to, b.to), cmp.Compare(a.ledger, b.ledger))
			})
		} else if len(pieces) > 0 {
			best.to = pieces[0].from
		}
		best.from = at
		stretches = append(stretches, best)
	}
	return start, stretches
}

func soundness(p piece) int {
	if p.damaged {
		return 0
	}
	return 1
}

// link needs the id of a ledger that does not exist for a hole, so that reading it fails.
func (p piece) link(holeID uint64, nowUnixMs int64) *chain.Link {
	link := chain.Extent(cmp.Or(p.ledger, holeID), p.to-p.from, cmp.Or(p.closedUnixMs, nowUnixMs))
	if p.ledger != 0 {
		link.GetExtent().Start = p.from - p.base
	}
	return link
}
