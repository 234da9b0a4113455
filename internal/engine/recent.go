package engine

import (
	"bytes"
	"sort"
	"sync"

	"github.com/daybook-storage/daybook/internal/engine/directio"
	"github.com/daybook-storage/daybook/internal/entry"
)

const (
	// recentRuns bounds the runs whose places are kept, at 40 bytes each. That is over 3 GiB of entries. A table's
	// own memory counts as tableCost runs.
	recentRuns = 128 << 10
	tableCost  = 6
	// catchUpBytes is the size from which a read goes by those places. A smaller one is better served by Pebble's cache.
	catchUpBytes = 256 << 10
	// signatureBytes is how much of a run's start identifies it in a table. That has its first entry's checksum and id.
	signatureBytes = 16
)

// placedRun is where a run lies in its table's file.
type placedRun struct {
	runBounds
	offset, size int64
}

// recentTable is a table that this process has written and ingested.
type recentTable struct {
	ledger uint64
	// start is the ledger offset at which the first run begins.
	start int64
	runs  []placedRun
	// hasHoles is set if the entries are not consecutive. The missing ones may be added later, and a read of this
	// table alone would skip them.
	hasHoles bool
	// path is the file's name in the store, and size its length.
	path    string
	size    int64
	traffic directio.Traffic
}

func newRecentTable(ledger uint64, entries []entry.Entry) *recentTable {
	first, last := &entries[0], &entries[len(entries)-1]
	return &recentTable{ledger: ledger, start: first.Start(), hasHoles: last.ID-first.ID >= int64(len(entries))}
}

func (t *recentTable) end() int64 { return t.runs[len(t.runs)-1].end }

// cost is what the table counts against recentRuns.
func (t *recentTable) cost() int { return len(t.runs) + tableCost }

// runFinder watches a table being written, and notes where its runs come to lie. It looks for their bytes, and so
// knows nothing of Pebble's format. A run that it misses, and all after that one, are simply not noted.
type runFinder struct {
	table *recentTable
	// awaited has the runs that the table's writer has been given and has not written yet.
	awaited []awaitedRun
}

type awaitedRun struct {
	bounds    runBounds
	signature []byte
	size      int
}

// expect announces the next run. value must not change until the table is written.
func (f *runFinder) expect(bounds runBounds, value []byte) {
	f.awaited = append(f.awaited, awaitedRun{bounds, value[:min(len(value), signatureBytes)], len(value)})
}

// write takes the file's next bytes.
func (f *runFinder) write(p []byte) {
	for searched := 0; len(f.awaited) > 0; f.awaited = f.awaited[1:] {
		next := f.awaited[0]
		at := bytes.Index(p[searched:], next.signature)
		if at < 0 || searched+at+next.size > len(p) {
			break
		}
		f.table.runs = append(f.table.runs, placedRun{next.bounds, f.table.size + int64(searched+at), int64(next.size)})
		searched += at + next.size
	}
	f.table.size += int64(len(p))
}

// recentTables remembers where the runs of the latest ingested tables lie, so that a reader who is catching up gets
// them from the file in one transfer. Through Pebble each byte costs a further copy and checksum.
//
// It is only a hint. Entries never change and have their own checksums, so whatever is read this way is right even if
// Pebble has rewritten the table since. If the file is gone or anything else is amiss, Pebble is asked.
// It is safe for concurrent use.
type recentTables struct {
	mu sync.Mutex
	// byLedger has each ledger's tables in the order of their offsets, and byAge all tables with the oldest first.
	byLedger map[uint64][]*recentTable
	byAge    []*recentTable
	// cost is the sum of the tables' costs.
	cost int
}

func (r *recentTables) add(table *recentTable) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(table.runs) == 0 || table.path == "" || table.hasHoles {
		return
	}
	earlier := r.byLedger[table.ledger]
	// Offsets come again when repair has discarded a ledger's last runs.
	if len(earlier) > 0 && earlier[len(earlier)-1].end() > table.start {
		earlier = nil
	}
	r.byLedger[table.ledger] = append(earlier, table)
	r.byAge = append(r.byAge, table)
	r.cost += table.cost()
	for r.cost > recentRuns {
		r.dropOldest()
	}
}

// dropOldest forgets a table. The caller holds mu.
func (r *recentTables) dropOldest() {
	oldest := r.byAge[0]
	r.byAge[0] = nil
	r.byAge = r.byAge[1:]
	r.cost -= oldest.cost()
	if tables := r.byLedger[oldest.ledger]; len(tables) == 1 && tables[0] == oldest {
		delete(r.byLedger, oldest.ledger)
	} else if len(tables) > 1 && tables[0] == oldest {
		tables[0] = nil
		r.byLedger[oldest.ledger] = tables[1:]
	}
}

// find returns the table that has an offset of a ledger, or nil.
func (r *recentTables) find(ledger uint64, offset int64) *recentTable {
	r.mu.Lock()
	defer r.mu.Unlock()
	tables := r.byLedger[ledger]
	i := sort.Search(len(tables), func(i int) bool { return tables[i].end() > offset })
	if i == len(tables) || tables[i].start > offset {
		return nil
	}
	return tables[i]
}

// runsFor returns the runs from the one that has offset on: those before end, as far as they are needed for
// maxBytes, and fit into one transfer.
func (t *recentTable) runsFor(offset, end int64, maxBytes int) []placedRun {
	runs := t.runs[sort.Search(len(t.runs), func(i int) bool { return t.runs[i].end > offset }):]
	for i, run := range runs {
		span := run.offset + run.size - runs[0].offset
		if span > directio.MaxSpan {
			return runs[:i]
		}
		if run.end >= end || span-runs[0].size >= int64(maxBytes) {
			return runs[:i+1]
		}
	}
	return runs
}

// readRecent serves a large read by bytes from the recent tables, as far as they go. It returns no entries if they do
// not have the start, or if the ledger's state or any failure makes that doubtful. It proves no entry absent.
func (e *Engine) readRecent(q Query) []byte {
	if q.End-q.Start < catchUpBytes || e.recent.find(q.Ledger, q.Start) == nil {
		return nil
	}
	state, err := e.CommittedState(q.Ledger, q.Identity)
	if err != nil {
		return nil
	}

	c := collector{query: q, expectedLast: q.Last}
	for offset := q.Start; offset < q.End && !c.done; {
		table := e.recent.find(q.Ledger, offset)
		if table == nil {
			break
		}
		runs := table.runsFor(offset, q.End, q.MaxBytes-len(c.result.Entries))
		if len(runs) == 0 || runs[0].last < max(q.First, state.TrimmedBefore) || e.readRuns(table, runs, &c) != nil {
			break
		}
		offset = runs[len(runs)-1].end
	}
	return c.result.Entries
}

func (e *Engine) readRuns(table *recentTable, runs []placedRun, c *collector) error {
	start, last := runs[0].offset, runs[len(runs)-1]
	return directio.ReadSpan(e.files, table.path, table.size, &table.traffic, start, last.offset+last.size, func(span []byte) error {
		for _, run := range runs {
			if err := c.addRun(span[run.offset-start:][:run.size], run.runBounds); err != nil || c.done {
				return err
			}
		}
		return nil
	})
}
