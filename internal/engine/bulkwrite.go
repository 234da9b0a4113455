package engine

import (
	"github.com/daybook-storage/daybook/internal/engine/directio"
	"github.com/daybook-storage/daybook/internal/engine/tables"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/priority"
)

// spanBytes is the size at which a span takes no more runs. A span is one block of its table, which Pebble can only load whole.
const spanBytes = 1 << 20

// writeGroup writes and syncs the appended entries of the lane's changes, and sets their runs. If it fails, it sets none.
func (l *lane) writeGroup(givesWay bool) error {
	group := l.group
	w := groupWriter{table: &l.table, sums: spanSumsOf(group), givesWay: givesWay, runs: make([]run, 0, len(group))}
	// ends has, for each change, the number of runs up to and including its own.
	ends := make([]int, len(group))
	for i, c := range group {
		w.addLists(c.added)
		ends[i] = len(w.runs)
	}
	w.endSpan()
	if err := l.table.sync(); err != nil {
		return err
	}

	// The changes' runs share their memory, since a group can have thousands.
	start := 0
	for i, c := range group {
		c.runs = w.runs[start:ends[i]:ends[i]]
		start = ends[i]
	}
	return nil
}

// groupWriter writes runs to a table in spans. A span is runs that lie side by side in memory, as those of one add do.
// The table can write a large span without copying it.
type groupWriter struct {
	table    *openTable
	sums     spanSums
	splitter splitter
	givesWay bool
	steps    priority.Steps
	runs     []run
	// span has the bytes of the runs from the index placed on. Their places have only a size so far.
	span   []byte
	placed int
}

// addLists appends one ledger's lists of entries. A list whose checksum is known shares no run with its neighbours, so that
// it stays one span.
func (w *groupWriter) addLists(lists [][]entry.Entry) {
	start := 0
	for i, entries := range lists {
		if w.sums.beginsSpan(&entries[0]) {
			w.addRuns(lists[start:i])
			w.endSpan()
			w.addRuns(lists[i : i+1])
			w.endSpan()
			start = i + 1
		}
	}
	w.addRuns(lists[start:])
}

func (w *groupWriter) addRuns(lists [][]entry.Entry) {
	for bounds, pieces := range w.splitter.split(lists) {
		w.add(bounds, pieces)
	}
}

// add appends a run. Its pieces must not change until the table is synced.
func (w *groupWriter) add(bounds runBounds, pieces [][]byte) {
	r := run{runBounds: bounds}
	if len(pieces) > 1 {
		w.endSpan()
		r.place = w.table.add(pieces...)
		w.runs = append(w.runs, r)
		w.placed++
		w.giveWay(int(r.place.Size))
		return
	}

	if joined, ok := entry.Join(w.span, pieces[0]); ok && len(w.span) < spanBytes {
		w.span = joined
	} else {
		w.endSpan()
		w.span = pieces[0]
	}
	r.place.Size = uint32(len(pieces[0]))
	w.runs = append(w.runs, r)
}

// endSpan writes the span, and gives each of its runs a part of its place.
func (w *groupWriter) endSpan() {
	if len(w.span) == 0 {
		return
	}
	var rest tables.Place
	if len(w.span) >= directio.LeastLoanBytes {
		rest = w.table.lend(w.span, w.sums.of(w.span))
	} else {
		rest = w.table.add(w.span)
	}
	for ; w.placed < len(w.runs); w.placed++ {
		r := &w.runs[w.placed]
		r.place, rest = rest.Cut(r.place.Size)
	}
	w.giveWay(len(w.span))
	w.span = nil
}

// giveWay lets logs go first if that is due, after so many bytes were written.
func (w *groupWriter) giveWay(bytes int) {
	if w.givesWay {
		w.steps.Check(bytes)
	}
}
