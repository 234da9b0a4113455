//go:build linux

package bench

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	workloads "github.com/daybook-storage/daybook/internal/node/bench"
)

const (
	// disk is the name under which -only selects the disk's ceiling.
	disk = "ceiling"
	// diskBlock is what a job writes before each sync.
	diskBlock = 4 << 20
	// passBytes bounds what a measurement has on the disk at once. The run's three replicas are still there,
	// and together they must stay under 12 GiB.
	passBytes = 2 * largestRun
)

// diskWay is one way to write synced data: jobs that each append to a file of their own, and sync after each block.
type diskWay struct {
	jobs                 int
	direct, preallocated bool
}

// fastestWay tries each way for a second.
func fastestWay(b *testing.B) (fastest *diskWay) {
	best := 0.0
	for _, jobs := range []int{1, 3, 12} {
		for _, direct := range []bool{false, true} {
			for _, preallocated := range []bool{false, true} {
				way := diskWay{jobs, direct, preallocated}
				rate := way.rate(b, time.Second)
				fmt.Printf("%+v: %.0f MiB/s\n", way, rate)
				if rate > best {
					best, fastest = rate, &way
				}
			}
		}
	}
	return fastest
}

// rate writes for a while, and returns the MiB per second. Removing the files between passes is not timed.
func (w diskWay) rate(b *testing.B, duration time.Duration) float64 {
	total := result{Measurement: &adminv1.Measurement{}}
	for time.Duration(total.ElapsedNs) < duration {
		pass := w.pass(b, duration-time.Duration(total.ElapsedNs))
		total.Bytes += pass.Bytes
		total.ElapsedNs += pass.ElapsedNs
		if pass.Bytes < passBytes {
			break
		}
	}
	return total.mibPerSecond()
}

// pass writes for a while or until it has written passBytes, and removes its files.
func (w diskWay) pass(b *testing.B, duration time.Duration) result {
	block, err := unix.Mmap(-1, 0, diskBlock, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(b, err)
	defer func() { _ = unix.Munmap(block) }()
	_ = unix.Madvise(block, unix.MADV_HUGEPAGE) // small pages work too
	_, _ = rand.Read(block)                     // never fails

	dir := b.TempDir()
	run := workloads.Start(disk, workloads.Limits{Bytes: passBytes, Duration: duration})
	require.NoError(b, workloads.InParallel(w.jobs, func() error { return w.job(run, filepath.Join(dir, rand.Text()), block) }))
	require.NoError(b, os.RemoveAll(dir))
	unix.Sync()
	return result{Measurement: run.Result()}
}

func (w diskWay) job(run *workloads.Run, path string, block []byte) error {
	const step = 32 * diskBlock
	flags := os.O_CREATE | os.O_WRONLY
	if w.direct {
		flags |= unix.O_DIRECT
	}
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return err
	}
	var written int64
	return errors.Join(run.Repeat(len(block), func() error {
		if w.preallocated && written%step == 0 {
			if err := unix.Fallocate(int(file.Fd()), 0, written, step); err != nil {
				return err
			}
		}
		written += int64(len(block))
		_, err := file.Write(block)
		return cmp.Or(err, unix.Fdatasync(int(file.Fd())))
	}), file.Close())
}
