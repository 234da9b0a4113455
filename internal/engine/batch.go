package engine

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/engine/tables"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// batchBytes is the size at which a commit hands its batch over and starts another. Pebble copies a
// batch twice, and that takes less time and memory in small pieces.
const batchBytes = 256 << 10

// batch gathers one atomic write to the main store. The sequencer has one, and uses it for each of its commits.
type batch struct {
	writes *pebble.Batch
	// record is the pending record that the batch will store, if it is not empty.
	record []byte
	// live has the change in each table's live bytes. If the table's row cannot be read just now, as for a lack
	// of file descriptors, the change stays here until the next commit.
	live map[tables.ID]int64
	err  error
}

func newBatch(db *pebble.DB) *batch {
	return &batch{writes: db.NewBatch(pebble.WithMaxRetainedSizeBytes(4 * batchBytes)), live: map[tables.ID]int64{}}
}

func (b *batch) size() int { return b.writes.Len() + len(b.record) }

func (b *batch) set(key, value []byte) { b.err = errors.Join(b.err, b.writes.Set(key, value, nil)) }

func (b *batch) remove(key []byte) { b.err = errors.Join(b.err, b.writes.Delete(key, nil)) }

func (b *batch) removeRange(start, end []byte) {
	b.err = errors.Join(b.err, b.writes.DeleteRange(start, end, nil))
}

// count adds the sizes of the placed runs to their tables' live bytes, or with a sign of -1 takes them away.
func (b *batch) count(runs []run, sign int64) {
	for i := range runs {
		if runs[i].isPlaced() {
			b.live[runs[i].place.Table] += sign * int64(runs[i].place.Size)
		}
	}
}

// write commits the sequencer's batch and empties it. After a failure the engine takes no more writes, since what it
// has in memory may no longer match the store.
func (e *Engine) write(durability *pebble.WriteOptions) error {
	b := e.batch
	for table := range b.live {
		// Live bytes only say when a table is worth rewriting, so a row that cannot be read need not stop the commit.
		err := e.updateTable(table, func(*tableRow) {})
		if err != nil {
			e.log.Error("cannot count a table's live bytes", "table", table, "error", err)
		}
		if !pebbledir.IsEnvironmental(err) {
			delete(b.live, table)
		}
	}
	if len(b.record) > 0 {
		b.set(pendingKey(e.pending.nextRecord), b.record)
		e.pending.nextRecord++
		e.pending.recordBytes.Add(int64(len(b.record)))
	}

	err := b.err
	if err == nil {
		err = b.writes.Commit(durability)
	}
	b.writes.Reset()
	b.record = b.record[:0]
	return e.failOn(err)
}

// failOn ends all writing if err is not nil, and returns it.
func (e *Engine) failOn(err error) error {
	if err != nil {
		e.log.Error("a commit failed; this bookie takes no more writes until it is restarted", "error", err)
		e.failed.Store(new(err))
	}
	return err
}

// writeSynced gives the batch the next commit number, and syncs it together with all earlier batches. It then writes the
// number to the commit mark, which it does not sync.
func (e *Engine) writeSynced() error {
	e.progress.commit++
	e.batch.set([]byte(commitKey), e.progress.encode())
	if err := e.write(pebble.Sync); err != nil {
		return err
	}
	e.synced.Store(e.progress.commit)
	e.format.Store(e.progress.format)
	return e.failOn(e.dir.CommitMark.Set(pebbledir.Position{Incarnation: e.dirIdentity.Incarnation, Commit: e.progress.commit}))
}
