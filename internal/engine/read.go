package engine

import (
	"errors"
	"math"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/entry"
)

// Query selects the entries within both ranges.
type Query struct {
	Ledger uint64
	// Identity is that in the ledger's record. See State.
	Identity    uint64
	First, Last int64
	// Start and End select by payload bytes, unless End is zero.
	Start, End int64
	// MaxBytes is where the result stops growing.
	MaxBytes int
	// Buffer, if set, gives the result's memory: empty, with room for about so many bytes.
	Buffer func(size int) []byte
}

// Result is the entries held, in order.
type Result struct {
	Entries []byte
	// Next is where the search by id stopped: whatever it left out from First
	// up to here is not in the store. It is zero for a search by bytes.
	Next int64
}

// Read returns what precedes any damage, and fails if that is nothing.
//
// It can see an add that is still syncing. That is harmless: an entry's bytes
// never change, and a copy is never taken as proof that it is durable.
func (e *Engine) Read(q Query) (Result, error) {
	runs, err := e.dir.DB.NewIter(runRange(q.Ledger))
	if err != nil {
		return Result{}, err
	}
	result, err := scan(runs, q)
	damage := errors.Join(err, runs.Close())
	// Looked up after the scan, so that a deletion meanwhile is not taken for absence.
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

func scan(runs *pebble.Iterator, q Query) (Result, error) {
	result := Result{Next: q.First}
	var entries []entry.Entry
	for ok := seek(runs, q); ok; ok = runs.Next() {
		bounds := boundsOf(runs.Key())
		if bounds.first > q.Last {
			break
		}
		value, err := runs.ValueAndErr()
		if err != nil {
			return result, err
		}
		entries, err = decodeRun(entries, value, q.Ledger, bounds)
		for i := range entries {
			found := &entries[i]
			if found.ID < q.First || q.End != 0 && found.End <= q.Start {
				continue
			}
			if found.ID > q.Last || q.End != 0 && found.Start() >= q.End {
				return result.complete(q), nil
			}
			result.add(found, q)
			if len(result.Entries) >= q.MaxBytes || found.ID == q.Last || q.End != 0 && found.End >= q.End {
				return result, nil
			}
		}
		if err != nil {
			return result, err
		}
	}
	if err := runs.Error(); err != nil {
		return result, err
	}
	return result.complete(q), nil
}

// complete marks a result that has all there is.
func (r *Result) complete(q Query) Result {
	return Result{Entries: r.Entries, Next: min(q.Last, math.MaxInt64-1) + 1}
}

func (r *Result) add(found *entry.Entry, q Query) {
	if r.Entries == nil && q.Buffer != nil {
		// Sized as if the other entries were like this one.
		size := int64(len(found.Raw))
		count := min(q.Last-found.ID, int64(q.MaxBytes)/size) + 1
		if q.End != 0 {
			count = min(count, max(0, q.End-found.End)/int64(len(found.Payload)+1)+2)
		}
		r.Entries = q.Buffer(int(count * (size + 4)))
	}
	r.Entries, r.Next = append(r.Entries, found.Raw...), found.ID+1
}

// seek moves to the first run that can match. For a byte offset it bisects the
// entry ids, looking at keys only.
func seek(runs *pebble.Iterator, q Query) bool {
	low := q.First
	if q.End != 0 && runs.Last() {
		for high := boundsOf(runs.Key()).last; low < high; {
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
