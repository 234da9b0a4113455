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

// Build returns the operations that create an index, which must not exist, with all of ids in it.
func (x Index) Build(ctx context.Context, ids map[string]uint64) (ops []metadata.Op, _ error) {
	root := page{path: x.Root, IndexPage: &recordsv1.IndexPage{FormatVersion: cluster.FormatVersion}}
	for _, name := range slices.Sorted(maps.Keys(ids)) {
		root.Entries = append(root.Entries, &recordsv1.IndexEntry{Key: []byte(name), Id: ids[name]})
	}
	for ; proto.Size(root.IndexPage) > pageBytes; root.Height++ {
		rest, low := root.Entries, []byte(nil)
		for root.Entries = nil; len(rest) > 0; {
			n := 0
			for size := 0; n < len(rest) && size < pageBytes/2; n++ {
				size += proto.Size(rest[n])
			}
			var high []byte
			if n < len(rest) {
				high = rest[n].Key
			}
			entry, create, err := x.newPage(ctx, root.Height, low, high, rest[:n])
			if err != nil {
				return nil, err
			}
			root.Entries, ops, rest, low = append(root.Entries, entry), append(ops, create), rest[n:], high
		}
	}
	return append(ops, root.write()), nil
}
