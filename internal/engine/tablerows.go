package engine

import (
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/engine/tables"
)

// defaultTableBytes is the size at which a table is full. Larger tables cost less memory and time at a start, but the
// disk reserve must have room to rewrite one.
const defaultTableBytes = 128 << 20

// tableRow is what the main store knows of a table. The row is stored before the table's file is made, and removed after
// the file, so no crash leaves a file behind.
type tableRow struct {
	// live is the size of the table's runs that are indexed or pending. It decides when the table is rewritten, but
	// never that it can be dropped.
	live int64
	// size and file are 0 until the table is ingested.
	size int64
	file tables.File
}

func tableKey(table tables.ID) []byte { return ledgerKey(tablePrefix, uint64(table)) }

func (r *tableRow) encode() []byte {
	return binary.AppendVarint(binary.AppendVarint(binary.AppendVarint(nil, r.live), r.size), int64(r.file))
}

func (r *tableRow) decode(value []byte) error {
	d := decoder{rest: value}
	*r = tableRow{live: d.number(), size: d.number(), file: tables.File(d.number())}
	return d.err
}

func loadTableRow(db *pebble.DB, table tables.ID) (row tableRow, err error) {
	err = get(db, tableKey(table), row.decode)
	return row, err
}

// A table's rank says how soon it should be rewritten. The waste keys list the tables by rank, apart from those of
// rankDense. From rankSparse on there is a rank for each eighth of the table that is live.
const (
	rankEmpty = iota
	// rankUnfinished is that of a table which is not ingested. Unless it is being written, it never will be.
	rankUnfinished
	rankSparse
	rankDense = rankSparse + 7
)

func (r *tableRow) rank() byte {
	switch {
	case r.size == 0:
		return rankUnfinished
	case r.live <= 0:
		return rankEmpty
	}
	return byte(min(rankSparse+8*r.live/r.size, rankDense))
}

func wasteKey(rank byte, table tables.ID) []byte {
	return binary.BigEndian.AppendUint64([]byte{wastePrefix, rank}, uint64(table))
}

func tableOfWasteKey(key []byte) tables.ID { return tables.ID(binary.BigEndian.Uint64(key[2:])) }

// updateTable adds a change of a table's row to the sequencer's batch, together with the batch's change of
// the table's live bytes. It reads the stored row, so it may be called only once for a table in each batch.
func (e *Engine) updateTable(table tables.ID, change func(*tableRow)) error {
	row, err := loadTableRow(e.dir.DB, table)
	if err != nil {
		return err
	}
	before := row.rank()
	row.live += e.batch.live[table]
	delete(e.batch.live, table)
	change(&row)
	e.batch.set(tableKey(table), row.encode())
	if after := row.rank(); after != before {
		e.batch.remove(wasteKey(before, table))
		if after != rankDense {
			e.batch.set(wasteKey(after, table), nil)
		}
	}
	return nil
}
