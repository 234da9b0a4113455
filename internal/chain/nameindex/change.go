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

// A page splits past pageBytes, and below a quarter of that looks for a neighbour to join.
const pageBytes = 16 << 10

// Insert returns the operations that map name to id, or else the id that name has.
// They fail if the pages change meanwhile.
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

// drop takes entry i out of the last of pages, joining pages upwards as far as it can.
func (x Index) drop(ctx context.Context, pages []page, key []byte, i int) ([]metadata.Op, error) {
	p, ancestors := pages[len(pages)-1], pages[:len(pages)-1]
	p.Entries = slices.Delete(p.Entries, i, i+1)
	if len(ancestors) == 0 || proto.Size(p.IndexPage) > pageBytes/4 || len(ancestors[len(ancestors)-1].Entries) == 1 {
		return []metadata.Op{p.write()}, nil
	}
	parent := ancestors[len(ancestors)-1]
	slot := parent.slot(key)
	lower, upper, upperSlot := p, p, max(1, slot)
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
	lower.High, lower.Entries = upper.High, append(lower.Entries, upper.Entries...)
	dropUpper := metadata.Delete(upper.path, upper.version)
	if len(ancestors) == 1 && len(parent.Entries) == 2 {
		parent.IndexPage = lower.IndexPage
		return []metadata.Op{parent.write(), metadata.Delete(lower.path, lower.version), dropUpper}, nil
	}
	ops, err := x.drop(ctx, ancestors, key, upperSlot)
	return append(ops, lower.write(), dropUpper), err
}
