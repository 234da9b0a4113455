package engine

import (
	"bufio"
	"context"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/entry"
)

const (
	// ingestBytes is how much of one ledger a group must hold to bypass the
	// write-ahead log as a table of its own, which writes each byte once.
	ingestBytes = 1 << 20
	stagingName = "staging"
	// tableWriteBytes makes writes large and aligned, which the page cache takes
	// much faster than Pebble's block at a time.
	tableWriteBytes = 256 << 10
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
	e.staged++
	path := e.files.PathJoin(e.path, stagingName, fmt.Sprintf("%d.sst", e.staged))
	file, err := e.files.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return "", err
	}
	e.tableBuffer.Reset(file)
	table := sstable.NewWriter(tableFile{file, e.tableBuffer}, e.options.MakeWriterOptions(0, e.dir.DB.TableFormat()))
	for run := range cutRuns(entries) {
		e.scratch = appendRun(e.scratch[:0], run)
		if err = table.Set(boundsOfRun(run).key(ledger), e.scratch); err != nil {
			break
		}
	}
	if err := errors.Join(err, table.Close()); err != nil {
		return "", errors.Join(err, e.files.RemoveAll(path))
	}
	return path, nil
}

// tableFile is where sstable writes a staged table.
type tableFile struct {
	file   vfs.File
	buffer *bufio.Writer
}

func (t tableFile) Write(p []byte) error {
	_, err := t.buffer.Write(p)
	return err
}

func (t tableFile) Finish() error {
	return errors.Join(t.buffer.Flush(), t.file.Sync(), t.file.Close())
}
func (t tableFile) Abort() { _ = t.file.Close() }

// ingest moves staged tables into the store, durably.
func (e *Engine) ingest(tables []string) error {
	if len(tables) == 0 {
		return nil
	}
	return e.dir.DB.Ingest(context.Background(), tables)
}
