package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/engine/tables"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// One step of a rewrite ends at rewrittenBytes or rewrittenRows.
const (
	rewrittenBytes = 4 << 20
	rewrittenRows  = 1024
)

// movedRow is an index row whose runs are being copied.
type movedRow struct {
	ledger uint64
	// last is the row's last entry. before has its runs, and is nil if there is no such row in the table.
	last          int64
	before, after []run
}

// rewrite copies the indexed runs of a table into the upkeep's open table, and returns their size. Damaged runs stay
// where they are, until repair replaces them. While commits go on, it rests for as long as it works.
func (e *Engine) rewrite(ctx context.Context, table tables.ID) (copied int64, err error) {
	uses := usesOf(table)
	for {
		began, commits := time.Now(), e.synced.Load()
		rows, err := e.rowsToMove(table, uses)
		if err != nil || len(rows) == 0 {
			return copied, err
		}
		size, err := e.moveRows(table, rows)
		copied += size
		if err := cmp.Or(err, e.catchUp(), ctx.Err()); err != nil {
			return copied, err
		}
		if e.synced.Load() != commits {
			if err := background.Pause(ctx, min(time.Since(began), time.Second)); err != nil {
				return copied, err
			}
		}
	}
}

// rowsToMove returns the index rows for one step, from the use keys within uses. It moves that range's start past them.
func (e *Engine) rowsToMove(table tables.ID, uses *pebble.IterOptions) (rows []movedRow, err error) {
	keys, err := e.dir.DB.NewIter(uses)
	if err != nil {
		return nil, err
	}
	size := int64(0)
	for ok := keys.First(); ok && err == nil && size < rewrittenBytes && len(rows) < rewrittenRows; ok = keys.Next() {
		var row movedRow
		row.ledger, row.last = decodeUseKey(keys.Key())
		row.before, err = e.loadRow(table, row.ledger, row.last)
		rows = append(rows, row)
		size += placedBytes(row.before)
	}
	if n := len(rows); n > 0 {
		defer func() { uses.LowerBound = append(useKey(table, rows[n-1].ledger, rows[n-1].last), 0) }()
	}
	return rows, cmp.Or(keys.Close(), err)
}

// loadRow returns the runs of the index row that a use key names, or nil if there is none. A use key outlives its row if
// the row was removed because it was unreadable.
func (e *Engine) loadRow(table tables.ID, ledger uint64, last int64) (row []run, err error) {
	rows, err := e.dir.DB.NewIter(&pebble.IterOptions{LowerBound: seekKey(indexPrefix, ledger, last), UpperBound: seekKey(indexPrefix, ledger, last+1)})
	if err != nil {
		return nil, err
	}
	if rows.First() {
		row, err = decodeRowAt(nil, rows)
	}
	if len(row) > 0 && row[0].place.Table != table {
		row = nil
	}
	return row, cmp.Or(rows.Close(), err)
}

func placedBytes(runs []run) (size int64) {
	for i := range runs {
		size += int64(runs[i].place.Size)
	}
	return size
}

// moveRows copies the runs of index rows, and then points the rows to the copies. Commits go on during the copying, so a
// row is replaced only if it has not changed.
func (e *Engine) moveRows(table tables.ID, rows []movedRow) (copied int64, err error) {
	defer e.upkeep.table.endGroup()
	copies := copier{table: &e.upkeep.table}
	for _, row := range rows {
		err = cmp.Or(err, e.copyRow(&copies, row))
		copies.endList()
	}
	lists, syncErr := copies.sync()
	if err := cmp.Or(syncErr, err); err != nil {
		return 0, err
	}
	for i, runs := range lists {
		rows[i].after = runs
	}

	for step := range slices.Chunk(rows, indexedLedgers) {
		err := e.onSequencer(func() error {
			for _, row := range step {
				copied += e.replaceRow(table, row)
			}
			return e.write(pebble.NoSync)
		})
		if err != nil {
			return copied, err
		}
	}
	return copied, nil
}

// replaceRow adds a moved row to the sequencer's batch, unless the row has changed. It returns the bytes that have moved.
func (e *Engine) replaceRow(table tables.ID, row movedRow) int64 {
	now, err := e.loadRow(table, row.ledger, row.last)
	switch {
	case err != nil:
	case now == nil:
		e.batch.remove(useKey(table, row.ledger, row.last))
	case slices.EqualFunc(now, row.before, func(a, b run) bool { return a.runBounds == b.runBounds && a.place == b.place }):
		e.batch.editRow(row.ledger, rowEdit{bounds: boundsOfRow(now), table: table, freed: placedBytes(now), kept: row.after})
		e.batch.count(row.after, 1)
		return placedBytes(now)
	}
	return 0
}

// copyRow verifies and copies the runs of one index row, and reports those that are damaged.
func (e *Engine) copyRow(copies *copier, row movedRow) error {
	runs := &cursor{ledger: row.ledger, reader: e.tables.NewReader()}
	runs.wantUpTo(MaxEntry)
	var damage error
	defer func() { _ = runs.close() }() // it has listed nothing, so it has no error
	for i, r := range row.before {
		runs.ahead = row.before[i:]
		value, err := runs.loadVerified()
		switch {
		case err == nil:
			copies.add(r.runBounds, value)
		case pebbledir.IsEnvironmental(err):
			return err
		default:
			if damage == nil {
				damage = err
				e.log.Error("found damaged entries", "ledger", row.ledger, "error", err)
				e.onDamage(row.ledger, r.first)
			}
			copies.keep(r)
		}
	}
	return nil
}
