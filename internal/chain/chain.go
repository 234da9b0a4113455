// Package chain is the data structure that lists the closed ledgers of a segment or log.
//
// A chain is a sequence of links. A link is either an extent (a range of one closed ledger) or a page
// (an immutable record that holds more links). A head holds the newest links itself. Older ones are folded
// into pages, and pages into pages, so a head grows only with the logarithm of the number of extents.
// Links have lengths and no offsets, which is why a concat can move them without rewriting any page.
// Lengths count bytes in a segment and records in a log.
//
// This file reads chains, and edit.go changes them. The packages below this one are the rest of what segments
// and logs are built from. Start with lifecycle, which uses most of the others.
package chain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// Fanout is how many links of one height a head gathers before it folds them into a page.
	Fanout      = 64
	cachedPages = 1024
)

// Link is an extent or a page.
type Link = recordsv1.Link

// Pages reads and writes the pages of chains. Pages never change, so it caches them.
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

// Extent returns a link to the first length bytes or records of a ledger. closedUnixMs is
// when the last of them was written, or later; retention by age goes by it.
func Extent(ledger ledgerref.Ref, length, closedUnixMs int64) *Link {
	extent := &recordsv1.Extent{LedgerId: ledger.ID, LedgerIdentity: ledger.Identity}
	return &Link{Length: length, ClosedUnixMs: closedUnixMs, Target: &recordsv1.Link_Extent{Extent: extent}}
}

// pageLink returns the link to a page that holds links. It sums up what is below it: length,
// number of extents, latest closing time, and a hash of the ledgers' identities.
func pageLink(id uint64, height uint32, links []*Link) *Link {
	page := &recordsv1.PageRef{PageId: id, Height: height, Extents: Extents(links)}
	ref := &Link{Length: Length(links), Target: &recordsv1.Link_Page{Page: page}}
	for _, link := range links {
		ref.ClosedUnixMs = max(ref.ClosedUnixMs, link.ClosedUnixMs)
		// Identities are random, so this simple hash is enough to tell one page from another.
		page.Identity = 31*page.Identity + identityOf(link)
	}
	return ref
}

func identityOf(link *Link) uint64 {
	return cmp.Or(link.GetExtent().GetLedgerIdentity(), link.GetPage().GetIdentity())
}

// Format returns the format version that a record needs if it holds these links and this tail, which
// may be nil. That is 2 if any of their ledgers has an identity: a program of format 1 would
// ignore the identity and go by the id alone, so it must refuse the record.
func Format(links []*Link, tail *recordsv1.Tail) uint32 {
	if tail.GetLedgerIdentity() != 0 || slices.ContainsFunc(links, func(link *Link) bool { return identityOf(link) != 0 }) {
		return cluster.Format2
	}
	return cluster.Format1
}

// Length is the sum of the links' lengths.
func Length(links []*Link) (length int64) {
	for _, link := range links {
		length += link.Length
	}
	return length
}

// Extents counts the extents in links, also those in pages.
func Extents(links []*Link) (count int64) {
	for _, link := range links {
		count += max(1, link.GetPage().GetExtents())
	}
	return count
}

// Walk visits, in order, the extents that end after the offset from, until visit returns false.
// visit gets the offset at which each starts. Offsets count from the start of links.
func (p *Pages) Walk(ctx context.Context, links []*Link, from int64, visit func(offset int64, extent *Link) bool) error {
	_, err := p.walk(ctx, links, 0, from, visit)
	return err
}

// walk is Walk for links that start at offset. It reports whether visit wants more.
func (p *Pages) walk(ctx context.Context, links []*Link, offset, from int64, visit func(int64, *Link) bool) (more bool, err error) {
	for _, link := range links {
		start := offset
		offset += link.Length
		if offset <= from {
			continue
		}
		if link.GetPage() == nil {
			if !visit(start, link) {
				return false, nil
			}
			continue
		}
		below, err := p.Load(ctx, link)
		if err != nil {
			return false, err
		}
		if more, err := p.walk(ctx, below, start, from, visit); !more || err != nil {
			return false, err
		}
	}
	return true, nil
}

// Position is a place in a ledger. Remaining is how much of that ledger, from Offset on, belongs to the chain.
type Position struct {
	Ledger            ledgerref.Ref
	Offset, Remaining int64
}

// Find returns the ledger, and the place in it, of an offset that counts from the start of links.
func (p *Pages) Find(ctx context.Context, links []*Link, offset int64) (at Position, err error) {
	err = p.Walk(ctx, links, offset, func(start int64, link *Link) bool {
		extent := link.GetExtent()
		within := offset - start
		at = Position{Ledger: ledgerref.In(extent), Offset: extent.GetStart() + within, Remaining: link.Length - within}
		return false
	})
	if err == nil && at.Remaining == 0 {
		err = fmt.Errorf("%w: a chain ends before offset %d", cluster.ErrBadRecord, offset)
	}
	return at, err
}

// pageKey is all that a link says of its page. The cache does not go by the id alone, because
// metadata that has been rolled back hands the same ids out again for other pages.
type pageKey struct {
	id, identity                  uint64
	length, extents, closedUnixMs int64
}

func keyOf(link *Link) pageKey {
	page := link.GetPage()
	return pageKey{page.GetPageId(), page.GetIdentity(), link.Length, page.GetExtents(), link.ClosedUnixMs}
}

// Load returns the links in a page. It can fail with cluster.ErrPageMissing, which wraps metadata.ErrNotFound,
// if the head that led to the page is out of date, since pages are deleted once unlinked.
// If the head is current, a missing page means that the metadata is damaged.
func (p *Pages) Load(ctx context.Context, link *Link) ([]*Link, error) {
	key := keyOf(link)
	if links, ok := p.cache.Get(key); ok {
		return links, nil
	}
	page := &recordsv1.ChainPage{}
	if _, err := cluster.Get(ctx, p.store, cluster.ChainPages.Path(key.id), page); errors.Is(err, metadata.ErrNotFound) {
		return nil, fmt.Errorf("%w: %w", cluster.ErrPageMissing, err)
	} else if err != nil {
		return nil, err
	}
	if keyOf(pageLink(key.id, height(link), page.Links)) != key {
		return nil, fmt.Errorf("%w: chain page %d is not the one that its parent describes", cluster.ErrBadRecord, key.id)
	}
	p.cache.Add(key, page.Links)
	return page.Links, nil
}
