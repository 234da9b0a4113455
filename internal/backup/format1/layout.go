package format1

import (
	"cmp"
	"slices"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
)

// piece is the part of a segment or log, from one offset to another, that one ledger has.
// Pieces of one era agree where they overlap, since the byte at an offset never changes.
type piece struct {
	// ledger is 0 for a hole.
	ledger uint64
	// base is the offset of the ledger's start.
	base, from, to    int64
	closedUnixMs, era int64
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
	// stranded is set if that is the backup's tail, which then stays open.
	stranded bool
	// superseded is what an earlier restore did not know of, and whose offsets it has given out again.
	superseded []piece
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

func (p placed) era() int64 { return p.label.GetRestoration().GetEra() }

// survey takes ledgers, which lacks those that are deleted, and later, the ones whose labels name o.
func (o *owner) survey(c *census, ledgers map[uint64]*remains, later []placed) layout {
	l := layout{start: o.start, end: o.chainStart, kept: noOffset}
	for _, link := range o.extents {
		id, from := link.GetExtent().GetLedgerId(), l.end
		l.end += link.Length
		if found := ledgers[id]; found != nil {
			l.add(o, found, piece{base: from - link.GetExtent().GetStart(), from: from, to: l.end, closedUnixMs: link.ClosedUnixMs})
		} else if !c.deleted[id] {
			l.kept = min(l.kept, from)
		}
	}
	chainEnd, tail := l.end, ledgers[o.tail.GetLedgerId()]
	switch {
	case tail == nil:
		l.doubtful = o.tail != nil
	case tail.record != nil && len(later) == 0 && (len(tail.ends) == 0 || !tail.hasMoved() && o.mayGoOn(c, tail)):
		l.stranded, l.doubtful, l.kept = true, true, min(l.kept, l.end)
	default:
		later = append(later, placed{tail, l.end, max(1, o.tails)})
	}
	slices.SortFunc(later, func(a, b placed) int { return cmp.Compare(a.number, b.number) })
	for i, p := range later {
		to, limit := p.base, int64(noOffset)
		if len(p.ends) > 0 {
			to = o.endOf(p, later[i+1:], later)
		} else if p.aside = true; p.number > 0 {
			l.kept = min(l.kept, p.base)
		}
		for _, other := range later {
			if other.era() > max(p.era(), o.era()) {
				limit = min(limit, other.label.Restoration.End)
			}
		}
		if to > limit {
			l.superseded, p.aside = append(l.superseded, piece{ledger: p.id, from: max(p.base, limit), to: to}), true
			to = limit
		}
		if p.number > 0 {
			l.doubtful = len(p.ends) == 0 || p.short || o.mayGoOn(c, p.remains)
		} else if to > chainEnd && tail == nil {
			l.doubtful = false
		}
		// Even an empty tail shows how long the chain was when it began.
		l.end = max(l.end, to)
		l.add(o, p.remains, piece{base: p.base, from: p.base, to: to, era: p.era()})
	}
	return l
}

// mayGoOn reports whether absent bookies could have acknowledged entries that no one else has.
func (o *owner) mayGoOn(c *census, l *remains) bool {
	if l.record != nil && (l.isClosed() || c.canVouch(l.record)) {
		return false
	}
	quorum := o.quorum()
	return len(c.absent) >= int(quorum.GetAck()) && len(l.holders) <= int(quorum.GetEnsemble()-quorum.GetAck())
}

const noOffset = 1<<63 - 1

func (l *layout) add(o *owner, found *remains, p piece) {
	p.ledger, p.damaged = found.id, found.incomplete || found.short && found.metDamage || found.record.GetHasLostEntries()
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
		if other.era() == p.era() {
			next = min(next, other.base)
		}
	}
	for _, other := range all {
		if other.number == 0 && other.base >= sure && other.era() == p.era() {
			next = min(next, other.base)
		}
	}
	switch {
	case p.number == 0 || next == noOffset:
		return most
	case next <= sure || slices.ContainsFunc(p.ends, func(m mark) bool { return p.base+o.offsetOf(m) == next }):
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
				return cmp.Or(cmp.Compare(a.era, b.era), cmp.Compare(soundness(a), soundness(b)), cmp.Compare(a.to, b.to), cmp.Compare(a.ledger, b.ledger))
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
	link := chain.Extent(ledgerref.Ref{ID: cmp.Or(p.ledger, holeID)}, p.to-p.from, cmp.Or(p.closedUnixMs, nowUnixMs))
	if p.ledger != 0 {
		link.GetExtent().Start = p.from - p.base
	}
	return link
}
