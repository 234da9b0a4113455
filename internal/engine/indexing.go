package engine

import (
	"cmp"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// indexedLedgers is how many ledgers are indexed at once. Commits go on between these steps.
const indexedLedgers = 128

// indexedLedger is a ledger whose pending runs are being indexed.
type indexedLedger struct {
	ledger  uint64
	pending *pendingLedger
	// before has the runs that were pending when indexing began, and after what takes their place.
	before, after []run
}

// indexPending copies the held runs into a table, ledger by ledger. It then gives all pending runs their index rows, and
// removes the pending records. Runs that arrive meanwhile stay pending.
func (e *Engine) indexPending() error {
	var ledgers []indexedLedger
	var endRecord uint64
	var recordBytes int64
	err := e.onSequencer(func() error {
		for ledger, l := range e.pending.ledgers {
			ledgers = append(ledgers, indexedLedger{ledger: ledger, pending: l, before: l.runs, after: l.runs})
		}
		endRecord, recordBytes = e.pending.nextRecord, e.pending.recordBytes.Load()
		return nil
	})
	if err != nil || recordBytes == 0 {
		return err
	}
	slices.SortFunc(ledgers, func(a, b indexedLedger) int { return cmp.Compare(a.ledger, b.ledger) })

	defer e.upkeep.table.endGroup()
	if err := placeHeldRuns(&e.upkeep.table, ledgers); err != nil {
		e.log.Warn("cannot write to a table; the entries become keyed runs", "error", err)
	}
	for step := range slices.Chunk(ledgers, indexedLedgers) {
		if err := e.onSequencer(func() error { return e.index(step) }); err != nil {
			return err
		}
	}
	return e.onSequencer(func() error {
		e.batch.removeRange(pendingKey(0), pendingKey(endRecord))
		e.pending.recordBytes.Add(-recordBytes)
		return e.write(pebble.NoSync)
	})
}

// placeHeldRuns replaces the held runs in each ledger's after with placed ones. If it fails, it replaces none.
func placeHeldRuns(table *openTable, ledgers []indexedLedger) error {
	copies := copier{table: table}
	for _, l := range ledgers {
		copies.runs = make([]run, 0, countPlaced(l.before))
		for _, r := range l.before {
			if r.isPlaced() {
				copies.keep(r)
			} else {
				copies.add(r.runBounds, r.held)
			}
		}
		copies.endList()
	}
	lists, err := copies.sync()
	for i, runs := range lists {
		ledgers[i].after = runs
	}
	return err
}

func countPlaced(runs []run) (count int) {
	for i := range runs {
		if runs[i].isPlaced() {
			count++
		}
	}
	return count
}

// index stores the runs of some ledgers for good. It runs on the sequencer, and needs no sync: until the write is
// durable, so are the pending records that it replaces.
func (e *Engine) index(ledgers []indexedLedger) error {
	// A commit may have settled a ledger's runs meanwhile, and may have freed them.
	ledgers = slices.DeleteFunc(ledgers, func(l indexedLedger) bool { return e.pending.ledgers[l.ledger] != l.pending })
	b := e.batch
	for _, l := range ledgers {
		b.addRuns(l.ledger, l.after)
		b.count(l.before, -1)
		b.count(l.after, 1)
		b.noteSettled(l.ledger, boundsOfRow(l.before).last)
		b.set(ledgerKey(statePrefix, l.ledger), l.pending.state.encode())
	}
	if err := e.write(pebble.NoSync); err != nil {
		return err
	}
	for _, l := range ledgers {
		e.states.Add(l.ledger, l.pending.state)
		e.pending.settle(l.ledger, boundsOfRow(l.before).last)
	}
	return nil
}
