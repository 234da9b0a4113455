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

// After a sweep the bookie pauses for sweepPause, or for sweepRestFactor times as long as the sweep took if
// that is longer. So sweeping takes a small share of the time even with many ledgers.
const (
	sweepPause      = 30 * time.Second
	sweepRestFactor = 20
)

// collectGarbage sweeps repeatedly, to free the ledgers whose Delete or Trim call this bookie missed. A ledger that is
// being written waits until it has been quiet for a whole pause, so that active streams cost the metadata store nothing.
func (b *Bookie) collectGarbage(ctx context.Context) {
	for {
		began := time.Now()
		if err := b.sweepExcept(ctx, b.written.take()); err != nil && ctx.Err() == nil {
			b.log.Warn("cannot collect garbage", "error", err)
			began = time.Now() // time lost to a failure does not lengthen the pause
		}
		if background.Pause(ctx, max(sweepPause, sweepRestFactor*time.Since(began))) != nil {
			return
		}
	}
}

// Sweep compares each ledger that has entries here with the metadata, and frees what is deleted or trimmed. It
// leaves out the journal's ledgers, which have no records. A ledger whose state or metadata record is damaged
// is skipped, and the last such error is returned at the end. Any other error, such as an unreadable table or
// unreachable metadata, stops the sweep. A running bookie sweeps by itself, at its start
// and then periodically, but leaves out the ledgers that were written since its last sweep.
func (b *Bookie) Sweep(ctx context.Context) error { return b.sweepExcept(ctx, nil) }

func (b *Bookie) sweepExcept(ctx context.Context, spared map[uint64]bool) error {
	var damage error
	from := uint64(0)
	for {
		held, found, err := b.engine.NextLedger(from)
		if err != nil || !found || held.Ledger >= firstJournalLedger {
			return errors.Join(damage, err)
		}
		from = held.Ledger + 1
		if spared[held.Ledger] {
			continue
		}
		err = b.sweepLedger(ctx, held)
		if errors.Is(err, cluster.ErrBadRecord) || errors.Is(err, engine.ErrCorrupt) {
			damage = err
		} else if err != nil {
			return err
		}
	}
}

// sweepLedger frees a ledger, or its start, if the metadata says so. A plain read of the ledger's record is
// only a hint, since it can be stale or come from another cluster's store. Nothing is freed until a
// transaction has confirmed it.
func (b *Bookie) sweepLedger(ctx context.Context, held engine.Holding) error {
	state, err := b.engine.StateOf(held.Ledger)
	if err != nil {
		return err
	}
	path := cluster.Ledgers.Path(held.Ledger)
	record := &recordsv1.Ledger{}
	version, err := cluster.Get(ctx, b.config.Metadata, path, record)
	missing := errors.Is(err, metadata.ErrNotFound)

	op := engine.Op{Kind: engine.Delete, Ledger: held.Ledger, Identity: state.Identity}
	switch {
	case err != nil && !missing:
		return err
	case missing && state.Identity == 0:
		return b.deleteIfRecordIsGone(ctx, op)
	case missing || record.Identity != state.Identity:
		return b.deleteIfRecordedAsDeleted(ctx, op)
	case record.FirstEntry > held.FirstRunEnd:
		op.Kind = engine.Trim
		op.Before = record.FirstEntry
		return b.freeIf(ctx, metadata.Check(path, version), op)
	}
	return nil
}

// deleteIfRecordedAsDeleted deletes a ledger only if the metadata has a deletion record with its identity. A
// missing ledger record is not enough, because metadata that was rolled back lacks the records of live ledgers
// too.
func (b *Bookie) deleteIfRecordedAsDeleted(ctx context.Context, deletion engine.Op) error {
	path := cluster.DeletedLedgers.Path(deletion.Ledger)
	record := &recordsv1.DeletedLedger{}
	version, err := cluster.Get(ctx, b.config.Metadata, path, record)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil
	}
	if err != nil || record.Identity != deletion.Identity {
		return err
	}
	return b.freeIf(ctx, metadata.Check(path, version), deletion)
}

// deleteIfRecordIsGone handles a ledger of format 1, whose deletion leaves no deletion record. It deletes the
// ledger if a transaction confirms that the ledger's record is gone, and no rollback or restore explains that.
func (b *Bookie) deleteIfRecordIsGone(ctx context.Context, deletion engine.Op) error {
	store := b.config.Metadata
	exists := metadata.Check(cluster.Ledgers.Path(deletion.Ledger), metadata.AnyVersion)
	if err := cluster.MayCollect(ctx, store, b.ClusterID(), exists); !errors.Is(err, metadata.ErrNotFound) {
		return err
	}
	if deleted, err := cluster.IsAccountedFor(ctx, store, b.ID(), deletion.Ledger); !deleted {
		return err
	}
	return b.free(ctx, deletion)
}

// freeIf applies op, a Delete or a Trim, if the metadata record that calls for it has not changed since it was
// read. A transaction with the Check in unchanged confirms that. If the record has been removed meanwhile, the
// ledger is left to the next sweep.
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
