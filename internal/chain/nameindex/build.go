package nameindex

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// Build returns the operations that create a whole index from a map of names to ids. No index may exist yet.
func (x Index) Build(ctx context.Context, ids map[string]uint64) ([]metadata.Op, error) {
	root := page{path: x.Root, IndexPage: &recordsv1.IndexPage{FormatVersion: cluster.Format1}}
	for _, name := range slices.Sorted(maps.Keys(ids)) {
		root.Entries = append(root.Entries, &recordsv1.IndexEntry{Key: []byte(name), Id: ids[name]})
	}

	// While the root is too large, its entries move into a new level of pages below it.
	var ops []metadata.Op
	for proto.Size(root.IndexPage) > pageBytes {
		parents, created, err := x.buildLevel(ctx, root.Height, root.Entries)
		if err != nil {
			return nil, err
		}
		ops = append(ops, created...)
		root.Entries = parents
		root.Height++
	}
	return append(ops, root.write()), nil
}

// buildLevel spreads entries over pages that are half full. It returns an entry for each page, and their creation.
func (x Index) buildLevel(ctx context.Context, height uint32, entries []*recordsv1.IndexEntry) ([]*recordsv1.IndexEntry, []metadata.Op, error) {
	var parents []*recordsv1.IndexEntry
	var ops []metadata.Op
	var low []byte
	for len(entries) > 0 {
		n, size := 0, 0
		for n < len(entries) && size < pageBytes/2 {
			size += proto.Size(entries[n])
			n++
		}
		var high []byte
		if n < len(entries) {
			high = entries[n].Key
		}

		parent, create, err := x.newPage(ctx, height, low, high, entries[:n])
		if err != nil {
			return nil, nil, err
		}
		parents = append(parents, parent)
		ops = append(ops, create)
		entries = entries[n:]
		low = high
	}
	return parents, ops, nil
}
