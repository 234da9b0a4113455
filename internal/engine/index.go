package engine

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/engine/tables"
)

// An index row lists placed runs of one ledger in one table, up to rowRuns of them or about rowBytes of entries.
// A ledger's rows cover disjoint ranges of ids, but a keyed run may lie between two runs of a row.
const (
	rowRuns  = 256
	rowBytes = 8 << 20
)

// useKey is the key by which a table finds an index row that points into it. Each row has one.
func useKey(table tables.ID, ledger uint64, last int64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(ledgerKey(usePrefix, uint64(table)), ledger), uint64(last))
}

func decodeUseKey(key []byte) (ledger uint64, last int64) {
	return binary.BigEndian.Uint64(key[1+8:]), int64(binary.BigEndian.Uint64(key[1+2*8:]))
}

func usesOf(table tables.ID) *pebble.IterOptions {
	return &pebble.IterOptions{LowerBound: useKey(table, 0, 0), UpperBound: append(useKey(table, math.MaxUint64, -1), 0)}
}

func boundsOfRow(row []run) runBounds {
	last := &row[len(row)-1]
	return runBounds{first: row[0].first, last: last.last, end: last.end}
}

// appendPlaced encodes a placed run, apart from its table, as its differences from the run before it.
func appendPlaced(value []byte, r, previous *run) []byte {
	from, to := &previous.place, &r.place
	for _, field := range [...]int64{
		r.first - previous.last, r.last - r.first, r.end - previous.end, int64(to.Size) - (r.end - previous.end),
		int64(to.Position) - int64(from.Position+from.Size), int64(to.Offset) - int64(from.Offset+from.Size),
	} {
		value = binary.AppendVarint(value, field)
	}
	return value
}

// decoder reads the fields of a stored value. After an error it returns zeros.
type decoder struct {
	rest []byte
	err  error
}

var errShortValue = fmt.Errorf("%w: a value is cut short", ErrCorrupt)

func (d *decoder) bytes(n int64) []byte {
	if n < 0 || n > int64(len(d.rest)) {
		d.rest, d.err = nil, errShortValue
		return nil
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) number() int64 {
	number, n := binary.Varint(d.rest)
	if n <= 0 {
		d.rest, d.err = nil, errShortValue
		return 0
	}
	d.rest = d.rest[n:]
	return number
}

func (d *decoder) table() tables.ID {
	if id := d.bytes(8); id != nil {
		return tables.ID(binary.BigEndian.Uint64(id))
	}
	return 0
}

// placed decodes what appendPlaced has encoded.
func (d *decoder) placed(table tables.ID, previous *run) (r run) {
	from := &previous.place
	r.first = previous.last + d.number()
	r.last = r.first + d.number()
	r.end = previous.end + d.number()
	r.place = tables.Place{Table: table, Size: uint32(r.end - previous.end + d.number())}
	r.place.Position = from.Position + from.Size + uint32(d.number())
	r.place.Offset = from.Offset + from.Size + uint32(d.number())
	return r
}

// usualRunBytes is about what a run takes in an index row.
const usualRunBytes = 10

func encodeRow(row []run) []byte {
	value := binary.BigEndian.AppendUint64(make([]byte, 0, 32+usualRunBytes*len(row)), uint64(row[0].place.Table))
	previous := &run{}
	for i := range row {
		value = appendPlaced(value, &row[i], previous)
		previous = &row[i]
	}
	return value
}

// decodeRow decodes an index row into the memory of row.
func decodeRow(row []run, value []byte, bounds runBounds) ([]run, error) {
	row = slices.Grow(row[:0], min(len(value)/usualRunBytes, rowRuns))
	d := decoder{rest: value}
	table := d.table()
	var previous run
	for len(d.rest) > 0 {
		previous = d.placed(table, &previous)
		row = append(row, previous)
	}
	if d.err != nil || len(row) == 0 || boundsOfRow(row) != bounds || slices.ContainsFunc(row, func(r run) bool { return !r.isPlaced() }) {
		return nil, fmt.Errorf("%w: the index of entries %d to %d does not match its key", ErrCorrupt, bounds.first, bounds.last)
	}
	return row, nil
}

func decodeRowAt(row []run, rows *pebble.Iterator) ([]run, error) {
	value, err := rows.ValueAndErr()
	if err != nil {
		return nil, err
	}
	return decodeRow(row, value, boundsOf(rows.Key()))
}

// addRuns stores ascending runs for good: the placed ones in index rows, and the held ones as keyed runs. No index
// row may overlap their range. It does not count the runs as live.
func (b *batch) addRuns(ledger uint64, runs []run) {
	for len(runs) > 0 {
		n, size := 1, runs[0].place.Size
		if !runs[0].isPlaced() {
			b.set(runs[0].key(runPrefix, ledger), runs[0].held)
		} else {
			table := runs[0].place.Table
			for n < min(len(runs), rowRuns) && size < rowBytes && runs[n].place.Table == table {
				size += runs[n].place.Size
				n++
			}
			bounds := boundsOfRow(runs[:n])
			b.set(bounds.key(indexPrefix, ledger), encodeRow(runs[:n]))
			b.set(useKey(table, ledger, bounds.last), nil)
		}
		runs = runs[n:]
	}
}

// rowEdit replaces an index row with the runs in kept.
type rowEdit struct {
	bounds runBounds
	table  tables.ID
	// freed is how many bytes of the table are no longer live.
	freed int64
	kept  []run
}

func (b *batch) editRow(ledger uint64, edit rowEdit) {
	b.remove(edit.bounds.key(indexPrefix, ledger))
	b.remove(useKey(edit.table, ledger, edit.bounds.last))
	b.live[edit.table] -= edit.freed
	b.addRuns(ledger, edit.kept)
}

// planRowEdits plans to remove from the index the runs for which gone is true, all of which overlap first to last.
// With an error it returns the edits of the rows before the damage.
func planRowEdits(db *pebble.DB, ledger uint64, first, last int64, gone func(run) bool) (edits []rowEdit, err error) {
	rows, err := db.NewIter(ledgerRange(indexPrefix, ledger))
	if err != nil {
		return nil, err
	}
	var row []run
	for ok := rows.SeekGE(seekKey(indexPrefix, ledger, first)); ok && boundsOf(rows.Key()).first <= last; ok = rows.Next() {
		if row, err = decodeRowAt(row, rows); err != nil {
			break
		}
		edit := rowEdit{bounds: boundsOfRow(row), table: row[0].place.Table}
		for _, r := range row {
			if gone(r) {
				edit.freed += int64(r.place.Size)
			} else {
				edit.kept = append(edit.kept, r)
			}
		}
		if edit.freed > 0 {
			edits = append(edits, edit)
		}
	}
	return edits, cmp.Or(err, rows.Close())
}
