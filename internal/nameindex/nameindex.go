// Package nameindex maps names to ids in a B+tree of metadata nodes. Names can
// then be any bytes, stay in order, and never make a node or a listing large.
package nameindex

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// pageBytes is the size past which a page splits.
const pageBytes = 16 << 10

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

// descend returns the pages from the root to the leaf that covers key. It fails
// with metadata.ErrConflict if a page split after its parent was read.
func (x Index) descend(ctx context.Context, key []byte) ([]page, error) {
	var pages []page
	for path := x.Root; ; {
		p := page{IndexPage: &recordsv1.IndexPage{FormatVersion: cluster.FormatVersion}, path: path}
		var err error
		p.version, err = cluster.Get(ctx, x.Store, path, p.IndexPage)
		if p.stored = err == nil; err != nil && (path != x.Root || !errors.Is(err, metadata.ErrNotFound)) {
			return nil, err
		}
		if bytes.Compare(key, p.Low) < 0 || len(p.High) > 0 && bytes.Compare(key, p.High) >= 0 {
			return nil, metadata.ErrConflict
		}
		if pages = append(pages, p); p.Height == 0 {
			return pages, nil
		}
		child, exact := p.find(key)
		if !exact {
			child--
		}
		if child < 0 || len(pages) > 1 && p.Height >= pages[len(pages)-2].Height {
			return nil, fmt.Errorf("%s: %w: malformed index page", path, cluster.ErrBadRecord)
		}
		path = cluster.IndexPages.Path(p.Entries[child].Id)
	}
}

// Lookup returns the id of name, or 0. Like any read it may be stale.
func (x Index) Lookup(ctx context.Context, name string) (uint64, error) {
	pages, err := cluster.Retry(ctx, func() ([]page, error) { return x.descend(ctx, []byte(name)) })
	if err != nil {
		return 0, err
	}
	leaf := pages[len(pages)-1]
	if i, found := leaf.find([]byte(name)); found {
		return leaf.Entries[i].Id, nil
	}
	return 0, nil
}

// Insert maps name to id in one transaction with alongside, unless name is
// taken. It returns the id that name has afterwards.
func (x Index) Insert(ctx context.Context, name string, id uint64, alongside ...metadata.Op) (uint64, error) {
	return cluster.Retry(ctx, func() (uint64, error) {
		pages, err := x.descend(ctx, []byte(name))
		if err != nil {
			return 0, err
		}
		leaf := pages[len(pages)-1]
		if i, found := leaf.find([]byte(name)); found {
			return leaf.Entries[i].Id, nil
		}
		ops, err := x.add(ctx, pages, &recordsv1.IndexEntry{Key: []byte(name), Id: id})
		if err != nil {
			return 0, err
		}
		err = cluster.Commit(ctx, x.Store, append(ops, alongside...)...)
		if errors.Is(err, metadata.ErrExists) {
			err = fmt.Errorf("%w: %w", metadata.ErrConflict, err)
		}
		return id, err
	})
}

// add puts entry into the last of pages, splitting upwards as far as needed.
func (x Index) add(ctx context.Context, pages []page, entry *recordsv1.IndexEntry) ([]metadata.Op, error) {
	p, ancestors := pages[len(pages)-1], pages[:len(pages)-1]
	i, _ := p.find(entry.Key)
	p.Entries = slices.Insert(p.Entries, i, entry)
	if proto.Size(p.IndexPage) <= pageBytes {
		return []metadata.Op{p.write()}, nil
	}
	half := len(p.Entries) / 2
	middle := p.Entries[half].Key
	upper, upperOp, err := x.newPage(ctx, p.Height, middle, p.High, p.Entries[half:])
	if err != nil {
		return nil, err
	}
	if len(ancestors) > 0 {
		p.High, p.Entries = middle, p.Entries[:half]
		ops, err := x.add(ctx, ancestors, upper)
		return append(ops, p.write(), upperOp), err
	}
	lower, lowerOp, err := x.newPage(ctx, p.Height, p.Low, middle, p.Entries[:half])
	p.Height, p.Entries = p.Height+1, []*recordsv1.IndexEntry{lower, upper}
	return []metadata.Op{p.write(), lowerOp, upperOp}, err
}

// newPage returns the parent's entry for a new page, and its creation.
func (x Index) newPage(ctx context.Context, height uint32, low, high []byte, entries []*recordsv1.IndexEntry) (*recordsv1.IndexEntry, metadata.Op, error) {
	id, err := x.IDs.Next(ctx)
	created := page{path: cluster.IndexPages.Path(id), IndexPage: &recordsv1.IndexPage{
		FormatVersion: cluster.FormatVersion, Height: height, Low: low, High: high, Entries: entries,
	}}
	return &recordsv1.IndexEntry{Key: low, Id: id}, created.write(), err
}
