package cut

import (
	"cmp"
	"context"
	"errors"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// closeTimeout bounds what a reader spends on tidying up. Tidy does the rest.
const closeTimeout = 5 * time.Second

// Visit is called concurrently. A later image of a path replaces an earlier one.
type Visit func(*recordsv1.NodeImage) error

func lockOf(store metadata.Store) coord.Lock { return coord.Lock{Store: store, Path: "/cut-lock"} }

// Read visits the nodes of one cut. It waits for any other reader.
func Read(ctx context.Context, store metadata.Store, visit Visit) error {
	hold, err := lockOf(store).Lock(ctx)
	if err != nil {
		return err
	}
	defer hold.Abandon()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		_ = closeCut(ctx, store, hold)
	}()
	return hold.During(ctx, func(ctx context.Context) error {
		if err := closeCut(ctx, store, hold); err != nil {
			return err
		}
		opened, err := setMarker(ctx, store, hold, true)
		for i := 0; err == nil && i < len(trees); i++ {
			err = Scan(ctx, store, trees[i], visit)
		}
		if err = cmp.Or(err, store.Sync(ctx)); err != nil {
			return err
		}
		err = Scan(ctx, store, images, func(stored *recordsv1.NodeImage) error {
			image := &recordsv1.NodeImage{}
			if err := cluster.Decode(stored.Data, image); err != nil {
				return err
			}
			return visit(image)
		})
		if err == nil {
			_, err = store.Commit(ctx, opened.check())
		}
		return err
	})
}

// Scan visits a tree's nodes, each as it is when its turn comes.
func Scan(ctx context.Context, store metadata.Store, tree cluster.Tree, visit Visit) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err := tree.Each(ctx, store, cluster.ParallelReads, func(id uint64) error {
		if err := VisitNode(ctx, store, tree.Path(id), visit); err != nil {
			stop(err)
		}
		return nil
	})
	return cmp.Or(context.Cause(ctx), err)
}

// VisitNode passes over a node that is gone.
func VisitNode(ctx context.Context, store metadata.Store, path string, visit Visit) error {
	node, err := store.Get(ctx, path)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return visit(&recordsv1.NodeImage{FormatVersion: cluster.FormatVersion, Path: path, Data: node.Data})
}

func setMarker(ctx context.Context, store metadata.Store, hold *coord.Hold, open bool) (marker, error) {
	return cluster.Retry(ctx, func() (marker, error) {
		seen, err := readMarker(ctx, store)
		if err != nil || seen.open == open {
			return seen, err
		}
		record := cluster.Encode(&recordsv1.CutMarker{FormatVersion: cluster.FormatVersion, Open: open})
		_, err = store.Commit(ctx, hold.Check(), metadata.Set(cluster.CutPath, record, seen.version))
		return marker{open, seen.version + 1}, err
	})
}

func closeCut(ctx context.Context, store metadata.Store, hold *coord.Hold) error {
	if _, err := setMarker(ctx, store, hold, false); err != nil {
		return err
	}
	return cmp.Or(images.Each(ctx, store, cluster.ParallelReads, func(id uint64) error {
		_, err := store.Commit(ctx, hold.Check(), metadata.Delete(images.Path(id), metadata.AnyVersion))
		return err
	}), images.Prune(ctx, store))
}

// Tidy closes the cut of a reader that has died.
func Tidy(ctx context.Context, store metadata.Store) error {
	record := &recordsv1.CutMarker{}
	if _, err := cluster.Get(ctx, store, cluster.CutPath, record); err != nil && !errors.Is(err, metadata.ErrNotFound) {
		return err
	}
	if left, err := images.List(ctx, store, 0, 1); err != nil || len(left) == 0 && !record.Open {
		return err
	}
	hold, err := lockOf(store).TryLock(ctx)
	if errors.Is(err, coord.ErrHeld) {
		return nil
	} else if err != nil {
		return err
	}
	defer hold.Abandon()
	return closeCut(ctx, store, hold)
}
