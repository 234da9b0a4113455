package snapshot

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

func lockOf(store metadata.Store) coord.Lock { return coord.Lock{Store: store, Path: "/cut-lock"} }

// Read visits the nodes of one cut. It waits for any other reader.
func Read(ctx context.Context, store metadata.Store, visit cluster.Visit) error {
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
			err = trees[i].Scan(ctx, store, visit)
		}
		if err = cmp.Or(err, store.Sync(ctx)); err != nil {
			return err
		}
		err = images.Scan(ctx, store, func(stored *recordsv1.NodeImage) error {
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

func setMarker(ctx context.Context, store metadata.Store, hold *coord.Hold, open bool) (marker, error) {
	return cluster.Retry(ctx, func() (marker, error) {
		seen, err := readMarker(ctx, store)
		if err != nil || seen.open == open {
			return seen, err
		}
		record := cluster.Encode(&recordsv1.CutMarker{FormatVersion: seen.format, Open: open})
		_, err = store.Commit(ctx, hold.Check(), metadata.Set(cluster.CutPath, record, seen.version))
		return marker{open, seen.version + 1, seen.format}, err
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
