package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
)

const (
	// The throughput workload writes diskJobs files at once, diskBlock bytes at a time.
	diskJobs     = 3
	diskBlock    = 1 << 20
	maxDiskBytes = 2 << 30
)

// Disk measures the disk under dir by appending to files, with an fdatasync after each write. It measures
// first the latency of small writes, and then the throughput of large ones. Each workload writes at most
// maxDiskBytes, or a quarter of the free space.
func Disk(ctx context.Context, dir string, limits Limits) ([]*adminv1.Measurement, error) {
	usage, err := vfs.Default.GetDiskUsage(dir)
	if err != nil {
		return nil, err
	}
	limits.Bytes = min(limits.Bytes, maxDiskBytes, int64(usage.AvailBytes/4))
	workloads := []struct {
		name        string
		jobs, block int
		limits      Limits
	}{
		{DiskSync, 1, 1 << 10, limits.lone(1 << 10)},
		{DiskWrite, diskJobs, diskBlock, limits},
	}

	var results []*adminv1.Measurement
	for _, workload := range workloads {
		payloads := NewPayloads(workload.block)
		var numbers atomic.Int64 // numbers both the files and the payloads
		run := Start(workload.name, workload.limits)
		err := InParallel(workload.jobs, func() error {
			path := filepath.Join(dir, fmt.Sprintf("bench-%d.tmp", numbers.Add(1)))
			file, err := vfs.Default.Create(path, vfs.WriteCategoryUnspecified)
			if err != nil {
				return err
			}
			// Unlink the file at once, so that not even a crash leaves it behind.
			removeErr := vfs.Default.Remove(path)
			runErr := run.Repeat(workload.block, func() error {
				_, writeErr := file.Write(payloads.Get(numbers.Add(1)))
				syncErr := file.SyncData()
				return cmp.Or(writeErr, syncErr, ctx.Err())
			})
			return errors.Join(removeErr, runErr, file.Close())
		})
		if err != nil {
			return nil, err
		}
		results = append(results, run.Result())
	}
	return results, nil
}
