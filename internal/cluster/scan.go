package cluster

import (
	"cmp"
	"context"
	"errors"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

// Visit is called concurrently. A later image of a path replaces an earlier one.
type Visit func(*recordsv1.NodeImage) error

// Scan visits a tree's nodes, each as it is when its turn comes.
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

// VisitChildren visits the nodes directly below a directory, which may be missing.
func VisitChildren(ctx context.Context, store metadata.Store, dir string, visit Visit) error {
	names, err := store.Children(ctx, dir)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil
	}
	for i := 0; err == nil && i < len(names); i++ {
		err = VisitNode(ctx, store, dir+"/"+names[i], visit)
	}
	return err
}

// VisitNode passes over a node that is gone.
func VisitNode(ctx context.Context, store metadata.Store, path string, visit Visit) error {
	node, err := store.Get(ctx, path)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return visit(&recordsv1.NodeImage{FormatVersion: FormatVersion, Path: path, Data: node.Data})
}
