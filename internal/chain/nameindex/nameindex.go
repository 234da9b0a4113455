// Package nameindex maps the names of segments or logs to the ids of their heads. It is a B+tree whose
// pages are nodes in the metadata store. Unlike one ZooKeeper node for each name, that allows any bytes
// in a name, keeps names in order, and never makes a node or a listing of children large.
//
// It takes no locks. Each page says which range of names it covers, so a reader notices a split or
// a join and starts over. A change is returned as operations, which the caller commits together with the head.
package nameindex

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// Index is one tree. Its root stays at a fixed path; a missing root is an empty tree.
type Index struct {
	Store metadata.Store
	IDs   *cluster.IDs
	Root  string
}

// page is one node of the tree. A leaf has height 0, and its entries map names to head ids. The entries
// of a higher page map the lowest name of each child to that child's page id.
type page struct {
	*recordsv1.IndexPage
	path    string
	version int64
	// stored is false for a page that is yet to be created.
	stored bool
}

// covers reports whether key is in the page's range. An empty High stands for no upper bound.
func (p page) covers(key []byte) bool {
	return bytes.Compare(key, p.Low) >= 0 && (len(p.High) == 0 || bytes.Compare(key, p.High) < 0)
}

// find returns the position of key, or where it would go.
func (p page) find(key []byte) (int, bool) {
	return slices.BinarySearchFunc(p.Entries, key, func(e *recordsv1.IndexEntry, key []byte) int { return bytes.Compare(e.Key, key) })
}

// write returns the operation that stores the page, provided that no one has changed it since it was read.
func (p page) write() metadata.Op {
	if p.stored {
		return metadata.Set(p.path, cluster.Encode(p.IndexPage), p.version)
	}
	return metadata.Create(p.path, cluster.Encode(p.IndexPage))
}

func (x Index) read(ctx context.Context, path string) (page, error) {
	p := page{IndexPage: &recordsv1.IndexPage{FormatVersion: cluster.Format1}, path: path}
	var err error
	p.version, err = cluster.Get(ctx, x.Store, path, p.IndexPage)
	p.stored = err == nil
	if path == x.Root && errors.Is(err, metadata.ErrNotFound) {
		err = nil
	}
	return p, err
}

// child reads the page of parent's entry i. If that is missing and parent has changed
// since it was read, the child was joined with another, and the error is metadata.ErrConflict.
func (x Index) child(ctx context.Context, parent page, i int) (page, error) {
	p, err := x.read(ctx, cluster.IndexPages.Path(parent.Entries[i].Id))
	if errors.Is(err, metadata.ErrNotFound) {
		if now, nowErr := x.read(ctx, parent.path); nowErr != nil || now.version != parent.version {
			return p, metadata.ErrConflict
		}
		err = fmt.Errorf("%w: %w", cluster.ErrPageMissing, err)
	} else if err == nil && p.Height+1 != parent.Height {
		err = fmt.Errorf("%s: %w: malformed index page", p.path, cluster.ErrBadRecord)
	}
	return p, err
}

// slot returns the index of the child that covers key, or -1 in a malformed page.
func (p page) slot(key []byte) int {
	i, exact := p.find(key)
	if exact {
		return i
	}
	return i - 1
}

// descend returns the pages from the root to the leaf that covers key. It fails
// with metadata.ErrConflict if a page changed its range after its parent was read.
// If a page cannot be read, it returns the pages above that one with the error.
func (x Index) descend(ctx context.Context, key []byte) ([]page, error) {
	var pages []page
	p, err := x.read(ctx, x.Root)
	for err == nil {
		if !p.covers(key) {
			return nil, metadata.ErrConflict
		}
		if p.Height == 0 {
			return append(pages, p), nil
		}
		slot := p.slot(key)
		if slot < 0 {
			return pages, fmt.Errorf("%s: %w: malformed index page", p.path, cluster.ErrBadRecord)
		}
		pages = append(pages, p)
		p, err = x.child(ctx, p, slot)
	}
	return pages, err
}

func (x Index) leaf(ctx context.Context, key []byte) (page, error) {
	pages, err := cluster.Retry(ctx, func() ([]page, error) { return x.descend(ctx, key) })
	if err != nil {
		return page{}, err
	}
	return pages[len(pages)-1], nil
}

// Lookup returns the id of name, or 0. The answer may be stale unless the caller has called Sync.
func (x Index) Lookup(ctx context.Context, name string) (uint64, error) {
	leaf, err := x.leaf(ctx, []byte(name))
	if err != nil {
		return 0, err
	}
	if i, found := leaf.find([]byte(name)); found {
		return leaf.Entries[i].Id, nil
	}
	return 0, nil
}

// List returns, in order, up to limit entries whose names start with prefix and sort above after.
func (x Index) List(ctx context.Context, prefix, after string, limit int) ([]*recordsv1.IndexEntry, error) {
	var entries []*recordsv1.IndexEntry
	from := []byte(max(prefix, after+"\x00")) // the first name that could be listed
	for bytes.HasPrefix(from, []byte(prefix)) {
		leaf, err := x.leaf(ctx, from)
		if err != nil {
			return nil, err
		}
		first, _ := leaf.find(from)
		for _, entry := range leaf.Entries[first:] {
			if len(entries) == limit || !bytes.HasPrefix(entry.Key, []byte(prefix)) {
				return entries, nil
			}
			entries = append(entries, entry)
		}
		if len(leaf.High) == 0 {
			break
		}
		from = leaf.High
	}
	return entries, nil
}
