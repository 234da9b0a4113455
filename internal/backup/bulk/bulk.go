// Package bulk batches a restore's many changes to the metadata store into few commits. Packages backup and
// format1 use it.
package bulk

import (
	"cmp"
	"context"
	"errors"
	"path"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// A commit is sent once it has maxOps operations, or before it would exceed about maxBytes.
const (
	maxOps   = 1000
	maxBytes = metadata.MaxCommitBytes / 4
)

// Writer collects operations, and commits them whenever it has a full batch. After the first error it commits
// nothing more, and Flush returns that error.
type Writer struct {
	store metadata.Store
	guard metadata.Op
	ops   []metadata.Op
	bytes int
	// dirs has the directories that exist, or whose creation has been added.
	dirs map[string]bool
	err  error
}

// NewWriter returns a Writer that adds guard to each commit. A restore passes the check of its lock, so that
// it writes nothing after losing the lock.
func NewWriter(store metadata.Store, guard metadata.Op) *Writer {
	return &Writer{store: store, guard: guard, dirs: map[string]bool{"/": true}}
}

// Add queues ops, and the creation of any parent directory that they need. The ops may be split between
// commits. If such a directory already exists, the caller must have named it in KeepDir, or the commit fails.
func (w *Writer) Add(ctx context.Context, ops ...metadata.Op) {
	for _, op := range ops {
		if op.Kind == metadata.OpCreate {
			w.MakeDir(ctx, path.Dir(op.Path))
		}
		if len(w.ops) == maxOps || w.bytes+len(op.Data) > maxBytes {
			_ = w.Flush(ctx)
		}
		w.ops = append(w.ops, op)
		w.bytes += len(op.Path) + len(op.Data)
	}
}

// Create queues the creation of a record.
func (w *Writer) Create(ctx context.Context, node string, record cluster.Record) {
	w.Add(ctx, metadata.Create(node, cluster.Encode(record)))
}

// MakeDir queues the creation of an empty node, unless the Writer already knows the node.
func (w *Writer) MakeDir(ctx context.Context, dir string) {
	if !w.dirs[dir] {
		w.dirs[dir] = true
		w.Add(ctx, metadata.Create(dir, nil))
	}
}

// KeepDir tells the Writer that a node exists, or that the caller creates it, so that Add does not.
func (w *Writer) KeepDir(dir string) { w.dirs[dir] = true }

// Fail records err as the Writer's error, unless err is nil or there is an earlier one.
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
