package format1

import (
	"cmp"
	"slices"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
)

// piece is a range of an object's offsets that one ledger holds. Pieces of the same era agree where they
// overlap, since the data at an offset never changes.
type piece struct {
	// ledger is 0 for a hole, a range that no ledger holds.
	ledger uint64
	// base is the object's offset at which the ledger starts.
	base int64
	// The piece has the offsets in [from, to).
	from, to     int64
	closedUnixMs int64
	// era numbers the last restore that the object went through before this ledger was written, as the ledger's
	// entries say. Where pieces overlap, the later era wins. It is 0 if there was no restore, and for a piece
	// of the backup's chain.
	era int64
	// damaged is set for a hole, or if the bookies that were asked lack some entries of the ledger.
	// Part of the range may then be unreadable.
	damaged bool
}

// layout is what the backup and the bookies show of one object: its bounds, and the pieces that exist.
type layout struct {
	// start and end are lower bounds of the object's first readable offset and of its end.
	start, end int64
	// kept is the lowest offset that is not known to be deleted or trimmed, or noOffset if there is none.
	kept int64
	// pieces may overlap, and may leave holes.
	pieces []piece
	// mayBeLonger is set if the object's last ledger may have had more entries than were found.
	mayBeLonger bool
	// tailStaysOpen is set if that last ledger is the backup's tail, which is then left for a normal
	// recovery.
	tailStaysOpen bool
	// superseded has the pieces that an earlier restore did not find. Their offsets have been given out again
	// since.
	superseded []piece
}

// offsetOf returns a boundary's distance from the start of its ledger: in records for a log, and in bytes of
// complete writes for a segment.
func (o *object) offsetOf(b boundary) int64 {
	if o.log != nil {
		return b.entries
	}
	return b.complete
}

// startOf returns the distance from a ledger's start to its first remaining entry, in records or bytes.
func (o *object) startOf(l *foundLedger) int64 {
	if o.log != nil {
		return l.from.entries
	}
	return l.from.bytes
}

// placedLedger is a ledger that belongs to an object but is not in the backup's chain: the backup's tail, a
// later tail, or a copy that the merger has made of several extents.
type placedLedger struct {
	*foundLedger
	// base is the object's offset at which the ledger starts.
	base int64
	// number ascends with each tail of the object. It is 0 for a merger's copy.
	number int64
}

func (p placedLedger) era() int64 { return p.label.GetRestoration().GetEra() }

// layOut works out which ledgers hold which ranges of the object. The parameter ledgers has every one that was
// not deleted, and later has those made for this object since the backup. It does no I/O.
func (o *object) layOut(inv *inventory, ledgers map[uint64]*foundLedger, later []placedLedger) layout {
	l := layout{start: o.start, end: o.chainStart, kept: noOffset}
	for _, link := range o.extents {
		id := link.GetExtent().GetLedgerId()
		from := l.end
		l.end += link.Length
		if found := ledgers[id]; found != nil {
			l.add(o, found, piece{base: from - link.GetExtent().GetStart(), from: from, to: l.end, closedUnixMs: link.ClosedUnixMs})
		} else if !inv.deleted[id] {
			l.kept = min(l.kept, from)
		}
	}
	chainEnd := l.end

	tail := ledgers[o.tail.GetLedgerId()]
	switch {
	case tail == nil:
		// If the backup has a tail, that ledger is gone, and nothing tells how long it was.
		l.mayBeLonger = o.tail != nil
	case tail.record != nil && len(later) == 0 && (len(tail.ends) == 0 || !tail.hasMoved() && o.mayBeLonger(inv, tail)):
		// The tail is still the last ledger, and the bookies that are present cannot tell its end.
		l.tailStaysOpen = true
		l.mayBeLonger = true
		l.kept = min(l.kept, l.end)
	default:
		later = append(later, placedLedger{tail, l.end, max(1, o.tails)})
	}

	slices.SortFunc(later, func(a, b placedLedger) int { return cmp.Compare(a.number, b.number) })
	for i, p := range later {
		to := p.base
		if len(p.ends) > 0 {
			to = o.endOf(p, later[i+1:], later)
		} else {
			p.unplaceable = true
			if p.number > 0 {
				l.kept = min(l.kept, p.base)
			}
		}

		// A label of a later era tells where that era's restore ended the object. What this ledger has beyond
		// that point is no longer part of the object.
		limit := int64(noOffset)
		for _, other := range later {
			if other.era() > max(p.era(), o.era()) {
				limit = min(limit, other.label.Restoration.End)
			}
		}
		if to > limit {
			l.superseded = append(l.superseded, piece{ledger: p.id, from: max(p.base, limit), to: to})
			p.unplaceable = true
			to = limit
		}

		if p.number > 0 {
			l.mayBeLonger = len(p.ends) == 0 || p.endsEarly || o.mayBeLonger(inv, p.foundLedger)
		} else if to > chainEnd && tail == nil {
			// The backup's tail is gone because it was merged into this copy.
			l.mayBeLonger = false
		}
		// Even an empty tail shows how long the chain was when that tail began.
		l.end = max(l.end, to)
		l.add(o, p.foundLedger, piece{base: p.base, from: p.base, to: to, era: p.era()})
	}
	return l
}

// mayBeLonger reports whether the ledger may have acknowledged entries that only absent bookies hold.
func (o *object) mayBeLonger(inv *inventory, l *foundLedger) bool {
	if l.record != nil && (l.isClosed() || inv.covers(l.record)) {
		return false
	}
	quorum := o.quorum()
	return len(inv.absent) >= int(quorum.GetAck()) && len(l.replicas) <= int(quorum.GetEnsemble()-quorum.GetAck())
}

// noOffset is above every real offset.
const noOffset = 1<<63 - 1

// add adds p, a range of the given ledger, to the layout. If the ledger's first entries were trimmed, the piece
// starts after them. If they are lost, the piece is damaged.
func (l *layout) add(o *object, found *foundLedger, p piece) {
	p.ledger = found.id
	p.damaged = found.incomplete || found.endsEarly && found.metDamage || found.record.GetHasLostEntries()
	if held := p.base + o.startOf(found); held > p.from && found.trimmed {
		p.from = held
	} else if held > p.from {
		p.damaged = true
	}
	if p.from < p.to {
		l.pieces = append(l.pieces, p)
		l.kept = min(l.kept, p.from)
	}
}

// endOf returns the object's offset at which a ledger ends. successors are the tails after p. The parameter all
// has every placed ledger of the object, including the merger's copies.
//
// A tail's last entries may be on fewer bookies than an ack quorum. They may still have been acknowledged, if
// a copy has been lost since, or a recovery may have kept them. So they count, unless the start of a
// following ledger shows that the tail was closed without them.
func (o *object) endOf(p placedLedger, successors, all []placedLedger) int64 {
	// There are two candidates for the end: "most" counts every entry that was found, and "sure" only those on
	// an ack quorum.
	most := p.base + o.offsetOf(p.ends[len(p.ends)-1])
	sure := p.base
	for i := 0; i < len(p.ends) && p.ends[i].copies >= int(o.quorum().GetAck()); i++ {
		sure = p.base + o.offsetOf(p.ends[i])
	}

	// next is the lowest start of a ledger that follows p in the same era.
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
	case next <= sure || slices.ContainsFunc(p.ends, func(m boundary) bool { return p.base+o.offsetOf(m) == next }):
		return next
	}
	return sure
}

// cover returns the offset at which the restored chain starts, and the pieces and holes that reach from there
// to l.end without overlap. No ledger is used twice. The range before l.kept counts as truncated, since all
// its ledgers were deleted or trimmed.
func (l layout) cover() (start int64, chosen []piece) {
	start = max(l.start, min(l.kept, l.end))
	pieces := slices.SortedFunc(slices.Values(l.pieces), func(a, b piece) int { return cmp.Compare(a.from, b.from) })
	var candidates []piece // The pieces that contain the current offset.
	at := start
	for at < l.end {
		for len(pieces) > 0 && pieces[0].from <= at {
			candidates = append(candidates, pieces[0])
			pieces = pieces[1:]
		}
		candidates = slices.DeleteFunc(candidates, func(p piece) bool { return p.to <= at })

		// Without a candidate there is a hole, up to the next piece or the end.
		best := piece{to: l.end, damaged: true}
		if len(candidates) > 0 {
			best = slices.MaxFunc(candidates, comparePieces)
		} else if len(pieces) > 0 {
			best.to = pieces[0].from
		}
		best.from = at
		chosen = append(chosen, best)
		at = best.to
	}
	return start, chosen
}

// comparePieces ranks pieces that contain the same offset. The better one is of a later era, or else
// undamaged, or else reaches further, or else has the higher ledger id.
func comparePieces(a, b piece) int {
	return cmp.Or(
		cmp.Compare(a.era, b.era),
		cmp.Compare(soundness(a), soundness(b)),
		cmp.Compare(a.to, b.to),
		cmp.Compare(a.ledger, b.ledger))
}

func soundness(p piece) int {
	if p.damaged {
		return 0
	}
	return 1
}

// link returns the chain link for a piece. A hole is linked to holeID, an id that no ledger has, so that the
// hole keeps its offsets and reading it fails.
func (p piece) link(holeID uint64, nowUnixMs int64) *chain.Link {
	link := chain.Extent(ledgerref.Ref{ID: cmp.Or(p.ledger, holeID)}, p.to-p.from, cmp.Or(p.closedUnixMs, nowUnixMs))
	if p.ledger != 0 {
		link.GetExtent().Start = p.from - p.base
	}
	return link
}
