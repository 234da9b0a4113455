package engine

import (
	"encoding/binary"
	"fmt"
	"iter"
	"log/slog"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/engine/tables"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/test/harness"
)

func openOnDisk(b *testing.B, dir string) *Engine {
	e, err := Open(dir, vfs.Default, 0, slog.New(slog.DiscardHandler))
	require.NoError(b, err)
	require.NoError(b, e.Start(&recordsv1.DirectoryIdentity{FormatVersion: 1, Incarnation: 1}))
	_, err = e.Do(b.Context(), toFormat2)
	require.NoError(b, err)
	return e
}

// appender makes one ledger's next entries, in memory that it uses again.
type appender struct {
	ledger          uint64
	payload, buffer []byte
	next            int64
}

func (a *appender) op(count int) Op {
	op := Op{Kind: Add, Ledger: a.ledger}
	a.buffer = slices.Grow(a.buffer[:0], count*(len(a.payload)+64))
	for range count {
		e := entry.Entry{Ledger: a.ledger, ID: a.next, LAC: a.next - 1, End: (a.next + 1) * int64(len(a.payload)), Payload: a.payload}
		start := len(a.buffer)
		a.buffer = e.AppendTo(a.buffer)
		e.Raw = a.buffer[start:]
		op.Entries, a.next = append(op.Entries, e), a.next+1
	}
	return op
}

// BenchmarkDensity measures a store that is empty, and one with as many tables and index rows as 50 TB have.
func BenchmarkDensity(b *testing.B) {
	for _, terabytes := range []int{0, 50} {
		b.Run(fmt.Sprint(terabytes, "TB"), func(b *testing.B) {
			dir := b.TempDir()
			count := uint64(terabytes * 1e12 / defaultTableBytes)
			fillStore(b, dir, count)

			began := time.Now()
			e := openOnDisk(b, dir)
			defer func() { require.NoError(b, e.Close()) }()
			b.ReportMetric(time.Since(began).Seconds(), "start-s")
			require.EqualValues(b, count, e.Stats().Tables)

			const bulkLedger = 1 << 32
			measureMixed(b, e, bulkLedger)
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.HeapAlloc>>20), "heap-MiB")

			_, err := e.Do(b.Context(), (&appender{ledger: bulkLedger + 1, payload: make([]byte, 64<<10)}).op(1024))
			require.NoError(b, err)
			require.NoError(b, e.doUpkeep(func() error {
				require.NoError(b, e.indexPending())
				require.NoError(b, e.eachIdleTable((*openTable).retire))
				retired, began := len(e.upkeep.retired), time.Now()
				defer func() { b.ReportMetric(time.Since(began).Seconds()*1e3/float64(retired), "ms/ingestion") }()
				return e.ingestRetired()
			}))

			require.NoError(b, e.doUpkeep(func() error {
				_, err := e.Do(b.Context(), Op{Kind: Delete, Ledger: bulkLedger})
				require.NoError(b, err)
				dropped, began := e.Stats().Dropped, time.Now()
				defer func() { b.ReportMetric(time.Since(began).Seconds()*1e3/float64(e.Stats().Dropped-dropped), "ms/drop") }()
				return e.reclaim(b.Context(), func() byte { return rankUnfinished })
			}))
		})
	}
}

// measureMixed writes 8 GiB in adds of 4 MiB, beside lone 1 KiB adds to 100 other ledgers.
func measureMixed(b *testing.B, e *Engine, bulkLedger uint64) {
	stop, latencies := make(chan struct{}), make(chan []time.Duration)
	go func() {
		var seen []time.Duration
		small := make([]appender, 100)
		for i := range small {
			small[i] = appender{ledger: bulkLedger + 2 + uint64(i), payload: harness.RandomBytes(1, 1<<10)}
		}
		for i := 0; ; i++ {
			began := time.Now()
			_, _ = e.Do(b.Context(), small[i%len(small)].op(1))
			select {
			case <-stop:
				latencies <- seen
				return
			default:
				seen = append(seen, time.Since(began))
			}
		}
	}()
	const adds = 2048
	bulk, began := appender{ledger: bulkLedger, payload: harness.RandomBytes(2, 64<<10)}, time.Now()
	for range adds {
		_, err := e.Do(b.Context(), bulk.op(64))
		require.NoError(b, err)
	}
	b.ReportMetric(4*adds/time.Since(began).Seconds(), "bulk-MiB/s")
	close(stop)
	seen := slices.Sorted(slices.Values(<-latencies))
	b.ReportMetric(seen[len(seen)/2].Seconds()*1e3, "small-p50-ms")
	b.ReportMetric(seen[len(seen)*99/100].Seconds()*1e3, "small-p99-ms")
}

// fillStore gives a store count tables, and the keys that they would have in the main store if ledgers of 256 MiB of 1 KiB
// entries filled them. The tables' files are real but tiny.
func fillStore(b *testing.B, dir string, count uint64) {
	const rowsPerTable = defaultTableBytes / rowBytes
	row := make([]run, rowRuns)
	rowOf := func(table uint64, n int) (ledger uint64, runs []run) {
		for i := range row {
			inTable := uint32(n*rowRuns + i)
			first := 32 * (int64(table%2)*rowsPerTable*rowRuns + int64(inTable))
			row[i] = run{runBounds: runBounds{first, first + 31, (first + 32) << 10}}
			row[i].place = tables.Place{Table: tables.ID(table + 1), Position: inTable * 33400, Offset: inTable * 33500, Size: 33400}
		}
		return table / 2, row
	}

	e := openOnDisk(b, dir)
	ingestAll(b, e.dir.DB, memTableBytes, func(set func(key, value []byte) bool) {
		for ledger := range count / 2 {
			set(ledgerKey(statePrefix, ledger), State{Identity: ledger + 1, LAC: 1 << 18}.encode())
		}
		for table := range count {
			set(tableKey(tables.ID(table+1)), (&tableRow{live: defaultTableBytes, size: defaultTableBytes, file: 1}).encode())
		}
		for table := range count {
			for n := range rowsPerTable {
				set(useKey(tables.ID(table+1), table/2, 32*rowRuns*(int64(table%2)*rowsPerTable+int64(n)+1)-1), nil)
			}
		}
		for table := range count {
			for n := range rowsPerTable {
				ledger, runs := rowOf(table, n)
				set(boundsOfRow(runs).key(indexPrefix, ledger), encodeRow(runs))
			}
		}
	})
	require.NoError(b, e.Close())

	options := &pebble.Options{FS: vfs.Default, DisableWAL: true, DisableAutomaticCompactions: true, DisableTableStats: true}
	store, err := pebbledir.OpenUnmarked(filepath.Join(dir, TablesName), options, slog.New(slog.DiscardHandler))
	require.NoError(b, err)
	ingestAll(b, store.DB, 1, func(set func(key, value []byte) bool) {
		for table := range count {
			set(append(binary.BigEndian.AppendUint64(nil, table+1), 0, 0, 0, 1, 0), []byte{0})
		}
	})
	require.NoError(b, store.Close())
	// The first start after that writes a compact manifest, as each start of a real store has.
	require.NoError(b, openOnDisk(b, dir).Close())
}

// unsynced is a file whose Sync does nothing, which makes filling a store much faster.
type unsynced struct{ vfs.File }

func (unsynced) Sync() error { return nil }

// ingestAll ingests ascending keys, in files of about fileBytes.
func ingestAll(b *testing.B, db *pebble.DB, fileBytes int, keys iter.Seq2[[]byte, []byte]) {
	dir := b.TempDir()
	var paths []string
	var writer *sstable.Writer
	size := 0
	endFile := func() {
		if writer != nil {
			require.NoError(b, writer.Close())
		}
		writer, size = nil, 0
	}
	ingest := func() {
		if len(paths) > 0 {
			require.NoError(b, db.Ingest(b.Context(), paths))
		}
		paths = nil
	}
	for key, value := range keys {
		if writer == nil {
			paths = append(paths, filepath.Join(dir, fmt.Sprint(len(paths))))
			file, err := vfs.Default.Create(paths[len(paths)-1], vfs.WriteCategoryUnspecified)
			require.NoError(b, err)
			writer = sstable.NewWriter(objstorageprovider.NewFileWritable(unsynced{file}),
				sstable.WriterOptions{TableFormat: sstable.TableFormatPebblev3, Compression: sstable.NoCompression, BlockSize: 8 << 10})
		}
		if err := writer.Set(key, value); err != nil {
			b.Fatal(err)
		}
		if size += len(key) + len(value); size >= fileBytes {
			endFile()
		}
		if writer == nil && len(paths) == 5000 {
			ingest()
		}
	}
	endFile()
	ingest()
}
