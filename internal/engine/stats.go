package engine

import "sync/atomic"

// Stats counts what the upkeep has done since Open.
type Stats struct {
	// Tables is how many ingested tables the store has now.
	Tables int64
	// Dropped counts the tables that were freed, and Unfinished those of them that were never ingested.
	Dropped, Unfinished uint64
	// RewrittenBytes counts the live bytes that were copied out of them.
	RewrittenBytes uint64
}

type counters struct{ drops, unfinished, rewrittenBytes atomic.Uint64 }

func (c *counters) dropped(row tableRow, copied int64) {
	c.drops.Add(1)
	c.rewrittenBytes.Add(uint64(copied))
	if row.rank() == rankUnfinished {
		c.unfinished.Add(1)
	}
}

// Stats returns the store's figures.
func (e *Engine) Stats() Stats {
	c := &e.counters
	return Stats{Tables: e.tables.Ingested(), Dropped: c.drops.Load(), Unfinished: c.unfinished.Load(), RewrittenBytes: c.rewrittenBytes.Load()}
}
