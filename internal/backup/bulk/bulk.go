// Package bulk writes a restore's many changes to the metadata store in few commits.
package bulk

import (
	"cmp"
	"context"
	"errors"
	"path"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	maxOps   = 1000
	maxBytes = metadata.MaxCommitBytes / 4
)

// Writer collects changes, and commits them whenever it has enough. It keeps the first error for Flush.
type Writer struct {
	store metadata.Store
	guard metadata.Op
	ops   []metadata.Op
	bytes int
	dirs  map[string]bool
	err   error
}

// NewWriter returns a Writer that adds guard, the check of the restore's lock, to each commit.
func NewWriter(store metadata.Store, guard metadata.Op) *Writer {
	return &Writer{store: store, guard: guard, dirs: map[string]bool{"/": true}}
}

// Add also makes the parents of created nodes. Only those that KeepDir has named may exist from before.
func (w *Writer) Add(ctx context.Context, ops ...metadata.Op) {
	for _, op := range ops {
		if op.Kind == metadata.OpCreate {
			w.MakeDir(ctx, path.Dir(op.Path))
		}
		if len(w.ops) == maxOps || w.bytes+len(op.Data) > maxBytes {
			_ = w.Flush(ctx)
		}
		w.ops, w.bytes = append(w.ops, op), w.bytes+len(op.Path)+len(op.Data)
	}
}

// Create adds the creation of a record.
func (w *Writer) Create(ctx context.Context, node string, record cluster.Record) {
	w.Add(ctx, metadata.Create(node, cluster.Encode(record)))
}

// MakeDir adds the creation of an empty node, once.
func (w *Writer) MakeDir(ctx context.Context, dir string) {
	if !w.dirs[dir] {
		w.dirs[dir] = true
		w.Add(ctx, metadata.Create(dir, nil))
	}
}

// KeepDir says that a node exists, or is created by the caller, so that Add does not make it.
func (w *Writer) KeepDir(dir string) { w.dirs[dir] = true }

// Fail keeps err, unless it is nil, for Flush. Nothing more is committed after that.
func (w *Writer) Fail(err error) { w.err = cmp.Or(w.err, err) }

// Flush commits what is left, and returns the first error.
func (w *Writer) Flush(ctx context.Context) error {
	if w.err == nil && len(w.ops) > 0 {
		_, w.err = w.store.Commit(ctx, append(w.ops, w.guard)...)
	}
	w.ops, w.bytes = nil, 0
	return w.err
}

// RemoveTree deletes a node and all below it, if it exists, and flushes.
func (w *Writer) RemoveTree(ctx context.Context, root string) error {
	var remove func(node string)
	remove = func(node string) {
		names, err := w.store.Children(ctx, node)
		if errors.Is(err, metadata.ErrNotFound) {
			return
		}
		for i := 0; w.err == nil && i < len(names); i++ {
			remove(node + "/" + names[i])
		}
		w.Fail(err)
		w.Add(ctx, metadata.Delete(node, metadata.AnyVersion))
	}
	remove(root)
	return w.Flush(ctx)
}
