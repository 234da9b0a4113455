package engine

import (
	"log/slog"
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
	_, err = e.Do(b.Context(), toFormat2)
	require.NoError(b, err)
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
		for range runs {
			_, err := e.Do(b.Context(), bulk.op(64))
			require.NoError(b, err)
		}
		b.ReportMetric(4*runs/time.Since(began).Seconds(), "bulk-MiB/s")
		close(stop)
		seen := slices.Sorted(slices.Values(<-latencies))
		b.ReportMetric(seen[len(seen)/2].Seconds()*1e3, "small-p50-ms")
		b.ReportMetric(seen[len(seen)*99/100].Seconds()*1e3, "small-p99-ms")
		require.NoError(b, e.Close())
	}
}
