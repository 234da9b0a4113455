// Package nameindex maps names to ids in a B+tree of metadata nodes. Names can
// then be any bytes, stay in order, and never make a node or a listing large.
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

type page struct {
	*recordsv1.IndexPage
	path    string
	version int64
	stored  bool
}

// find returns the position of key, or where it would go.
func (p page) find(key []byte) (int, bool) {
	return slices.BinarySearchFunc(p.Entries, key, func(e *recordsv1.IndexEntry, key []byte) int { return bytes.Compare(e.Key, key) })
}

func (p page) write() metadata.Op {
	if p.stored {
		return metadata.Set(p.path, cluster.Encode(p.IndexPage), p.version)
	}
	return metadata.Create(p.path, cluster.Encode(p.IndexPage))
}

func (x Index) read(ctx context.Context, path string) (page, error) {
	p := page{IndexPage: &recordsv1.IndexPage{FormatVersion: cluster.FormatVersion}, path: path}
	var err error
	p.version, err = cluster.Get(ctx, x.Store, path, p.IndexPage)
	if p.stored = err == nil; path == x.Root && errors.Is(err, metadata.ErrNotFound) {
		err = nil
	}
	return p, err
}

// child fails with metadata.ErrConflict if the page went after its parent was read.
func (x Index) child(ctx context.Context, parent page, i int) (page, error) {
	p, err := x.read(ctx, cluster.IndexPages.Path(parent.Entries[i].Id))
	if errors.Is(err, metadata.ErrNotFound) {
		if now, nowErr := x.read(ctx, parent.path); nowErr != nil || now.version != parent.version {
			return p, metadata.ErrConflict
		}
	} else if err == nil && p.Height+1 != parent.Height {
		err = fmt.Errorf("%s: %w: malformed index page", p.path, cluster.ErrBadRecord)
	}
	return p, err
}

// slot is the entry of the child that covers key.
func (p page) slot(key []byte) int {
	i, exact := p.find(key)
	if exact {
		return i
	}
	return i - 1
}

// descend returns the pages from the root to the leaf that covers key. It fails
// with metadata.ErrConflict if a page changed its range after its parent was read.
// With the error of a page that cannot be read, it returns the pages above that one.
func (x Index) descend(ctx context.Context, key []byte) ([]page, error) {
	var pages []page
	p, err := x.read(ctx, x.Root)
	for ; err == nil; p, err = x.child(ctx, p, p.slot(key)) {
		if bytes.Compare(key, p.Low) < 0 || len(p.High) > 0 && bytes.Compare(key, p.High) >= 0 {
			return nil, metadata.ErrConflict
		}
		if pages = append(pages, p); p.Height == 0 {
			return pages, nil
		}
		if p.slot(key) < 0 {
			return pages[:len(pages)-1], fmt.Errorf("%s: %w: malformed index page", p.path, cluster.ErrBadRecord)
		}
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

// Lookup returns the id of name, or 0. Like any read it may be stale.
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
	for from := []byte(max(prefix, after+"\x00")); bytes.HasPrefix(from, []byte(prefix)); {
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
		if from = leaf.High; len(from) == 0 {
			break
		}
	}
	return entries, nil
}
