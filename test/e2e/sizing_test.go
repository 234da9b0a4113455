package e2e

import (
	"bytes"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

// zooKeeperHeap returns the bytes that are live in ZooKeeper's heap after a full garbage collection.
func (s *site) zooKeeperHeap() (size float64) {
	histogram, err := exec.CommandContext(s.b.Context(), "jcmd", fmt.Sprint(s.cluster.ZooKeeper.Cmd.Process.Pid), "GC.class_histogram").Output()
	require.NoError(s.b, err)
	_, total, _ := bytes.Cut(histogram, []byte("\nTotal"))
	_, err = fmt.Sscan(string(total), new(int), &size)
	require.NoError(s.b, err)
	return size
}

// BenchmarkSizing measures ZooKeeper's heap for each extent and segment, and a bookie's files and bytes for
// each GiB. docs/performance.md works out a large cluster's needs from those costs.
func BenchmarkSizing(b *testing.B) {
	const count = 30_000
	inZooKeeper := func(build func(*site, int)) func(*testing.B) {
		return func(b *testing.B) {
			s := newSite(b)
			before := s.zooKeeperHeap()
			build(s, count)
			b.ReportMetric((s.zooKeeperHeap()-before)/count, "ZooKeeper-bytes-each")
		}
	}
	b.Run("Extents", inZooKeeper((*site).manyExtents))
	b.Run("Segments", inZooKeeper((*site).manySegments))
	b.Run("Tables", func(b *testing.B) {
		const gib = 2
		s := newSite(b)
		s.pattern = harness.RandomBytes(1, 4<<20)
		_, err := s.fill(s.clients[0], "0", tier2.CreateOptions{}, gib<<30/len(s.pattern))
		require.NoError(b, err)
		var files, size float64
		for _, bookie := range s.cluster.Bookies {
			bookie.Kill()
			require.NoError(b, filepath.Walk(bookie.Dir, func(path string, info fs.FileInfo, err error) error {
				if kind := filepath.Ext(path); err == nil && (kind == ".sst" || kind == ".blob") {
					files, size = files+1, size+float64(info.Size())
				}
				return err
			}))
		}
		b.ReportMetric(files/3/gib, "files/GiB")
		b.ReportMetric(size/3/(gib<<30), "stored-bytes/byte")
	})
}
