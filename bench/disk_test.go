//go:build linux

package bench

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	workloads "github.com/daybook-storage/daybook/internal/node/bench"
)

const (
	disk       = "disk"
	directDisk = "direct disk"
)

func diskLimits() workloads.Limits {
	return workloads.Limits{Bytes: int64(largestRun * *scale), Duration: 4 * time.Second}
}

// cachedRate measures the disk's rate through the page cache, with three jobs that each write 1 MiB and sync
// it, again and again.
func cachedRate(b *testing.B) float64 {
	results, err := workloads.Disk(b.Context(), b.TempDir(), diskLimits())
	require.NoError(b, err)
	return result{results[1]}.mibPerSecond()
}

// directRate is like cachedRate, but bypasses the page cache, as Daybook does when it writes tables.
func directRate(b *testing.B) float64 {
	const jobs, hugePage = 3, 2 << 20
	memory, err := unix.Mmap(-1, 0, hugePage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(b, err)
	defer func() { _ = unix.Munmap(memory) }()
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // small pages work too
	block, dir := memory[:1<<20], b.TempDir()
	_, _ = rand.Read(block) // never fails
	run := workloads.Start(directDisk, diskLimits())
	require.NoError(b, workloads.InParallel(jobs, func() error {
		file, err := os.OpenFile(filepath.Join(dir, rand.Text()), os.O_CREATE|os.O_WRONLY|unix.O_DIRECT, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(os.Remove(file.Name()), run.Repeat(len(block), func() error {
			_, err := file.Write(block)
			return cmp.Or(err, unix.Fdatasync(int(file.Fd())))
		}), file.Close())
	}))
	return result{run.Result()}.mibPerSecond()
}
