package e2e

import (
	"fmt"
	"testing"

	"github.com/daybook-storage/daybook/test/harness"
)

// BenchmarkCluster prints `ledgerctl bench` for three bookies on one disk at 3/3/2.
func BenchmarkCluster(b *testing.B) {
	c := harness.StartCluster(b, 3)
	for b.Loop() {
		fmt.Print("\n", c.Bookies[0].Ledgerctl(b).Run("", "bench", "--size", "2GiB", "--duration", "1m"))
	}
	b.ReportMetric(float64(c.Bookies[0].PeakResident()>>20), "gateway-MiB-resident")
	b.ReportMetric(float64(max(c.Bookies[1].PeakResident(), c.Bookies[2].PeakResident())>>20), "other-MiB-resident")
}
