package engine

import (
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/test/harness"
)

func openOnDisk(b *testing.B, dir string) *Engine {
	e, err := Open(dir, vfs.Default, 0, slog.Default())
	require.NoError(b, err)
	require.NoError(b, e.Start(&recordsv1.DirectoryIdentity{FormatVersion: 1, Incarnation: 1}))
	return e
}

// appender makes one ledger's next entries.
type appender struct {
	ledger  uint64
	payload []byte
	next    int64
}

func (a *appender) op(count int) Op {
	op := Op{Kind: Add, Ledger: a.ledger}
	for range count {
		e := entry.Entry{Ledger: a.ledger, ID: a.next, LAC: a.next - 1, End: (a.next + 1) * int64(len(a.payload)), Payload: a.payload}
		e.Raw = e.AppendTo(make([]byte, 0, e.MaxSize()))
		op.Entries, a.next = append(op.Entries, e), a.next+1
	}
	return op
}

// BenchmarkMixed writes 4 GiB in 4 MiB runs, beside lone 1 KiB adds to 100 other
// ledgers whose ids lie on both sides.
func BenchmarkMixed(b *testing.B) {
	for b.Loop() {
		e, stop, latencies := openOnDisk(b, b.TempDir()), make(chan struct{}), make(chan []time.Duration)
		go func() {
			var seen []time.Duration
			small := make([]appender, 100)
			for i := range small {
				small[i] = appender{ledger: uint64(2 * i), payload: harness.RandomBytes(1, 1<<10)}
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
		const runs = 1024
		bulk, began := appender{ledger: 101, payload: harness.RandomBytes(2, 64<<10)}, time.Now()
		for i := range runs {
			_, err := e.Do(b.Context(), bulk.op(64))
			require.NoError(b, err)
			if i%64 == 0 {
				// As often as a busy bookie's small writes would fill a memtable.
				_, err = e.dir.DB.AsyncFlush()
				require.NoError(b, err)
			}
		}
		b.ReportMetric(4*runs/time.Since(began).Seconds(), "bulk-MiB/s")
		close(stop)
		seen := slices.Sorted(slices.Values(<-latencies))
		b.ReportMetric(seen[len(seen)/2].Seconds()*1e3, "small-p50-ms")
		b.ReportMetric(seen[len(seen)*99/100].Seconds()*1e3, "small-p99-ms")
		total := e.dir.DB.Metrics().Total()
		b.ReportMetric(1+float64(total.TableBytesCompacted+total.BlobBytesCompacted)/(runs*4<<20), "disk-bytes/byte")
		require.NoError(b, e.Close())
	}
}

// BenchmarkManyTables shows what ingested tables cost by their number. They are
// tiny here; real ones have 1 to 8 MiB.
func BenchmarkManyTables(b *testing.B) {
	for _, tables := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(tables), func(b *testing.B) {
			for b.Loop() {
				dir := b.TempDir()
				e, filler := openOnDisk(b, dir), appender{ledger: 1, payload: []byte("x")}
				for range tables / 1000 {
					staged := make([]string, 1000)
					for i := range staged {
						var err error
						staged[i], err = e.stageTable(1, filler.op(1).Entries)
						require.NoError(b, err)
					}
					require.NoError(b, e.ingest(staged))
				}
				require.NoError(b, e.Close())

				began := time.Now()
				e = openOnDisk(b, dir)
				b.ReportMetric(time.Since(began).Seconds()*1e3, "open-ms")
				bulk := appender{ledger: 2, payload: harness.RandomBytes(2, 64<<10)}
				began = time.Now()
				for range 200 {
					_, err := e.Do(b.Context(), bulk.op(16))
					require.NoError(b, err)
				}
				b.ReportMetric(time.Since(began).Seconds()*1e3/200, "ms/MiB-ingested")
				var memory runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&memory)
				b.ReportMetric(float64(memory.HeapAlloc>>20), "heap-MiB")
				require.NoError(b, e.Close())
			}
		})
	}
}
