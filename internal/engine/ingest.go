package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/entry"
)

const (
	// ingestBytes is how much of one ledger a group must hold to bypass the
	// write-ahead log as a table of its own, which writes each byte once. It is below
	// the million bytes at which Kafka's producers cut their batches.
	ingestBytes = 896 << 10
	stagingName = "staging"
	// stagedFormat keeps rows, and its writer copies each value once less than that of columns. It needs footerGuard.
	stagedFormat = sstable.TableFormatPebblev3
	// parallelTables is for each commit, and half of directio's buffers. A table that finds none goes through the page cache.
	parallelTables = 8
)

// resetStaging drops tables that a crash left half written.
func (e *Engine) resetStaging() error {
	staging := e.files.PathJoin(e.path, stagingName)
	if err := e.files.RemoveAll(staging); err != nil {
		return err
	}
	return e.files.MkdirAll(staging, 0o750)
}

// stageTable writes and syncs a table of entries that lie past all stored ones, or leaves none.
func (e *Engine) stageTable(ledger uint64, entries []entry.Entry) (string, error) {
	path := e.files.PathJoin(e.path, stagingName, fmt.Sprintf("%d.sst", e.staged.Add(1)))
	file, err := e.options.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return "", err
	}
	ends := newTableEnds(rawSize(entries))
	table := sstable.NewWriter(tableFile{file, ends}, e.options.MakeWriterOptions(0, stagedFormat))
	var pieces [][]byte
	for run := range cutRuns(entries) {
		pieces = pieces[:0]
		for i := range run {
			pieces = entry.AppendPiece(pieces, run[i].Raw)
		}
		value := pieces[0]
		if len(pieces) > 1 {
			value = slices.Concat(pieces...)
		}
		if err = table.Set(boundsOfRun(run).key(ledger), value); err != nil {
			break
		}
	}
	if err := errors.Join(err, table.Close()); err != nil {
		return "", errors.Join(err, e.files.RemoveAll(path))
	}
	e.staging.ends.Store(path, ends)
	return path, nil
}

// tableFile is where sstable writes a staged table.
type tableFile struct {
	file vfs.File
	ends *tableEnds
}

func (t tableFile) Write(p []byte) error {
	t.ends.write(p)
	_, err := t.file.Write(p)
	return err
}

func (t tableFile) Finish() error { return errors.Join(t.file.Sync(), t.file.Close()) }

func (t tableFile) Abort() { _ = t.file.Close() }

// ingest moves staged tables into the store, durably.
func (e *Engine) ingest(tables []string) error {
	if len(tables) == 0 {
		return nil
	}
	err := e.dir.DB.Ingest(context.Background(), tables)
	for _, path := range tables {
		e.staging.forget(path)
	}
	return err
}
