package engine

import (
	"github.com/daybook-storage/daybook/internal/engine/tables"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/priority"
)

// spanBytes is the size at which a span takes no more runs. A span is one block of its table, which Pebble can only load whole.
const spanBytes = 1 << 20

// writeGroup writes and syncs the appended entries of the lane's changes, and sets their runs. If it fails, it sets none.
func (l *lane) writeGroup(givesWay bool) error {
	group := l.group
	w := groupWriter{table: &l.table, lends: !l.disk.isSlow, givesWay: givesWay, runs: make([]run, 0, len(group))}
	// ends has, for each change, the number of runs up to and including its own.
	ends := make([]int, len(group))
	var s splitter
	for i, c := range group {
		for bounds, pieces := range s.split(c.added) {
			w.add(bounds, pieces)
		}
		ends[i] = len(w.runs)
	}
	w.endSpan()
	if err := l.table.sync(); err != nil {
		return err
	}
	l.disk.add(w.bytes, l.writing.elapsed()-w.steps.Waited())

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
	table *openTable
	// lends is false if even large spans are to be copied.
	lends    bool
	givesWay bool
	steps    priority.Steps
	// bytes counts what has been written.
	bytes int
	runs  []run
	// span has the bytes of the runs from the index placed on. Their places have only a size so far.
	span   []byte
	placed int
}

// add appends a run. Its pieces must not change until the table is synced.
func (w *groupWriter) add(bounds runBounds, pieces [][]byte) {
	r := run{runBounds: bounds}
	if len(pieces) > 1 {
		w.endSpan()
		r.place = w.table.add(pieces...)
		w.runs = append(w.runs, r)
		w.placed++
		w.noteWritten(int(r.place.Size))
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
	if w.lends {
		rest = w.table.lend(w.span)
	} else {
		rest = w.table.add(w.span)
	}
	for ; w.placed < len(w.runs); w.placed++ {
		r := &w.runs[w.placed]
		r.place, rest = rest.Cut(r.place.Size)
	}
	w.noteWritten(len(w.span))
	w.span = nil
}

// noteWritten counts bytes as written, and gives way to logs if that is due.
func (w *groupWriter) noteWritten(bytes int) {
	w.bytes += bytes
	if w.givesWay {
		w.steps.Check(bytes)
	}
}
