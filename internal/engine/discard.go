package engine

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// flushTimeout bounds how long a discard waits for Pebble to flush.
const flushTimeout = 2 * time.Second

// Discard durably drops the runs that lie wholly within first to last, so that repair can add good copies. It
// does nothing unless it finds damage in that range, so a delayed request cannot drop entries that have been
// repaired since.
func (e *Engine) Discard(ctx context.Context, ledger, identity uint64, first, last int64) error {
	next, damaged := first, false
	for !damaged {
		if next > last {
			return nil
		}
		found, err := e.Inspect(ctx, ledger, identity, next, last, func(from int64) int64 { return from })
		if err != nil {
			return err
		}
		next = found.Next
		damaged = slices.ContainsFunc(found.Faults, func(f Fault) bool { return f.Damaged })
	}
	return e.betweenCommits(ctx, ledger, func() error { return e.discard(ledger, first, min(last, MaxEntry)) })
}

func (e *Engine) discard(ledger uint64, first, last int64) error {
	v := revision{ledger: ledger, first: first, end: last + 1}
	if err := e.planRemovals(&v); err != nil {
		return err
	}
	if pending := e.pending.of(ledger); pending.runs != nil {
		e.batch.set(ledgerKey(statePrefix, ledger), pending.state.encode())
	}
	e.revise(v, nil)
	if err := e.writeSynced(); err != nil {
		return err
	}
	// The cached LastEntry may be one of the dropped entries.
	e.states.Remove(ledger)
	e.pending.settle(ledger, MaxEntry)

	if v.rowsDamaged {
		e.upkeep.miscounted.Store(ledger, true)
		if err := e.removeDamaged(indexPrefix, ledger, first, last); err != nil {
			return err
		}
	}
	if v.hasKeyed {
		return e.removeDamaged(runPrefix, ledger, first, last)
	}
	return nil
}

// removeDamaged durably removes a ledger's keyed runs, or index rows, within first to last, although they may be unreadable.
//
// A damaged file is best excised, since Pebble cannot compact it. But to excise part of a file, Pebble v2.1 reads the
// keys beside that part, and if that read fails it drops them all without an error. So only whole files are excised.
func (e *Engine) removeDamaged(prefix byte, ledger uint64, first, last int64) error {
	db := e.dir.DB
	span := pebble.KeyRange{Start: seekKey(prefix, ledger, first), End: seekKey(prefix, ledger, last+1)}
	keys, err := db.NewIter(&pebble.IterOptions{LowerBound: span.Start, UpperBound: span.End})
	if err != nil {
		return err
	}
	// Keep one that begins before the range.
	if keys.First() && boundsOf(keys.Key()).first < first {
		span.Start = seekKey(prefix, ledger, boundsOf(keys.Key()).last+1)
	}
	if err := keys.Close(); pebbledir.IsEnvironmental(err) {
		return err
	}
	if bytes.Equal(span.Start, span.End) {
		return nil
	}

	// The excision would flush too, and could then cut the new file. The wait is bounded because every fence waits too.
	flushed, err := db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-flushed:
	case <-time.After(flushTimeout):
		return fmt.Errorf("the store has not flushed within %v: %w", flushTimeout, syscall.ETIMEDOUT)
	}
	levels, err := db.SSTables(pebble.WithKeyRangeFilter(span.Start, span.End))
	if err != nil {
		return err
	}
	reachesOut := func(file pebble.SSTableInfo) bool {
		return bytes.Compare(file.Smallest.UserKey, span.Start) < 0 || bytes.Compare(file.Largest.UserKey, span.End) >= 0
	}
	if !slices.ContainsFunc(slices.Concat(levels...), reachesOut) {
		return db.Excise(context.Background(), span)
	}
	e.batch.removeRange(span.Start, span.End)
	e.upkeep.deleted.add(span.Start, span.End)
	return e.writeSynced()
}
