package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/engine/tables"
)

const (
	// keptWaste is how many dead bytes an open table may have however few are live, and so may the pending records.
	keptWaste = 1 << 20
	// spareBytes is the free space that a rewrite must leave.
	spareBytes = 8 << 20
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

// reclaimSparse frees the tables with few live bytes, open ones included, and the pending records of deleted entries.
func (e *Engine) reclaimSparse(ctx context.Context) error {
	if e.pending.deadBytes() > keptWaste {
		if err := e.indexPending(); err != nil {
			return err
		}
	}
	eighths := e.sparseEighths()
	err := e.eachIdleTable(func(table *openTable) {
		size := table.writer.Size()
		if row, err := loadTableRow(e.dir.DB, table.id); err == nil && 8*row.live < eighths*size && size-row.live > keptWaste {
			table.abandon()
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
		key, row, err := e.nextToFree(endRank())
		if err != nil || key == nil {
			return cmp.Or(err, failure)
		}
		table := tableOfWasteKey(key)
		isFreed, err := e.freeTable(ctx, table, key)
		failure = cmp.Or(failure, err)
		// The try is recorded with the live bytes from before it. So a table is tried again for as long as that gains anything.
		if !isFreed || err != nil {
			failed[table] = failedTry{time.Now(), row.live}
		}
	}
	return ctx.Err()
}

// nextToFree returns the waste key of the table of the lowest rank below endRank that is worth a try now, or nil. A table
// whose row cannot be read is not, and each commit that frees some of it logs why.
func (e *Engine) nextToFree(endRank byte) (key []byte, row tableRow, err error) {
	keys, err := e.dir.DB.NewIter(&pebble.IterOptions{LowerBound: wasteKey(0, 0), UpperBound: wasteKey(endRank, 0)})
	if err != nil {
		return nil, row, err
	}
	for ok := keys.First(); ok && key == nil; ok = keys.Next() {
		table := tableOfWasteKey(keys.Key())
		if _, isWritten := e.upkeep.writing.Load(table); isWritten {
			continue
		}
		row, err = loadTableRow(e.dir.DB, table)
		try, hasFailed := e.upkeep.failed[table]
		if err == nil && (!hasFailed || try.live != row.live) && e.hasRoomFor(row.live) {
			key = slices.Clone(keys.Key())
		}
	}
	return key, row, keys.Close()
}

func (e *Engine) hasRoomFor(copies int64) bool {
	usage, err := e.DiskUsage()
	return copies <= 0 || err != nil || usage.AvailBytes >= uint64(copies)+spareBytes
}

// freeTable copies a table's live runs into another table, and drops it. The table must have no writer, so no further
// run is placed in it. listedAs is the waste key by which it was found.
func (e *Engine) freeTable(ctx context.Context, table tables.ID, listedAs []byte) (isFreed bool, _ error) {
	if err := e.catchUp(); err != nil {
		return false, err
	}
	if e.pending.bytesIn(table) > 0 {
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
		delete(e.batch.live, table)
		e.batch.remove(tableKey(table))
		e.batch.remove(listedAs)
		e.batch.remove(wasteKey(row.rank(), table))
		e.noteDropped(row, copied)
		return e.write(pebble.NoSync)
	})
}
