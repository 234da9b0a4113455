// Package chain keeps a sequence of ledger extents of any length in small
// records. A head holds the newest links itself; older ones are folded into
// immutable pages, and pages into pages, so the head grows with the logarithm
// of the extent count. Lengths are bytes in a segment and records in a log.
package chain

import (
	"context"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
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
	cache *lru.Cache[uint64, []*Link]
}

// NewPages returns a Pages with an empty cache.
func NewPages(store metadata.Store, ids *cluster.IDs) *Pages {
	cache, _ := lru.New[uint64, []*Link](cachedPages) // fails only for a size below 1
	return &Pages{store: store, ids: ids, cache: cache}
}

// Extent links the start of a ledger, none of which was written after closedUnixMs.
func Extent(ledger uint64, length, closedUnixMs int64) *Link {
	return &Link{Length: length, ClosedUnixMs: closedUnixMs, Target: &recordsv1.Link_Extent{Extent: &recordsv1.Extent{LedgerId: ledger}}}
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
	Ledger            uint64
	Offset, Remaining int64
}

// Find locates offset, counted from the chain's start.
func (p *Pages) Find(ctx context.Context, links []*Link, offset int64) (at Position, err error) {
	err = p.Walk(ctx, links, offset, func(start int64, link *Link) bool {
		at = Position{Ledger: link.GetExtent().GetLedgerId(), Offset: link.GetExtent().GetStart() + offset - start, Remaining: start + link.Length - offset}
		return false
	})
	if err == nil && at.Remaining == 0 {
		err = fmt.Errorf("%w: a chain ends before offset %d", cluster.ErrBadRecord, offset)
	}
	return at, err
}

// Load returns the links in a page. The page is gone if the head that led to it is out of date.
func (p *Pages) Load(ctx context.Context, link *Link) ([]*Link, error) {
	id := link.GetPage().GetPageId()
	if links, ok := p.cache.Get(id); ok {
		return links, nil
	}
	page := &recordsv1.ChainPage{}
	if _, err := cluster.Get(ctx, p.store, cluster.ChainPages.Path(id), page); err != nil {
		return nil, err
	}
	if Length(page.Links) != link.Length {
		return nil, fmt.Errorf("%w: chain page %d is not as long as its parent says", cluster.ErrBadRecord, id)
	}
	p.cache.Add(id, page.Links)
	return page.Links, nil
}
