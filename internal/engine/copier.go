package engine

import "github.com/daybook-storage/daybook/internal/engine/tables"

// copier copies runs into the upkeep's open table, and joins small runs whose entries are consecutive. It does not join
// others, because a keyed run may lie between them.
type copier struct {
	e *Engine
	// runs has the result, for all ledgers in the order of the calls.
	runs []run
	// joined has the bytes of the last of runs, while that can still grow.
	joined []byte
	// copies has the indexes in runs of those that are in the open table.
	copies []int
	err    error
}

// add copies the bytes of a run.
func (c *copier) add(bounds runBounds, value []byte) {
	if n := len(c.runs); len(c.joined) > 0 && c.runs[n-1].last+1 == bounds.first && len(c.joined)+len(value) <= runBytes+runBytes/4 {
		c.runs[n-1].last, c.runs[n-1].end = bounds.last, bounds.end
	} else {
		c.endRun()
		c.runs = append(c.runs, run{runBounds: bounds})
	}
	c.joined = append(c.joined, value...)
}

// keep passes on a run as it is.
func (c *copier) keep(r run) {
	c.endRun()
	c.runs = append(c.runs, r)
}

// endRun writes the run that is being joined, so that the next add starts another. It returns the length of runs.
func (c *copier) endRun() int {
	u := &c.e.upkeep
	if len(c.joined) > 0 && u.table == nil && c.err == nil {
		var id tables.ID
		c.err = c.e.onSequencer(func() (err error) {
			id, err = c.e.registerTable()
			return err
		})
		if c.err == nil {
			u.table, c.err = c.e.createTable(id)
		}
	}
	if len(c.joined) > 0 && c.err == nil {
		c.runs[len(c.runs)-1].place = u.table.Add(c.joined)
		c.copies = append(c.copies, len(c.runs)-1)
	}
	c.joined = c.joined[:0]
	return len(c.runs)
}

// sync makes the copies durable, and completes their places. After an error runs must not be used.
func (c *copier) sync() error {
	if c.endRun(); len(c.copies) == 0 {
		return c.err
	}
	table := &c.e.upkeep.table
	if err := (*table).Sync(); err != nil {
		c.e.abandonTable(table)
		return err
	}
	for _, i := range c.copies {
		(*table).Locate(&c.runs[i].place)
	}
	return nil
}

// retireIfFull is called once the copies are committed.
func (c *copier) retireIfFull() {
	if table := &c.e.upkeep.table; *table != nil && (*table).Size() >= c.e.tableBytes {
		c.e.retireTable(table)
	}
}
