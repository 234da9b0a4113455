package engine

import "github.com/daybook-storage/daybook/internal/priority"

// copier copies lists of runs into the upkeep's open table, and joins small runs whose entries are consecutive. It does not
// join others, because a keyed run may lie between them. Its user calls the table's endGroup once the copies are committed.
type copier struct {
	table *openTable
	// lists has the lists that have ended, and runs the one that is being made.
	lists [][]run
	runs  []run
	// joined has the bytes of the run that comes after runs, while that can still grow.
	joined []byte
	bounds runBounds
	steps  priority.Steps
}

// add copies the bytes of a run.
func (c *copier) add(bounds runBounds, value []byte) {
	if len(c.joined) > 0 && c.bounds.last+1 == bounds.first && len(c.joined)+len(value) <= runBytes+runBytes/4 {
		c.bounds.last, c.bounds.end = bounds.last, bounds.end
	} else {
		c.endRun()
		c.bounds = bounds
	}
	c.joined = append(c.joined, value...)
}

// keep passes on a run as it is. The run is not in the open table.
func (c *copier) keep(r run) {
	c.endRun()
	c.runs = append(c.runs, r)
}

// endRun writes the run that is being joined, so that the next add starts another.
func (c *copier) endRun() {
	if len(c.joined) == 0 {
		return
	}
	if c.table.isAbsent() && c.table.err == nil {
		c.table.err = c.table.e.onSequencer(c.table.register)
	}
	c.runs = append(c.runs, run{runBounds: c.bounds, place: c.table.add(c.joined)})
	c.steps.Check(len(c.joined))
	c.joined = c.joined[:0]
}

// endList ends a list, which may be empty.
func (c *copier) endList() {
	c.endRun()
	c.lists = append(c.lists, c.runs)
	c.runs = nil
}

// sync makes the copies durable, and returns the lists.
func (c *copier) sync() ([][]run, error) {
	if err := c.table.sync(); err != nil {
		return nil, err
	}
	return c.lists, nil
}
