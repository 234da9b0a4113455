package format1

import (
	"cmp"
	"context"
	"errors"
	"path"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	batchOps   = 1000
	batchBytes = metadata.MaxCommitBytes / 4
)

// batch makes many changes in few commits, all under the restore's lock. It keeps the first error for flush.
type batch struct {
	store metadata.Store
	guard metadata.Op
	ops   []metadata.Op
	bytes int
	dirs  map[string]bool
	err   error
}

func (r *restore) newBatch() *batch {
	return &batch{store: r.store, guard: r.hold.Check(), dirs: map[string]bool{"/": true}}
}

// add makes the parents of created nodes, none of which may exist from before.
func (b *batch) add(ctx context.Context, ops ...metadata.Op) {
	for _, op := range ops {
		if dir := path.Dir(op.Path); op.Kind == metadata.OpCreate && !b.dirs[dir] {
			b.dirs[dir] = true
			b.add(ctx, metadata.Create(dir, nil))
		}
		if len(b.ops) == batchOps || b.bytes+len(op.Data) > batchBytes {
			_ = b.flush(ctx)
		}
		b.ops, b.bytes = append(b.ops, op), b.bytes+len(op.Path)+len(op.Data)
	}
}

func (b *batch) create(ctx context.Context, path string, record cluster.Record) {
	b.add(ctx, metadata.Create(path, cluster.Encode(record)))
}

func (b *batch) fail(err error) { b.err = cmp.Or(b.err, err) }

func (b *batch) flush(ctx context.Context) error {
	if b.err == nil && len(b.ops) > 0 {
		_, b.err = b.store.Commit(ctx, append(b.ops, b.guard)...)
	}
	b.ops, b.bytes = nil, 0
	return b.err
}

func (b *batch) removeTree(ctx context.Context, root string) error {
	var remove func(node string)
	remove = func(node string) {
		names, err := b.store.Children(ctx, node)
		if errors.Is(err, metadata.ErrNotFound) {
			return
		}
		for i := 0; b.err == nil && i < len(names); i++ {
			remove(node + "/" + names[i])
		}
		b.fail(err)
		b.add(ctx, metadata.Delete(node, metadata.AnyVersion))
	}
	remove(root)
	return b.flush(ctx)
}
