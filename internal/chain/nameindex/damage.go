package nameindex

import (
	"bytes"
	"context"
	"errors"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// Walk visits all entries in order, a leaf at a time. Unlike List, it passes over
// a page that is missing or undecodable, and then reports that it was not complete.
func (x Index) Walk(ctx context.Context, visit func([]*recordsv1.IndexEntry) error) (complete bool, _ error) {
	complete = true
	from := []byte{}
	for {
		pages, err := cluster.Retry(ctx, func() ([]page, error) { return x.descend(ctx, from) })
		switch {
		case err == nil:
			leaf := pages[len(pages)-1]
			first, _ := leaf.find(from)
			if err := visit(leaf.Entries[first:]); err != nil {
				return false, err
			}
			from = leaf.High
		case !errors.Is(err, cluster.ErrBadRecord) && !errors.Is(err, metadata.ErrNotFound):
			return false, err
		case len(pages) == 0:
			return false, nil // the root itself is damaged
		default:
			complete = false
			from = pages[len(pages)-1].endOfChild(from)
		}
		if len(from) == 0 {
			return complete, nil
		}
	}
}

// endOfChild returns the upper bound of the child that covers key, which is where Walk goes on. The result
// is above key even if the page's entries are out of order, so that Walk cannot loop on a damaged page.
func (p page) endOfChild(key []byte) []byte {
	if next := p.slot(key) + 1; next < len(p.Entries) && bytes.Compare(p.Entries[next].Key, key) > 0 {
		return p.Entries[next].Key
	}
	return p.High
}

// IsDangling reports whether name still leads to id although heads has no record for it. A name and its
// head are created and deleted in one transaction, so that is damage, and never a deletion under way.
func (x Index) IsDangling(ctx context.Context, name string, id uint64, heads cluster.Tree) (bool, error) {
	if err := x.Store.Sync(ctx); err != nil {
		return false, err
	}
	if _, err := x.Store.Get(ctx, heads.Path(id)); !errors.Is(err, metadata.ErrNotFound) {
		return false, err
	}
	indexed, err := x.Lookup(ctx, name)
	return indexed == id, err
}
