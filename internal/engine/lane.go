package engine

import (
	"slices"

	"github.com/daybook-storage/daybook/internal/engine/directio"
)

// lane writes large groups to an open table, one group at a time. Such a bulk write runs in its own goroutine, and
// the sequencer then commits the group with the places of its runs. Meanwhile the next group grows.
type lane struct {
	// ledgers has the ledgers of the group and of the waiting operations. Every operation on one of them waits here.
	ledgers map[uint64]bool
	waiting []*Op
	// group has the changes that are being written, or is nil while the lane is idle. It and table belong to the
	// bulk write while that runs.
	group   []*change
	table   openTable
	writing stopwatch
	// hugePages is used by those who submit adds. Each lane has its own, so that the segments' load does not make a log's adds move pages.
	hugePages directio.HugePages
}

// startBulkWrite makes a group of the waiting operations, unless the lane is busy or there are none.
func (e *Engine) startBulkWrite(l *lane) {
	if l.group != nil || len(l.waiting) == 0 {
		return
	}
	group := e.applyAll(l.waiting)
	clear(l.waiting)
	l.waiting = l.waiting[:0]

	// The adds may all have been refused, or be duplicates.
	needsTable := slices.ContainsFunc(group, func(c *change) bool { return len(c.added) > 0 })
	if !needsTable || l.table.isAbsent() && l.table.register() != nil {
		e.commit(group)
		clear(l.ledgers)
		return
	}

	l.group = group
	l.writing.begin()
	go func() {
		if err := l.writeGroup(l != &e.lanes[logsLane]); err != nil {
			// This is no failure of the commit: the entries go through the write-ahead log.
			e.log.Warn("cannot write to a table", "error", err)
		}
		l.writing.end()
		e.written <- l
	}()
}

// endBulkWrite commits a lane's group, and appends to ops the operations that have waited for it.
func (e *Engine) endBulkWrite(l *lane, ops []*Op) []*Op {
	e.commit(l.group)
	l.table.endGroup()
	l.group = nil
	clear(l.ledgers)
	ops = append(ops, l.waiting...)
	clear(l.waiting)
	l.waiting = l.waiting[:0]
	return ops
}
