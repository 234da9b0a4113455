package engine

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"sort"

	"github.com/daybook-storage/daybook/internal/engine/tables"
	"github.com/daybook-storage/daybook/internal/entry"
)

// runBytes is the size at which a run takes no more entries. A read loads whole runs, so this trades the cost
// of a small read against the size of the index.
const runBytes = 32 << 10

// run is a run in one of three forms. A placed run is in a table. A held run is in memory, and durable in a pending
// record until it is placed. A keyed run is a value of the main store, and has neither place nor held here.
type run struct {
	runBounds
	place tables.Place
	// held has the encoded entries of a held run. They never change.
	held []byte
}

func (r *run) isPlaced() bool { return r.place.Size > 0 }

// runsFrom returns the runs from the first that ends at or after entry.
func runsFrom(runs []run, entry int64) []run {
	return runs[sort.Search(len(runs), func(i int) bool { return runs[i].last >= entry }):]
}

func byID(a, b entry.Entry) int { return cmp.Compare(a.ID, b.ID) }

// sortUnique sorts entries by id, in place. Of several entries with one id it keeps the first.
func sortUnique(entries []entry.Entry) []entry.Entry {
	slices.SortStableFunc(entries, byID)
	return slices.CompactFunc(entries, func(a, b entry.Entry) bool { return a.ID == b.ID })
}

// decodeRun decodes a stored run, reusing the memory of entries. It verifies each entry's checksum, and that
// the run matches its bounds. On an error it returns the entries before the damage.
func decodeRun(entries []entry.Entry, value []byte, ledger uint64, bounds runBounds) ([]entry.Entry, error) {
	entries, err := entry.DecodeAll(entries[:0], value, ledger)
	if len(entries) > 0 && entries[0].ID != bounds.first || err == nil && (len(entries) == 0 || boundsOfRun(entries) != bounds) {
		return nil, fmt.Errorf("%w: entries %d to %d are not what is stored for them", ErrCorrupt, bounds.first, bounds.last)
	}
	if err != nil {
		return entries, fmt.Errorf("%w: entries %d to %d: %w", ErrCorrupt, bounds.first, bounds.last, err)
	}
	return entries, nil
}

func boundsOfRun(run []entry.Entry) runBounds {
	last := &run[len(run)-1]
	return runBounds{first: run[0].ID, last: last.ID, end: last.End}
}

// splitter splits entries into runs. It keeps its memory from one call to the next.
type splitter struct{ pieces [][]byte }

// split splits lists of entries, which ascend throughout, into runs of about runBytes. It yields each run's encoding
// in pieces. Entries that are adjacent in memory form one piece, so a run usually needs no copy.
func (s *splitter) split(lists [][]entry.Entry) iter.Seq2[runBounds, [][]byte] {
	return func(yield func(runBounds, [][]byte) bool) {
		var bounds runBounds
		size := 0
		emit := func() bool {
			more := yield(bounds, s.pieces)
			clear(s.pieces)
			s.pieces, size = s.pieces[:0], 0
			return more
		}
		for _, entries := range lists {
			for i := range entries {
				next := &entries[i]
				if size == 0 {
					bounds.first = next.ID
				}
				bounds.last, bounds.end = next.ID, next.End
				s.pieces = entry.AppendPiece(s.pieces, next.Raw)
				size += len(next.Raw)
				if size >= runBytes && !emit() {
					return
				}
			}
		}
		if size > 0 {
			emit()
		}
	}
}

// heldRuns copies lists of entries, which ascend throughout, into held runs.
func heldRuns(lists ...[]entry.Entry) (runs []run) {
	for bounds, pieces := range new(splitter).split(lists) {
		runs = append(runs, run{runBounds: bounds, held: slices.Concat(pieces...)})
	}
	return runs
}
