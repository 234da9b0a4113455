package cluster

import (
	"cmp"
	"context"
	"errors"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

// Visit receives the image of a node: its path and data. It may be called concurrently. If it gets two images
// of one path, the later replaces the earlier.
type Visit func(*recordsv1.NodeImage) error

// Scan visits every record of a tree, and stops at the first error. Each record is read at a different
// moment, so together they need not be consistent.
func (t Tree) Scan(ctx context.Context, store metadata.Store, visit Visit) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err := t.Each(ctx, store, ParallelReads, func(id uint64) error {
		if err := VisitNode(ctx, store, t.Path(id), visit); err != nil {
			stop(err)
		}
		return nil
	})
	return cmp.Or(context.Cause(ctx), err)
}

// VisitChildren visits the nodes directly below a directory. A missing directory counts as empty.
func VisitChildren(ctx context.Context, store metadata.Store, dir string, visit Visit) error {
	names, err := store.Children(ctx, dir)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	for _, name := range names {
		if err := VisitNode(ctx, store, dir+"/"+name, visit); err != nil {
			return err
		}
	}
	return nil
}

// VisitNode visits the node at path, or does nothing if there is none.
func VisitNode(ctx context.Context, store metadata.Store, path string, visit Visit) error {
	node, err := store.Get(ctx, path)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return visit(&recordsv1.NodeImage{FormatVersion: Format1, Path: path, Data: node.Data})
}
