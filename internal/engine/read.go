package engine

import (
	"cmp"
	"math"

	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/priority"
)

// Query selects a ledger's entries by id, and optionally by byte offset too. An entry must match both ranges.
type Query struct {
	Ledger uint64
	// Identity is the identity in the ledger's record. See State.Identity.
	Identity uint64
	// First and Last are entry ids, both inclusive.
	First, Last int64
	// Start and End are offsets in the ledger's payload bytes. Unless End is zero, only entries that overlap
	// [Start, End) match.
	Start, End int64
	// MaxBytes is a soft limit: the result ends with the entry that reaches it.
	MaxBytes int
	// Buffer, if set, allocates Result.Entries. It returns an empty slice with room for about size bytes.
	Buffer func(size int) []byte
}

// Result is what the store has of the entries that a Query selects.
type Result struct {
	// Entries holds the encoded entries back to back, in ascending order. Their ids need not be consecutive.
	Entries []byte
	// Next is the id at which the search stopped. Any entry from Query.First to before Next that is not in
	// Entries is not in the store. Next is zero for a search by bytes, which proves no entry absent.
	Next int64
}

// Read returns the entries that q selects. If it meets damage, it returns the entries before the damage, or an
// error if there are none. So damage is never reported as absence.
//
// Read can see an add that is still syncing. That is harmless: an entry's bytes never change, and no caller
// takes a successful read as proof that the entry is durable.
func (e *Engine) Read(q Query) (Result, error) {
	expectedLast := q.Last
	if state, cached := e.cachedState(q.Ledger); cached {
		expectedLast = min(q.Last, state.LastEntry)
	}
	var result Result
	damage := e.walkRuns(q.Ledger, func(runs *cursor) (err error) {
		result, err = scan(runs, q, expectedLast)
		return err
	})

	// The state is read after the scan. Otherwise a deletion during the scan would make entries look absent.
	state, err := e.stateToRead(q.Ledger, q.Identity)
	if err == nil {
		err = state.CheckRead(q.Identity)
	}
	if err != nil {
		return Result{}, err
	}

	if damage != nil {
		e.log.Error("cannot read entries", "ledger", q.Ledger, "error", damage)
		if len(result.Entries) == 0 {
			return Result{}, damage
		}
	}
	if q.End != 0 {
		result.Next = 0
	}
	return result, nil
}

// readAttempts bounds how often a read starts again because a table was dropped under it.
const readAttempts = 4

// walkRuns calls walk with a cursor. If that fails while a table is dropped, the runs may only have moved, and it calls
// walk again.
func (e *Engine) walkRuns(ledger uint64, walk func(*cursor) error) (err error) {
	for range readAttempts {
		drops := e.tables.Drops()
		runs := e.newCursor(ledger)
		err = walk(runs)
		if err = cmp.Or(err, runs.close()); err == nil || e.tables.Drops() == drops {
			break
		}
	}
	return err
}

// scan collects the entries that match q. On an error, the result has the entries before the damage.
// expectedLast is the entry at which the result will probably end at the latest, and only sizes its buffer.
func scan(runs *cursor, q Query, expectedLast int64) (Result, error) {
	c := collector{query: q, expectedLast: expectedLast, result: Result{Next: q.First}}
	var steps priority.Steps
	runs.wants = func(next, previous *run, bytes int) bool {
		// Of the first run, little may be wanted.
		wanted := len(c.result.Entries) + bytes - int(runs.ahead[0].place.Size)
		return next.first <= q.Last && (q.End == 0 || previous.end < q.End) && wanted < q.MaxBytes && q.MaxBytes > 1
	}
	for ok := seek(runs, q); ok && runs.bounds().first <= q.Last; ok = runs.next() {
		before := len(c.result.Entries)
		entries, err := runs.entries()
		if c.add(entries); c.done {
			return c.result, nil
		} else if err != nil {
			return c.result, err
		}
		steps.Check(len(c.result.Entries) - before)
	}
	if runs.err != nil {
		return c.result, runs.err
	}
	return c.result.complete(q), nil
}

// collector builds the result of a query from runs, which it is given in order.
type collector struct {
	query        Query
	expectedLast int64
	result       Result
	// done is set once the result needs no further run.
	done bool
}

// add adds those of a run's entries that match. They lie side by side in memory, so one copy takes them all.
func (c *collector) add(entries []entry.Entry) {
	q := &c.query
	var matching []byte
	for i := 0; i < len(entries) && !c.done; i++ {
		found := &entries[i]
		if found.ID < c.result.Next || q.End != 0 && found.End <= q.Start {
			c.result.Entries = append(c.result.Entries, matching...)
			matching = nil
			continue
		}
		if found.ID > q.Last || q.End != 0 && found.Start() >= q.End {
			c.result = c.result.complete(*q)
			c.done = true
			break
		}
		if c.result.Entries == nil && q.Buffer != nil {
			c.result.Entries = q.Buffer(c.expectedSize(found))
		}
		if matching == nil {
			matching = found.Raw[:0]
		}
		matching = matching[:len(matching)+len(found.Raw)]
		c.result.Next = found.ID + 1
		c.done = len(c.result.Entries)+len(matching) >= q.MaxBytes || found.ID == q.Last || q.End != 0 && found.End >= q.End
	}
	c.result.Entries = append(c.result.Entries, matching...)
}

// expectedSize estimates the size of the result, by assuming that all its entries are as large as the first.
func (c *collector) expectedSize(first *entry.Entry) int {
	q, size := &c.query, int64(len(first.Raw))
	count := min(max(0, c.expectedLast-first.ID), int64(q.MaxBytes)/size) + 1
	if q.End != 0 {
		count = min(count, max(0, q.End-first.End)/int64(len(first.Payload)+1)+2)
	}
	return int(count * (size + 4))
}

// complete returns the result with Next just past q.Last, which says that the store has no more matching
// entries.
func (r *Result) complete(q Query) Result {
	return Result{Entries: r.Entries, Next: min(q.Last, math.MaxInt64-1) + 1}
}

// nearRuns is how many runs from Query.First on are looked at for a byte offset, before it is searched for.
const nearRuns = 4

// seek moves runs to the first run that can match q, and reports whether there is one. It finds a byte offset
// by binary search over the entry ids.
func seek(runs *cursor, q Query) bool {
	low := q.First
	if q.End == 0 {
		return runs.seek(low)
	}
	// A follower reads among the pending runs, and needs no index.
	if len(runs.pending) > 0 && runs.pending[0].end <= q.Start {
		low = max(low, runs.pending[0].last+1)
	}
	// A reader that continues an earlier read gives an entry just before the offset, which saves the search.
	if low > 0 {
		found := runs.seek(low)
		for range nearRuns {
			if !found || runs.bounds().end > q.Start {
				return found
			}
			found = runs.next()
		}
	}
	for high := runs.lastEntry(); low < high; {
		middle := low + (high-low)/2
		if !runs.seek(middle) {
			// Runs may have been freed since lastEntry.
			high = middle
		} else if bounds := runs.bounds(); bounds.end <= q.Start {
			low = bounds.last + 1
		} else {
			high = min(middle, bounds.first)
		}
	}
	return runs.err == nil && runs.seek(low)
}
