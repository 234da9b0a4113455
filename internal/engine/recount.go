package engine

import (
	"cmp"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/engine/tables"
)

// recount corrects the live bytes of the tables into which a ledger's unreadable index rows pointed. When those rows were
// removed, it was not known how much they held. It finds the tables by the rows' use keys, which are left over.
func (e *Engine) recount() error {
	ledgers := map[uint64]bool{}
	// A commit notes a ledger before it removes the rows, so the notes are taken between commits.
	err := e.onSequencer(func() error {
		for ledger := range e.upkeep.miscounted.Range {
			ledgers[ledger.(uint64)] = true
		}
		e.upkeep.miscounted.Clear()
		return nil
	})
	if err != nil || len(ledgers) == 0 {
		return err
	}

	uses, err := e.dir.DB.NewIter(prefixRange(usePrefix))
	if err != nil {
		return err
	}
	var done tables.ID
	for ok := uses.First(); ok; ok = uses.Next() {
		table := tables.ID(ledgerOfKey(uses.Key()))
		if ledger, _ := decodeUseKey(uses.Key()); ledgers[ledger] && table != done {
			done = table
			err = cmp.Or(err, e.onSequencer(func() error { return e.recountTable(table) }))
		}
	}
	return cmp.Or(uses.Close(), err)
}

// recountTable adds up the runs that are placed in a table. It runs on the sequencer.
func (e *Engine) recountTable(table tables.ID) error {
	uses, err := e.dir.DB.NewIter(usesOf(table))
	if err != nil {
		return err
	}
	live := e.pending.bytesIn(table)
	for ok := uses.First(); ok && err == nil; ok = uses.Next() {
		var row []run
		ledger, last := decodeUseKey(uses.Key())
		row, err = e.loadRow(table, ledger, last)
		live += placedBytes(row)
	}
	if err := cmp.Or(uses.Close(), err); err != nil {
		return err
	}
	return cmp.Or(e.updateTable(table, func(row *tableRow) { row.live = live }), e.write(pebble.NoSync))
}
