// Package chain keeps a sequence of ledger extents of any length in small
// records. A head holds the newest links itself; older ones are folded into
// immutable pages, and pages into pages, so the head grows with the logarithm
// of the extent count. Lengths are bytes in a segment and records in a log.
package chain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// Fanout is how many links of one height make a page.
	Fanout      = 64
	cachedPages = 1024
)

// Link is an extent or a page.
type Link = recordsv1.Link

// Pages reads and writes chain pages.
type Pages struct {
	store metadata.Store
	ids   *cluster.IDs
	cache *lru.Cache[pageKey, []*Link]
}

// NewPages returns a Pages with an empty cache.
func NewPages(store metadata.Store, ids *cluster.IDs) *Pages {
	cache, _ := lru.New[pageKey, []*Link](cachedPages) // fails only for a size below 1
	return &Pages{store: store, ids: ids, cache: cache}
}

// Extent links the start of a ledger, none of which was written after closedUnixMs.
func Extent(ledger ledgerref.Ref, length, closedUnixMs int64) *Link {
	extent := &recordsv1.Extent{LedgerId: ledger.ID, LedgerIdentity: ledger.Identity}
	return &Link{Length: length, ClosedUnixMs: closedUnixMs, Target: &recordsv1.Link_Extent{Extent: extent}}
}

// pageLink refers to a page that holds links, and sums them up.
func pageLink(id uint64, height uint32, links []*Link) *Link {
	page := &recordsv1.PageRef{PageId: id, Height: height, Extents: Extents(links)}
	ref := &Link{Length: Length(links), Target: &recordsv1.Link_Page{Page: page}}
	for _, link := range links {
		ref.ClosedUnixMs = max(ref.ClosedUnixMs, link.ClosedUnixMs)
		// Identities are random, so any odd factor will do.
		page.Identity = 31*page.Identity + identityOf(link)
	}
	return ref
}

func identityOf(link *Link) uint64 {
	return cmp.Or(link.GetExtent().GetLedgerIdentity(), link.GetPage().GetIdentity())
}

// Format is the version of a record that holds links and a tail, which may be nil. It is 2 if they
// have an identity, because a program of format 1 would go by the id alone.
func Format(links []*Link, tail *recordsv1.Tail) uint32 {
	if tail.GetLedgerIdentity() != 0 || slices.ContainsFunc(links, func(link *Link) bool { return identityOf(link) != 0 }) {
		return cluster.Format2
	}
	return cluster.FormatVersion
}

// Length is the sum of the links' lengths.
func Length(links []*Link) (length int64) {
	for _, link := range links {
		length += link.Length
	}
	return length
}

// Extents counts a chain's extents.
func Extents(links []*Link) (count int64) {
	for _, link := range links {
		count += max(1, link.GetPage().GetExtents())
	}
	return count
}

// Walk visits the extents that end after from, in order and each with the offset
// of its start, until visit returns false.
func (p *Pages) Walk(ctx context.Context, links []*Link, from int64, visit func(offset int64, extent *Link) bool) error {
	_, err := p.walk(ctx, links, 0, from, visit)
	return err
}

func (p *Pages) walk(ctx context.Context, links []*Link, offset, from int64, visit func(int64, *Link) bool) (more bool, err error) {
	for _, link := range links {
		switch more = true; {
		case offset+link.Length <= from:
		case link.GetPage() == nil:
			more = visit(offset, link)
		default:
			var below []*Link
			if below, err = p.Load(ctx, link); err == nil {
				more, err = p.walk(ctx, below, offset, from, visit)
			}
		}
		if offset += link.Length; !more || err != nil {
			return false, err
		}
	}
	return true, nil
}

// Position is a place in a ledger, and how much from it on belongs to the chain.
type Position struct {
	Ledger            ledgerref.Ref
	Offset, Remaining int64
}

// Find locates offset, counted from the chain's start.
func (p *Pages) Find(ctx context.Context, links []*Link, offset int64) (at Position, err error) {
	err = p.Walk(ctx, links, offset, func(start int64, link *Link) bool {
		at = Position{Ledger: ledgerref.In(link.GetExtent()), Offset: link.GetExtent().GetStart() + offset - start, Remaining: start + link.Length - offset}
		return false
	})
	if err == nil && at.Remaining == 0 {
		err = fmt.Errorf("%w: a chain ends before offset %d", cluster.ErrBadRecord, offset)
	}
	return at, err
}

// pageKey is all that a link says of its page. The id alone could be another page's, once the metadata has gone back in time.
type pageKey struct {
	id, identity                  uint64
	length, extents, closedUnixMs int64
}

func keyOf(link *Link) pageKey {
	page := link.GetPage()
	return pageKey{page.GetPageId(), page.GetIdentity(), link.Length, page.GetExtents(), link.ClosedUnixMs}
}

// Load returns the links in a page. The page is gone if the head that led to it is out of date.
func (p *Pages) Load(ctx context.Context, link *Link) ([]*Link, error) {
	key := keyOf(link)
	if links, ok := p.cache.Get(key); ok {
		return links, nil
	}
	page := &recordsv1.ChainPage{}
	if _, err := cluster.Get(ctx, p.store, cluster.ChainPages.Path(key.id), page); err != nil {
		return nil, err
	}
	if keyOf(pageLink(key.id, height(link), page.Links)) != key {
		return nil, fmt.Errorf("%w: chain page %d is not the one that its parent describes", cluster.ErrBadRecord, key.id)
	}
	p.cache.Add(key, page.Links)
	return page.Links, nil
}
