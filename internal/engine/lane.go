package engine

import (
	"slices"

	"github.com/daybook-storage/daybook/internal/engine/tables"
)

// lane writes large groups to an open table, one group at a time. Such a bulk write runs in its own goroutine, and
// the sequencer then commits the group with the places of its runs. Meanwhile the next group grows.
type lane struct {
	// ledgers has the ledgers of the group and of the waiting operations. Every operation on one of them waits here.
	ledgers map[uint64]bool
	waiting []*Op
	// group has the changes that are being written, or is nil while the lane is idle. table is the open table, if there
	// is one. Both belong to the bulk write while that runs.
	group   []*change
	table   *tables.Writer
	failed  bool
	writing stopwatch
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
	var id tables.ID
	var err error
	if needsTable && l.table == nil {
		id, err = e.registerTable()
	}
	if !needsTable || err != nil {
		e.commit(group)
		clear(l.ledgers)
		return
	}

	l.group = group
	l.writing.begin()
	go func() {
		if l.table == nil {
			l.table, err = e.createTable(id)
		}
		if err == nil {
			err = writeGroup(l.table, group)
		}
		// This is no failure of the commit: the entries go through the write-ahead log.
		if l.failed = err != nil; l.failed {
			e.log.Warn("cannot write to a table", "error", err)
		}
		l.writing.end()
		e.written <- l
	}()
}

// writeGroup writes and syncs the changes' appended entries, and sets their runs. If it fails, it sets none.
func writeGroup(table *tables.Writer, group []*change) error {
	var runs []run
	var s splitter
	ends := make([]int, len(group))
	for i, c := range group {
		for bounds, pieces := range s.split(c.added) {
			runs = append(runs, run{runBounds: bounds, place: table.Add(pieces...)})
		}
		ends[i] = len(runs)
	}
	if err := table.Sync(); err != nil {
		return err
	}

	for i := range runs {
		table.Locate(&runs[i].place)
	}
	start := 0
	for i, c := range group {
		c.runs = runs[start:ends[i]:ends[i]]
		start = ends[i]
	}
	return nil
}

// endBulkWrite commits a lane's group, and appends to ops the operations that have waited for it.
func (e *Engine) endBulkWrite(l *lane, ops []*Op) []*Op {
	e.commit(l.group)
	switch {
	case l.table == nil:
	case l.failed:
		e.abandonTable(&l.table)
	case l.table.Size() >= e.tableBytes:
		e.retireTable(&l.table)
	}

	l.group = nil
	clear(l.ledgers)
	ops = append(ops, l.waiting...)
	clear(l.waiting)
	l.waiting = l.waiting[:0]
	return ops
}
