package e2e

import (
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/bench"
	"github.com/daybook-storage/daybook/test/harness"
)

// BenchmarkRepair times the refilling of an emptied bookie, from the moment that repair
// is switched on, between two measurements of the disk.
func BenchmarkRepair(b *testing.B) {
	const size = 4 << 30
	c := harness.StartCluster(b, 3)
	ctl, wiped := c.Bookies[0].Ledgerctl(b), c.Bookies[2]
	diskRate := func() float64 {
		var report struct {
			Workloads []struct {
				Name string
				Rate float64 `json:"mib_per_second"`
			}
		}
		ctl.JSON(&report, "bench", "--ledgers-only", "--quorum", "1/1/1", "--entry-size", "1MiB", "--size", "2GiB", "--duration", "4s")
		require.Equal(b, bench.DiskWrite, report.Workloads[1].Name)
		return report.Workloads[1].Rate
	}
	_, stderr, err := ctl.Try(io.LimitReader(rand.NewChaCha8([32]byte{}), size), "segment", "put", "s", "-")
	require.NoError(b, err, stderr)
	run(ctl, "segment seal s")
	run(ctl, "config set repair-rate 0")
	for range 3 {
		before := diskRate()
		run(ctl, "config set repair off")
		wiped.Kill()
		require.NoError(b, os.RemoveAll(wiped.Dir))
		harness.StartBookies(b, wiped)
		began := time.Now()
		run(ctl, "config set repair on")
		awaitReplicated(b, ctl)
		rate := size / (1 << 20) / time.Since(began).Seconds()
		after := diskRate()
		b.Logf("repair %.0f MiB/s; the disk %.0f before and %.0f after; %.0f%%", rate, before, after, 200*rate/(before+after))
	}
}
