package bookie

import (
	"context"
	"errors"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	sweepPause = 30 * time.Second
	// sweepRest keeps sweeps of many ledgers to a small share of the time.
	sweepRest = 20
)

// collectGarbage frees what was deleted or trimmed while this bookie could not be told.
func (b *Bookie) collectGarbage(ctx context.Context) {
	for {
		began := time.Now()
		if err := b.Sweep(ctx); err != nil && ctx.Err() == nil {
			b.log.Warn("cannot collect garbage", "error", err)
			began = time.Now()
		}
		if cluster.Pause(ctx, max(sweepPause, sweepRest*time.Since(began))) != nil {
			return
		}
	}
}

// Sweep compares each ledger that has entries here with its record, and frees
// what is gone. The bookie does so by itself, at start and from then on.
func (b *Bookie) Sweep(ctx context.Context) error {
	var damage error
	for from := uint64(0); ; {
		held, found, err := b.engine.NextLedger(from)
		if err != nil || !found {
			return errors.Join(damage, err)
		}
		if err := b.sweepLedger(ctx, held); errors.Is(err, cluster.ErrBadRecord) {
			damage = err
		} else if err != nil {
			return err
		}
		if from = held.Ledger + 1; from == 0 {
			return damage
		}
	}
}

// sweepLedger takes a plain read as a hint only, since it can be stale or come
// from another cluster's store. A transaction has to confirm it.
func (b *Bookie) sweepLedger(ctx context.Context, held engine.Holding) error {
	store, path, record := b.config.Metadata, cluster.Ledgers.Path(held.Ledger), &recordsv1.Ledger{}
	version, err := cluster.Get(ctx, store, path, record)
	op := engine.Op{Kind: engine.Trim, Ledger: held.Ledger, Before: record.FirstEntry}
	switch {
	case errors.Is(err, metadata.ErrNotFound):
		op.Kind, version = engine.Delete, metadata.AnyVersion
	case err != nil || record.FirstEntry <= held.FirstRunEnd:
		return err
	}
	err = cluster.MayCollect(ctx, store, b.ClusterID(), metadata.Check(path, version))
	switch gone := errors.Is(err, metadata.ErrNotFound); {
	case gone:
		op.Kind = engine.Delete
		if deleted, err := cluster.IsAccountedFor(ctx, store, b.ID(), held.Ledger); !deleted {
			return err
		}
	case err != nil || op.Kind == engine.Delete:
		return err
	}
	_, err = b.engine.Do(ctx, op)
	if errors.Is(err, engine.ErrDeleted) {
		return nil
	}
	return err
}
