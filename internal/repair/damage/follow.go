package damage

import (
	"context"
	"math"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// follower collects the flaws of one chain. Unlike a reader, it goes on past each.
type follower struct {
	scan *Scan
	unit chain.Unit
	// kept is what is not truncated. Nothing outside it is damage.
	kept  span
	flaws []flaw
}

// follow returns the flaws of a head's chain and tail, in order. They are only suspicions while the head may have changed.
func (s *Scan) follow(ctx context.Context, h head, unit chain.Unit) ([]flaw, error) {
	f := &follower{scan: s, unit: unit, kept: span{h.first, noEnd}}
	err := f.links(ctx, h.links, h.chainStart, math.MaxUint32)
	if err == nil && h.tail != nil {
		chainEnd := h.chainStart + chain.Length(h.links)
		err = f.ledger(ctx, h.tail.LedgerId, span{chainEnd, noEnd}.within(f.kept), chainEnd)
	}
	return f.flaws, err
}

// links follows links that start at position, in a page or head of the given height.
func (f *follower) links(ctx context.Context, links []*chain.Link, position int64, height uint32) error {
	for _, link := range links {
		var err error
		switch part := (span{position, position + link.Length}).within(f.kept); {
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

func (f *follower) page(ctx context.Context, link *chain.Link, part span, position int64, parentHeight uint32) error {
	path := cluster.ChainPages.Path(link.GetPage().PageId)
	page := &recordsv1.ChainPage{}
	if _, err := read(ctx, f.scan.store, path, page); err != nil {
		return f.unreadable(path, part, err)
	}
	// Heights descend in a sound chain, so this also ends a walk through pages that link to each other.
	if link.GetPage().Height >= parentHeight || chain.Length(page.Links) != link.Length {
		f.flaws = append(f.flaws, flaw{part, adminv1.DamageCause_DAMAGE_CAUSE_MISMATCHED, path})
		return nil
	}
	return f.links(ctx, page.Links, position, link.GetPage().Height)
}

// ledger checks that a ledger holds part of the chain. origin is the position in the chain of the ledger's start.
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

// unreadable notes a record that is missing or undecodable, and returns any other error.
func (f *follower) unreadable(path string, part span, err error) error {
	cause, ok := causeOf(err)
	if !ok {
		return err
	}
	f.flaws = append(f.flaws, flaw{part, cause, path})
	return nil
}
