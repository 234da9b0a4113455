package engine

import (
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/background"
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

// registerTable durably stores the row of a new table. It runs on the sequencer.
func (e *Engine) registerTable() (tables.ID, error) {
	table := tables.ID(max(1, rand.Uint64()))
	e.upkeep.writing.Store(table, true)
	e.batch.set(tableKey(table), new(tableRow).encode())
	e.batch.set(wasteKey(rankUnfinished, table), nil)
	return table, e.writeSynced()
}

// createTable makes the file of a registered table.
func (e *Engine) createTable(table tables.ID) (*tables.Writer, error) {
	w, err := e.tables.Create(table)
	if err != nil {
		e.upkeep.writing.Delete(table)
	}
	return w, err
}

// retireTable takes a table from its writer, which has committed all its runs, and has it ingested.
func (e *Engine) retireTable(table **tables.Writer) {
	select {
	case e.upkeep.retired <- *table:
		*table = nil
		background.Signal(e.upkeep.wake)
	default:
		e.abandonTable(table)
	}
}

// abandonTable takes a table from its writer, which has committed all its runs, and leaves it to be rewritten.
func (e *Engine) abandonTable(table **tables.Writer) {
	(*table).Abandon()
	e.upkeep.writing.Delete((*table).ID())
	*table = nil
}

// ingestTable finishes a retired table. If that fails, or a crash prevents it, the table keeps rankUnfinished and is
// rewritten. So no table is finished twice.
func (e *Engine) ingestTable(table *tables.Writer) error {
	defer e.upkeep.writing.Delete(table.ID())
	file, err := e.tables.Ingest(table)
	if err != nil {
		// Its copy would most likely fail in the same way, and be copied in turn.
		row, _ := loadTableRow(e.dir.DB, table.ID())
		e.upkeep.failed[table.ID()] = failedTry{time.Now(), row.live}
		return err
	}
	return e.onSequencer(func() error {
		if err := e.updateTable(table.ID(), func(row *tableRow) { row.size, row.file = table.Size(), file }); err != nil {
			return err
		}
		return e.writeSynced()
	})
}
