package engine

import (
	"errors"
	"math"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/entry"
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
	if entries := e.readRecent(q); len(entries) > 0 {
		return Result{Entries: entries}, nil
	}

	runs, err := e.dir.DB.NewIter(runRange(q.Ledger))
	if err != nil {
		return Result{}, err
	}
	expectedLast := q.Last
	if state, cached := e.states.Get(q.Ledger); cached {
		expectedLast = min(q.Last, state.LastEntry)
	}
	result, err := scan(runs, q, expectedLast)
	damage := errors.Join(err, runs.Close())

	// The state is read after the scan. Otherwise a deletion during the scan would make entries look absent.
	state, err := stateToRead(e.dir.DB, q.Ledger, q.Identity)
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

// scan collects the entries that match q. On an error, the result has the entries before the damage.
// expectedLast is the entry at which the result will probably end at the latest, and only sizes its buffer.
func scan(runs *pebble.Iterator, q Query, expectedLast int64) (Result, error) {
	c := collector{query: q, expectedLast: expectedLast, result: Result{Next: q.First}}
	for ok := seek(runs, q); ok; ok = runs.Next() {
		bounds := boundsOf(runs.Key())
		if bounds.first > q.Last {
			break
		}
		value, err := runs.ValueAndErr()
		if err == nil {
			err = c.addRun(value, bounds)
		}
		if err != nil || c.done {
			return c.result, err
		}
	}
	if err := runs.Error(); err != nil {
		return c.result, err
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
	// entries is reused for each run.
	entries []entry.Entry
}

// addRun verifies a run, and adds its entries that match. On an error, it has added those before the damage.
func (c *collector) addRun(value []byte, bounds runBounds) (err error) {
	q := c.query
	c.entries, err = decodeRun(c.entries, value, q.Ledger, bounds)
	for i := range c.entries {
		found := &c.entries[i]
		if found.ID < q.First || q.End != 0 && found.End <= q.Start {
			continue
		}
		if found.ID > q.Last || q.End != 0 && found.Start() >= q.End {
			c.result = c.result.complete(q)
			c.done = true
			return nil
		}
		c.result.add(found, q, c.expectedLast)
		if len(c.result.Entries) >= q.MaxBytes || found.ID == q.Last || q.End != 0 && found.End >= q.End {
			c.done = true
			return nil
		}
	}
	return err
}

// complete returns the result with Next just past q.Last, which says that the store has no more matching
// entries.
func (r *Result) complete(q Query) Result {
	return Result{Entries: r.Entries, Next: min(q.Last, math.MaxInt64-1) + 1}
}

func (r *Result) add(found *entry.Entry, q Query, expectedLast int64) {
	if r.Entries == nil && q.Buffer != nil {
		// Estimate the buffer's size by assuming that all entries are as large as this first one.
		size := int64(len(found.Raw))
		count := min(max(0, expectedLast-found.ID), int64(q.MaxBytes)/size) + 1
		if q.End != 0 {
			count = min(count, max(0, q.End-found.End)/int64(len(found.Payload)+1)+2)
		}
		r.Entries = q.Buffer(int(count * (size + 4)))
	}
	r.Entries = append(r.Entries, found.Raw...)
	r.Next = found.ID + 1
}

// nearRuns is how many runs from Query.First on are looked at for a byte offset, before it is searched for.
const nearRuns = 4

// seek moves runs to the first run that can match q, and reports whether there is one. It finds a byte offset
// by binary search over the entry ids.
func seek(runs *pebble.Iterator, q Query) bool {
	low := q.First
	// A reader that continues an earlier read gives an entry just before the offset, which saves the search.
	if q.End != 0 && low > 0 {
		found := runs.SeekGE(seekKey(q.Ledger, low))
		for range nearRuns {
			if !found || boundsOf(runs.Key()).end > q.Start {
				return found
			}
			found = runs.Next()
		}
	}
	if q.End != 0 && runs.Last() {
		high := boundsOf(runs.Key()).last
		for low < high {
			middle := low + (high-low)/2
			if !runs.SeekGE(seekKey(q.Ledger, middle)) {
				return false
			}
			if bounds := boundsOf(runs.Key()); bounds.end <= q.Start {
				low = bounds.last + 1
			} else {
				high = min(middle, bounds.first)
			}
		}
	}
	return runs.Error() == nil && runs.SeekGE(seekKey(q.Ledger, low))
}
