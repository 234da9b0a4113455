package engine

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/engine/tables"
)

const (
	// keptWaste is how many dead bytes an open table may have, however few are live.
	keptWaste = 1 << 20
	// spareBytes is the free space that a rewrite must leave.
	spareBytes = 16 << 20
	// retryPause is how long a table that could not be freed is left alone, unless its live bytes change.
	retryPause = time.Minute
)

// failedTry is an attempt to free a table that has left it in place.
type failedTry struct {
	at   time.Time
	live int64
}

// sparseEighths returns how many eighths of a table must be live for it to be left alone: half, or all but one while less
// than a tenth of the disk is free.
func (e *Engine) sparseEighths() int64 {
	if usage, err := e.DiskUsage(); err == nil && usage.AvailBytes < usage.TotalBytes/10 {
		return rankDense - rankSparse
	}
	return 4
}

// reclaimSparse frees the tables with few live bytes, open ones included.
func (e *Engine) reclaimSparse(ctx context.Context) error {
	eighths := e.sparseEighths()
	err := e.eachIdleTable(func(table **tables.Writer) {
		size := (*table).Size()
		if row, err := loadTableRow(e.dir.DB, (*table).ID()); err == nil && 8*row.live < eighths*size && size-row.live > keptWaste {
			e.abandonTable(table)
		}
	})
	return errors.Join(err, e.recount(), e.reclaim(ctx, func() byte { return byte(rankSparse + e.sparseEighths()) }))
}

// reclaim frees the tables with a rank below endRank. It looks again for the emptiest after each, so that a long pass does
// not delay the space of new deletions. It goes on past a table that it cannot free, and returns the first such error.
func (e *Engine) reclaim(ctx context.Context, endRank func() byte) (failure error) {
	failed := e.upkeep.failed
	maps.DeleteFunc(failed, func(_ tables.ID, try failedTry) bool { return time.Since(try.at) > retryPause })
	for ctx.Err() == nil && !e.Failed() {
		table, row, err := e.nextToFree(endRank())
		if err != nil || table == 0 {
			return cmp.Or(err, failure)
		}
		isFreed, err := e.freeTable(ctx, table)
		failure = cmp.Or(failure, err)
		// The try is recorded with the live bytes from before it. So a table is tried again for as long as that gains anything.
		if !isFreed || err != nil {
			failed[table] = failedTry{time.Now(), row.live}
		}
	}
	return ctx.Err()
}

// nextToFree returns the table of the lowest rank below endRank that is worth a try now, or 0.
func (e *Engine) nextToFree(endRank byte) (table tables.ID, row tableRow, err error) {
	keys, err := e.dir.DB.NewIter(&pebble.IterOptions{LowerBound: wasteKey(0, 0), UpperBound: wasteKey(endRank, 0)})
	if err != nil {
		return 0, row, err
	}
	for ok := keys.First(); ok; ok = keys.Next() {
		table = tables.ID(binary.BigEndian.Uint64(keys.Key()[2:]))
		if _, isWritten := e.upkeep.writing.Load(table); isWritten {
			continue
		}
		row, err = loadTableRow(e.dir.DB, table)
		try, hasFailed := e.upkeep.failed[table]
		if err == nil && (!hasFailed || try.live != row.live) && e.hasRoomFor(row.live) {
			return table, row, keys.Close()
		}
	}
	return 0, row, keys.Close()
}

func (e *Engine) hasRoomFor(copies int64) bool {
	usage, err := e.DiskUsage()
	return copies <= 0 || err != nil || usage.AvailBytes >= uint64(copies)+spareBytes
}

// recount finds the tables whose live bytes are too high because a ledger's unreadable index rows were removed. It
// cannot know by how much, so it has them rewritten.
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
	for ok := uses.First(); ok && err == nil; ok = uses.Next() {
		table := tables.ID(ledgerOfKey(uses.Key()))
		if ledger, last := decodeUseKey(uses.Key()); ledgers[ledger] {
			if row, _ := e.loadRow(table, ledger, last); row == nil {
				err = e.onSequencer(func() error {
					return cmp.Or(e.updateTable(table, func(row *tableRow) { row.live = 0 }), e.write(pebble.NoSync))
				})
			}
		}
	}
	return cmp.Or(uses.Close(), err)
}

// freeTable copies a table's live runs into another table, and drops it. The table must have no writer, so no further
// run is placed in it.
func (e *Engine) freeTable(ctx context.Context, table tables.ID) (isFreed bool, _ error) {
	if err := e.catchUp(); err != nil {
		return false, err
	}
	if e.pending.uses(table) {
		if err := e.indexPending(); err != nil {
			return false, err
		}
	}
	copied, err := e.rewrite(ctx, table)
	if err != nil {
		return false, err
	}

	// A commit may have moved runs of the table meanwhile, so only the sequencer can tell that none is left. Its sync
	// makes that durable before the file goes.
	var isUsed bool
	err = e.onSequencer(func() (err error) {
		if isUsed, err = hasKey(e.dir.DB, usesOf(table)); err != nil || isUsed {
			return err
		}
		return e.writeSynced()
	})
	if err != nil || isUsed {
		return false, err
	}
	if err := e.tables.Drop(table); err != nil {
		return false, err
	}
	return true, e.onSequencer(func() error {
		row, err := loadTableRow(e.dir.DB, table)
		if err != nil {
			return err
		}
		e.batch.remove(tableKey(table))
		e.batch.remove(wasteKey(row.rank(), table))
		e.noteDropped(row, copied)
		return e.write(pebble.NoSync)
	})
}

// uses reports whether a pending run is placed in a table.
func (p *pendingRuns) uses(table tables.ID) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, l := range p.ledgers {
		if slices.ContainsFunc(l.runs, func(r run) bool { return r.place.Table == table }) {
			return true
		}
	}
	return false
}
