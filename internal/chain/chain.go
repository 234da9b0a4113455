// Package chain keeps a sequence of ledger extents of any length in small
// records. A head holds the newest links itself; older ones are folded into
// immutable pages, and pages into pages, so the head grows with the logarithm
// of the extent count.
package chain

import (
	"context"
	"fmt"
	"slices"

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

// Pages reads and writes chain pages.
type Pages struct {
	store metadata.Store
	ids   *cluster.IDs
	cache *lru.Cache[uint64, []*recordsv1.Link]
}

// NewPages returns a Pages with an empty cache.
func NewPages(store metadata.Store, ids *cluster.IDs) *Pages {
	cache, _ := lru.New[uint64, []*recordsv1.Link](cachedPages) // fails only for a size below 1
	return &Pages{store: store, ids: ids, cache: cache}
}

// Length is the bytes in a chain.
func Length(links []*recordsv1.Link) (length int64) {
	for _, link := range links {
		length += link.Length
	}
	return length
}

// Extents counts a chain's extents.
func Extents(links []*recordsv1.Link) (count int64) {
	for _, link := range links {
		count += max(1, link.GetPage().GetExtents())
	}
	return count
}

// Append returns links with link added, and the pages to create in the same
// transaction that stores the result.
func (p *Pages) Append(ctx context.Context, links []*recordsv1.Link, link *recordsv1.Link) ([]*recordsv1.Link, []metadata.Op, error) {
	var ops []metadata.Op
	links = append(slices.Clone(links), link)
	for height := link.GetPage().GetHeight(); len(links) >= Fanout; height++ {
		folded := links[len(links)-Fanout:]
		if slices.ContainsFunc(folded, func(l *recordsv1.Link) bool { return l.GetPage().GetHeight() != height }) {
			break
		}
		id, err := p.ids.Next(ctx)
		if err != nil {
			return nil, nil, err
		}
		page := &recordsv1.ChainPage{FormatVersion: cluster.FormatVersion, Links: folded}
		ops = append(ops, metadata.Create(cluster.ChainPages.Path(id), cluster.Encode(page)))
		ref := &recordsv1.Link{Length: Length(folded), Target: &recordsv1.Link_Page{
			Page: &recordsv1.PageRef{PageId: id, Height: height + 1, Extents: Extents(folded)},
		}}
		for _, l := range folded {
			ref.ClosedUnixMs = max(ref.ClosedUnixMs, l.ClosedUnixMs)
		}
		links = append(links[:len(links)-Fanout], ref)
	}
	return links, ops, nil
}

// Position is a byte of a ledger, and how many from it on belong to the chain.
type Position struct {
	Ledger            uint64
	Offset, Remaining int64
}

// Find locates the byte at offset from the chain's start.
func (p *Pages) Find(ctx context.Context, links []*recordsv1.Link, offset int64) (Position, error) {
	for _, link := range links {
		if offset >= link.Length {
			offset -= link.Length
			continue
		}
		if extent := link.GetExtent(); extent != nil {
			return Position{Ledger: extent.LedgerId, Offset: extent.FirstByte + offset, Remaining: link.Length - offset}, nil
		}
		below, err := p.load(ctx, link.GetPage())
		if err != nil {
			return Position{}, err
		}
		return p.Find(ctx, below, offset)
	}
	return Position{}, fmt.Errorf("%w: a chain is shorter than its parent says", cluster.ErrBadRecord)
}

func (p *Pages) load(ctx context.Context, ref *recordsv1.PageRef) ([]*recordsv1.Link, error) {
	if links, ok := p.cache.Get(ref.GetPageId()); ok {
		return links, nil
	}
	page := &recordsv1.ChainPage{}
	if _, err := cluster.Get(ctx, p.store, cluster.ChainPages.Path(ref.GetPageId()), page); err != nil {
		return nil, err
	}
	p.cache.Add(ref.GetPageId(), page.Links)
	return page.Links, nil
}
