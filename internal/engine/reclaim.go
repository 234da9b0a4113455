package engine

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/engine/tables"
)

// keptWaste is how many dead bytes an open table may have, however few are live.
const keptWaste = 1 << 20

// reclaimSparse rewrites the tables of which less than half is live, open ones included, and those that a crash has left
// unfinished. While less than a tenth of the disk is free, an eighth of dead bytes is reason enough.
func (e *Engine) reclaimSparse(ctx context.Context) error {
	// The limit is in eighths of a table.
	limit := int64(rankHalfLive - rankSparse)
	if usage, err := e.DiskUsage(); err == nil && usage.AvailBytes < usage.TotalBytes/10 {
		limit = rankDense - rankSparse
	}
	err := e.eachIdleTable(func(table **tables.Writer) {
		size := (*table).Size()
		if row, err := loadTableRow(e.dir.DB, (*table).ID()); err == nil && 8*row.live < limit*size && size-row.live > keptWaste {
			e.abandonTable(table)
		}
	})
	return errors.Join(err, e.reclaim(ctx, byte(rankSparse+limit)))
}

// reclaim frees the tables with a rank below endRank, starting with the emptiest. It goes on past a table that it cannot
// free, and returns the first such error.
func (e *Engine) reclaim(ctx context.Context, endRank byte) (failure error) {
	bounds := &pebble.IterOptions{LowerBound: wasteKey(0, 0), UpperBound: wasteKey(endRank, 0)}
	for ctx.Err() == nil {
		// Each table gets a new iterator, because an open one keeps Pebble from freeing its own files.
		keys, err := e.dir.DB.NewIter(bounds)
		if err != nil {
			return err
		}
		if !keys.First() {
			return cmp.Or(keys.Close(), failure)
		}
		key := slices.Clone(keys.Key())
		if err := keys.Close(); err != nil {
			return err
		}

		bounds.LowerBound = append(key, 0)
		table := tables.ID(binary.BigEndian.Uint64(key[2:]))
		if _, isWritten := e.upkeep.writing.Load(table); !isWritten {
			failure = cmp.Or(failure, e.freeTable(ctx, table))
		}
	}
	return ctx.Err()
}

// freeTable copies a table's live runs into another table, and drops it. The table must have no writer, so no further
// run is placed in it.
func (e *Engine) freeTable(ctx context.Context, table tables.ID) error {
	if err := e.catchUp(); err != nil {
		return err
	}
	if e.pending.uses(table) {
		if err := e.indexPending(); err != nil {
			return err
		}
	}
	copied, err := e.rewrite(ctx, table)
	if err != nil {
		return err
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
		return err
	}
	if err := e.tables.Drop(table); err != nil {
		return err
	}
	return e.onSequencer(func() error {
		row, err := loadTableRow(e.dir.DB, table)
		if err != nil {
			return err
		}
		e.batch.remove(tableKey(table))
		e.batch.remove(wasteKey(row.rank(), table))
		e.counters.dropped(row, copied)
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
