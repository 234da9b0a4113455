package nameindex

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// A page is split when it grows past pageBytes. When it shrinks below a quarter of that,
// it is joined with a neighbour if the two together fill no more than three quarters.
const pageBytes = 16 << 10

// Insert returns the operations that map name to id. They fail if the pages change before they are
// committed. If the name is taken, Insert returns the id that it has instead.
func (x Index) Insert(ctx context.Context, name string, id uint64) (ops []metadata.Op, taken uint64, err error) {
	pages, err := x.descend(ctx, []byte(name))
	if err != nil {
		return nil, 0, err
	}
	leaf := pages[len(pages)-1]
	if i, found := leaf.find([]byte(name)); found {
		return nil, leaf.Entries[i].Id, nil
	}
	ops, err = x.add(ctx, pages, &recordsv1.IndexEntry{Key: []byte(name), Id: id})
	return ops, 0, err
}

// add puts entry into the last of pages, which are a path from the root. If that page
// grows too large it is split, which adds an entry to its parent in turn.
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
		p.High = middle
		p.Entries = p.Entries[:half]
		ops, err := x.add(ctx, ancestors, upper)
		return append(ops, p.write(), upperOp), err
	}

	// The root stays at its path, so both of its halves move into new pages.
	lower, lowerOp, err := x.newPage(ctx, p.Height, p.Low, middle, p.Entries[:half])
	p.Height++
	p.Entries = []*recordsv1.IndexEntry{lower, upper}
	return []metadata.Op{p.write(), lowerOp, upperOp}, err
}

// newPage returns the entry by which a parent names a new page, and the operation that creates the page.
func (x Index) newPage(ctx context.Context, height uint32, low, high []byte, entries []*recordsv1.IndexEntry) (*recordsv1.IndexEntry, metadata.Op, error) {
	id, err := x.IDs.Next(ctx)
	created := page{path: cluster.IndexPages.Path(id), IndexPage: &recordsv1.IndexPage{
		FormatVersion: cluster.Format1, Height: height, Low: low, High: high, Entries: entries,
	}}
	return &recordsv1.IndexEntry{Key: low, Id: id}, created.write(), err
}

// Remove returns the operations that unmap name from id. It fails with
// metadata.ErrConflict if name has another id, or none.
func (x Index) Remove(ctx context.Context, name string, id uint64) ([]metadata.Op, error) {
	key := []byte(name)
	pages, err := x.descend(ctx, key)
	if err != nil {
		return nil, err
	}
	leaf := pages[len(pages)-1]
	i, found := leaf.find(key)
	if !found || leaf.Entries[i].Id != id {
		return nil, fmt.Errorf("the name index: %w", metadata.ErrConflict)
	}
	return x.drop(ctx, pages, key, i)
}

// drop takes entry i out of the last of pages, which are the path from the root towards key. If that
// page becomes small it is joined with a neighbour, which drops an entry from its parent in turn.
func (x Index) drop(ctx context.Context, pages []page, key []byte, i int) ([]metadata.Op, error) {
	p, ancestors := pages[len(pages)-1], pages[:len(pages)-1]
	p.Entries = slices.Delete(p.Entries, i, i+1)
	if len(ancestors) == 0 || proto.Size(p.IndexPage) > pageBytes/4 || len(ancestors[len(ancestors)-1].Entries) == 1 {
		return []metadata.Op{p.write()}, nil
	}
	parent := ancestors[len(ancestors)-1]

	// The neighbour is the page before this one or, for the first child, the page after it.
	slot := parent.slot(key)
	upperSlot := max(1, slot)
	lower, upper := p, p
	var err error
	if slot == 0 {
		upper, err = x.child(ctx, parent, 1)
	} else {
		lower, err = x.child(ctx, parent, slot-1)
	}
	if err != nil {
		return nil, err
	}
	if len(p.Entries) > 0 && proto.Size(lower.IndexPage)+proto.Size(upper.IndexPage) > pageBytes*3/4 {
		return []metadata.Op{p.write()}, nil
	}

	lower.High = upper.High
	lower.Entries = append(lower.Entries, upper.Entries...)
	dropUpper := metadata.Delete(upper.path, upper.version)
	if len(ancestors) == 1 && len(parent.Entries) == 2 {
		// These were the root's only children, so the joined page becomes the root.
		parent.IndexPage = lower.IndexPage
		return []metadata.Op{parent.write(), metadata.Delete(lower.path, lower.version), dropUpper}, nil
	}
	ops, err := x.drop(ctx, ancestors, key, upperSlot)
	return append(ops, lower.write(), dropUpper), err
}
