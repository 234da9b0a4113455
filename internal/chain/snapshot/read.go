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

// closeTimeout limits how long Read spends on closing its snapshot. CloseAbandoned removes whatever is left.
const closeTimeout = 5 * time.Second

func readerLock(store metadata.Store) coord.Lock { return coord.Lock{Store: store, Path: "/cut-lock"} }

// Read visits every head and chain page as it was at one moment. A node that changes meanwhile may be visited
// twice, and the later image counts; that image is Absent if the node did not exist at the moment. Only one
// snapshot is read at a time, so Read waits for any other reader.
func Read(ctx context.Context, store metadata.Store, visit cluster.Visit) error {
	hold, err := readerLock(store).Lock(ctx)
	if err != nil {
		return err
	}
	defer hold.Abandon()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		_ = closeSnapshot(ctx, store, hold)
	}()

	return hold.During(ctx, func(ctx context.Context) error {
		// An earlier reader may have died with its snapshot open.
		if err := closeSnapshot(ctx, store, hold); err != nil {
			return err
		}
		opened, err := setFlag(ctx, store, hold, true)
		for i := 0; err == nil && i < len(trees); i++ {
			err = trees[i].Scan(ctx, store, visit)
		}
		syncErr := store.Sync(ctx)
		if err := cmp.Or(err, syncErr); err != nil {
			return err
		}

		// The saved images replace what the scan read of the nodes that have changed.
		err = images.Scan(ctx, store, func(stored *recordsv1.NodeImage) error {
			image := &recordsv1.NodeImage{}
			if err := cluster.Decode(stored.Data, image); err != nil {
				return err
			}
			return visit(image)
		})
		if err != nil {
			return err
		}
		// The snapshot is valid only if the flag has stayed open throughout.
		_, err = store.Commit(ctx, opened.check())
		return err
	})
}

// setFlag opens or closes the flag, and returns its new state. The write commits only while hold is
// still held, which is on the lock that admits one Read at a time.
func setFlag(ctx context.Context, store metadata.Store, hold *coord.Hold, open bool) (flag, error) {
	return cluster.Retry(ctx, func() (flag, error) {
		seen, err := readFlag(ctx, store)
		if err != nil || seen.open == open {
			return seen, err
		}
		record := cluster.Encode(&recordsv1.CutMarker{FormatVersion: seen.format, Open: open})
		_, err = store.Commit(ctx, hold.Check(), metadata.Set(cluster.SnapshotFlagPath, record, seen.version))
		return flag{open, seen.version + 1, seen.format}, err
	})
}

// closeSnapshot closes the flag, so that writers stop saving the old contents (images) of the records
// that they change, and deletes the images that were saved.
func closeSnapshot(ctx context.Context, store metadata.Store, hold *coord.Hold) error {
	if _, err := setFlag(ctx, store, hold, false); err != nil {
		return err
	}
	deleteErr := images.Each(ctx, store, cluster.ParallelReads, func(id uint64) error {
		_, err := store.Commit(ctx, hold.Check(), metadata.Delete(images.Path(id), metadata.AnyVersion))
		return err
	})
	pruneErr := images.Prune(ctx, store)
	return cmp.Or(deleteErr, pruneErr)
}

// CloseAbandoned closes a snapshot whose reader has died, and deletes its images. It does nothing while a reader holds
// the lock.
func CloseAbandoned(ctx context.Context, store metadata.Store) error {
	record := &recordsv1.CutMarker{}
	if _, err := cluster.Get(ctx, store, cluster.SnapshotFlagPath, record); err != nil && !errors.Is(err, metadata.ErrNotFound) {
		return err
	}
	if left, err := images.List(ctx, store, 0, 1); err != nil || len(left) == 0 && !record.Open {
		return err
	}
	hold, err := readerLock(store).TryLock(ctx)
	if errors.Is(err, coord.ErrHeld) {
		return nil
	} else if err != nil {
		return err
	}
	defer hold.Abandon()
	return closeSnapshot(ctx, store, hold)
}
