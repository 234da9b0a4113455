package engine

import (
	"bytes"
	"context"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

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
		if err := e.excise(indexPrefix, ledger, first, last); err != nil {
			return err
		}
	}
	if v.hasKeyed {
		return e.excise(runPrefix, ledger, first, last)
	}
	return nil
}

// excise removes a ledger's keyed runs, or index rows, within first to last, without reading them.
func (e *Engine) excise(prefix byte, ledger uint64, first, last int64) error {
	span := pebble.KeyRange{Start: seekKey(prefix, ledger, first), End: seekKey(prefix, ledger, last+1)}
	keys, err := e.dir.DB.NewIter(&pebble.IterOptions{LowerBound: span.Start, UpperBound: span.End})
	if err != nil {
		return err
	}
	// Keep one that begins before the range.
	if keys.First() && boundsOf(keys.Key()).first < first {
		span.Start = seekKey(prefix, ledger, boundsOf(keys.Key()).last+1)
	}
	_ = keys.Close() // damage is expected here
	if bytes.Equal(span.Start, span.End) {
		return nil
	}
	return e.dir.DB.Excise(context.Background(), span)
}
