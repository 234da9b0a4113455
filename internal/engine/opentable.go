package engine

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/engine/tables"
)

// openTable is the table that a lane or the upkeep writes to, and after that the next one. Its user calls register if it
// isAbsent, then add or lend for its runs, and sync. Once the runs are committed it calls endGroup.
type openTable struct {
	e *Engine
	// id is 0 while there is no table. writer is nil until the first add.
	id     tables.ID
	writer *tables.Writer
	// err is the first failure, after which the table takes no more runs.
	err error
}

func (t *openTable) isAbsent() bool { return t.id == 0 }

// register durably stores the row of a new table. It runs on the sequencer.
func (t *openTable) register() error {
	t.id = tables.ID(max(1, rand.Uint64()))
	t.e.upkeep.writing.Store(t.id, true)
	t.e.batch.set(tableKey(t.id), new(tableRow).encode())
	t.e.batch.set(wasteKey(rankUnfinished, t.id), nil)
	t.err = t.e.writeSynced()
	return t.err
}

// add appends pieces of entries, which can be read after sync. That also reports any error.
func (t *openTable) add(pieces ...[]byte) tables.Place {
	if t.createOnce() != nil {
		return tables.Place{}
	}
	return t.writer.Add(pieces...)
}

// lend is like add for entries that do not change until sync has returned. sum is their checksum.
func (t *openTable) lend(entries []byte, sum uint32) tables.Place {
	if t.createOnce() != nil {
		return tables.Place{}
	}
	return t.writer.Lend(entries, sum)
}

// createOnce creates the table's file if there is none yet. It returns the table's first failure, if it has had one.
func (t *openTable) createOnce() error {
	if t.writer == nil && t.err == nil {
		t.writer, t.err = t.e.tables.Create(t.id)
	}
	return t.err
}

// sync makes the added runs durable. After an error they must not be used.
func (t *openTable) sync() error {
	if t.writer != nil {
		t.err = cmp.Or(t.err, t.writer.Sync())
	}
	return t.err
}

// endGroup gives the table up if it has failed or is full.
func (t *openTable) endGroup() {
	switch {
	case t.err != nil:
		t.abandon()
	case t.writer != nil && t.writer.Size() >= t.e.tableBytes:
		t.retire()
	}
}

// retire has the table ingested. All its runs must be committed.
func (t *openTable) retire() {
	select {
	case t.e.upkeep.retired <- t.writer:
		*t = openTable{e: t.e}
		background.Signal(t.e.upkeep.wake)
	default:
		t.abandon()
	}
}

// abandon leaves the table unfinished, to be rewritten. All its runs must be committed.
func (t *openTable) abandon() {
	if t.writer != nil {
		t.writer.Abandon()
	}
	t.e.upkeep.writing.Delete(t.id)
	*t = openTable{e: t.e}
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
