package engine

import "sync/atomic"

// Stats describes the store's tables.
type Stats struct {
	// Tables is how many ingested tables the store has.
	Tables int64
	// Dropped counts the tables that were freed since Open, and Unfinished those of them that were never ingested.
	Dropped, Unfinished uint64
	// RewrittenBytes counts the live bytes that were copied out of them.
	RewrittenBytes uint64
}

type counters struct{ drops, unfinished, rewrittenBytes atomic.Uint64 }

func (e *Engine) noteDropped(row tableRow, copied int64) {
	isUnfinished := row.rank() == rankUnfinished
	if isUnfinished {
		e.counters.unfinished.Add(1)
	}
	if copied > 0 {
		e.counters.rewrittenBytes.Add(uint64(copied))
		e.log.Info("rewrote a table", "unfinished", isUnfinished, "live_bytes", copied)
	}
	e.counters.drops.Add(1)
}

// Stats returns the store's figures.
func (e *Engine) Stats() Stats {
	c := &e.counters
	return Stats{Tables: e.tables.Ingested(), Dropped: c.drops.Load(), Unfinished: c.unfinished.Load(), RewrittenBytes: c.rewrittenBytes.Load()}
}

// StoredBytes is about how much disk space the store takes, apart from its open tables. It may wait for the disk.
func (e *Engine) StoredBytes() uint64 {
	return e.dir.DB.Metrics().DiskSpaceUsage() + uint64(e.tables.IngestedBytes())
}
