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
	// ingestBytes is how much data one ledger must get in one group to be written as a table of its own, which
	// Pebble then ingests. That bypasses the write-ahead log, so each byte is written once. The value is below
	// the million bytes at which franz-go and librdkafka end a batch, so that a full batch is ingested.
	ingestBytes = 896 << 10
	// stagingName is the subdirectory in which tables are written, or staged, before Pebble ingests them.
	stagingName = "staging"
	// stagedFormat is Pebble's row format, whose writer makes one copy less of each value than the newer
	// columnar format's. Its footer has no checksum, hence footerGuard.
	stagedFormat = sstable.TableFormatPebblev3
	// parallelTables is how many tables one commit stages at once. Each takes one of directio's 16 write
	// buffers; a table that finds none free is written through the page cache.
	parallelTables = 8
)

// resetStaging empties the staging directory of tables that a crash left there.
func (e *Engine) resetStaging() error {
	staging := e.files.PathJoin(e.path, stagingName)
	if err := e.files.RemoveAll(staging); err != nil {
		return err
	}
	return e.files.MkdirAll(staging, 0o750)
}

// stageTable writes and syncs a table of entries that lie past all of the ledger's stored ones, and returns
// its path. If writing fails, it removes the file.
func (e *Engine) stageTable(ledger uint64, entries []entry.Entry) (string, error) {
	path := e.files.PathJoin(e.path, stagingName, fmt.Sprintf("%d.sst", e.stagedTables.Add(1)))
	file, err := e.options.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return "", err
	}
	staged := &stagedTable{ends: newTableEnds(rawSize(entries)), places: newRecentTable(ledger, entries)}
	finder := &runFinder{table: staged.places}
	table := sstable.NewWriter(tableFile{file, staged.ends, finder}, e.options.MakeWriterOptions(0, stagedFormat))

	var pieces [][]byte
	for run := range splitIntoRuns(entries) {
		// Entries that are adjacent in memory form one piece, so a run usually needs no copy.
		pieces = pieces[:0]
		for i := range run {
			pieces = entry.AppendPiece(pieces, run[i].Raw)
		}
		value := pieces[0]
		if len(pieces) > 1 {
			value = slices.Concat(pieces...)
		}
		finder.expect(boundsOfRun(run), value)
		err = table.Set(boundsOfRun(run).key(ledger), value)
		if err != nil {
			break
		}
	}

	if err := errors.Join(err, table.Close()); err != nil {
		return "", errors.Join(err, e.files.RemoveAll(path))
	}
	e.staging.tables.Store(path, staged)
	return path, nil
}

// tableFile is the destination of a staged table's sstable.Writer. It writes the file, keeps a copy of its
// ends, and notes where its runs lie.
type tableFile struct {
	file   vfs.File
	ends   *tableEnds
	finder *runFinder
}

func (t tableFile) Write(p []byte) error {
	t.ends.write(p)
	t.finder.write(p)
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
		if places := e.staging.forget(path); err == nil {
			e.recent.add(places)
		}
	}
	return err
}
