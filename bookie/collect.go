package bookie

import (
	"context"
	"errors"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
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
		if background.Pause(ctx, max(sweepPause, sweepRest*time.Since(began))) != nil {
			return
		}
	}
}

// Sweep compares each ledger that has entries here with the metadata, and frees what is
// deleted or trimmed. The bookie does so by itself, at start and from then on.
func (b *Bookie) Sweep(ctx context.Context) error {
	var damage error
	for from := uint64(0); ; {
		held, found, err := b.engine.NextLedger(from)
		if err != nil || !found || held.Ledger >= firstJournalLedger {
			return errors.Join(damage, err)
		}
		if err := b.sweepLedger(ctx, held); errors.Is(err, cluster.ErrBadRecord) || errors.Is(err, engine.ErrCorrupt) {
			damage = err
		} else if err != nil {
			return err
		}
		from = held.Ledger + 1
	}
}

// sweepLedger takes a plain read as a hint only, since it can be stale or come
// from another cluster's store. A transaction has to confirm it.
func (b *Bookie) sweepLedger(ctx context.Context, held engine.Holding) error {
	state, err := b.engine.StateOf(held.Ledger)
	if err != nil {
		return err
	}
	path, record := cluster.Ledgers.Path(held.Ledger), &recordsv1.Ledger{}
	version, err := cluster.Get(ctx, b.config.Metadata, path, record)
	op := engine.Op{Kind: engine.Delete, Ledger: held.Ledger, Identity: state.Identity}
	switch missing := errors.Is(err, metadata.ErrNotFound); {
	case err != nil && !missing:
		return err
	case missing && state.Identity == 0:
		return b.deleteIfRecordIsGone(ctx, op)
	case missing || record.Identity != state.Identity:
		return b.deleteIfRecordedAsDeleted(ctx, op)
	case record.FirstEntry > held.FirstRunEnd:
		op.Kind, op.Before = engine.Trim, record.FirstEntry
		return b.freeIf(ctx, metadata.Check(path, version), op)
	}
	return nil
}

// deleteIfRecordedAsDeleted keeps a ledger that merely has no record, because
// metadata that has gone back in time lacks the records of live ledgers too.
func (b *Bookie) deleteIfRecordedAsDeleted(ctx context.Context, deletion engine.Op) error {
	path, record := cluster.DeletedLedgers.Path(deletion.Ledger), &recordsv1.DeletedLedger{}
	version, err := cluster.Get(ctx, b.config.Metadata, path, record)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil
	}
	if err != nil || record.Identity != deletion.Identity {
		return err
	}
	return b.freeIf(ctx, metadata.Check(path, version), deletion)
}

// deleteIfRecordIsGone is for a ledger of format 1, whose deletion leaves no record.
func (b *Bookie) deleteIfRecordIsGone(ctx context.Context, deletion engine.Op) error {
	store, exists := b.config.Metadata, metadata.Check(cluster.Ledgers.Path(deletion.Ledger), metadata.AnyVersion)
	if err := cluster.MayCollect(ctx, store, b.ClusterID(), exists); !errors.Is(err, metadata.ErrNotFound) {
		return err
	}
	if deleted, err := cluster.IsAccountedFor(ctx, store, b.ID(), deletion.Ledger); !deleted {
		return err
	}
	return b.free(ctx, deletion)
}

// freeIf leaves a record that has gone since it was read to the next sweep.
func (b *Bookie) freeIf(ctx context.Context, unchanged metadata.Op, op engine.Op) error {
	err := cluster.MayCollect(ctx, b.config.Metadata, b.ClusterID(), unchanged)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	return b.free(ctx, op)
}

func (b *Bookie) free(ctx context.Context, op engine.Op) error {
	_, err := b.engine.Do(ctx, op)
	if errors.Is(err, engine.ErrDeleted) {
		return nil
	}
	return err
}
