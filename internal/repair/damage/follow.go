package damage

import (
	"context"
	"math"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// follower collects the flaws of one chain. Unlike a reader, it continues past a flaw.
type follower struct {
	scan *Scan
	unit chain.Unit
	// kept is the span from the truncation point on. A flaw before it does not count.
	kept  span
	flaws []flaw
}

// follow returns the flaws of a head's chain and tail, in order of position. The caller must confirm that the
// head has not changed meanwhile.
func (s *Scan) follow(ctx context.Context, h head, unit chain.Unit) ([]flaw, error) {
	f := &follower{scan: s, unit: unit, kept: span{h.first, noEnd}}
	err := f.links(ctx, h.links, h.chainStart, math.MaxUint32)
	if err == nil && h.tail != nil {
		chainEnd := h.chainStart + chain.Length(h.links)
		err = f.ledger(ctx, h.tail.LedgerId, span{chainEnd, noEnd}.within(f.kept), chainEnd)
	}
	return f.flaws, err
}

// links checks the links of a head or chain page, of which the first starts at position. height is that page's
// height, and math.MaxUint32 for a head.
func (f *follower) links(ctx context.Context, links []*chain.Link, position int64, height uint32) error {
	for _, link := range links {
		part := span{position, position + link.Length}.within(f.kept)
		var err error
		switch {
		case part.isEmpty():
		case link.GetPage() != nil:
			err = f.page(ctx, link, part, position, height)
		default:
			err = f.ledger(ctx, link.GetExtent().GetLedgerId(), part, position-link.GetExtent().GetStart())
		}
		if err != nil {
			return err
		}
		position += link.Length
	}
	return nil
}

// page checks the chain page behind a link that starts at position, and then the page's own links. part is the
// link's span without what is truncated.
func (f *follower) page(ctx context.Context, link *chain.Link, part span, position int64, parentHeight uint32) error {
	path := cluster.ChainPages.Path(link.GetPage().PageId)
	page := &recordsv1.ChainPage{}
	if _, err := read(ctx, f.scan.store, path, page); err != nil {
		return f.unreadable(path, part, err)
	}
	// In a sound chain each page is lower than its parent. Checking that also ends a walk through pages that
	// link to each other.
	if link.GetPage().Height >= parentHeight || chain.Length(page.Links) != link.Length {
		f.flaws = append(f.flaws, flaw{part, adminv1.DamageCause_DAMAGE_CAUSE_MISMATCHED, path})
		return nil
	}
	return f.links(ctx, page.Links, position, link.GetPage().Height)
}

// ledger checks that a ledger can supply the span part of the chain. origin is the position in the chain that
// corresponds to the ledger's own position 0.
func (f *follower) ledger(ctx context.Context, id uint64, part span, origin int64) error {
	needed := part.shift(-origin)
	if f.scan.sound.covers(id, f.unit, needed) {
		return nil
	}

	path := cluster.Ledgers.Path(id)
	record, _, err := ReadLedger(ctx, f.scan.store, id)
	if err != nil {
		return f.unreadable(path, part, err)
	}
	lost, err := f.scan.lostFragments(ctx, record)
	if err != nil {
		return err
	}
	for _, found := range flawsOf(record, lost, f.unit, needed) {
		f.flaws = append(f.flaws, flaw{found.shift(origin), found.cause, path})
	}
	return nil
}

// unreadable adds a flaw if err says that the record at path is missing or undecodable. It returns any other
// error.
func (f *follower) unreadable(path string, part span, err error) error {
	cause, ok := causeOf(err)
	if !ok {
		return err
	}
	f.flaws = append(f.flaws, flaw{part, cause, path})
	return nil
}
