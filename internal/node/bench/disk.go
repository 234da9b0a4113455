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
	diskJobs     = 3
	diskBlock    = 1 << 20
	maxDiskBytes = 2 << 30
)

// Disk appends to files in dir, with an fdatasync after each write.
func Disk(ctx context.Context, dir string, limits Limits) ([]*adminv1.Measurement, error) {
	usage, err := vfs.Default.GetDiskUsage(dir)
	if err != nil {
		return nil, err
	}
	limits.Bytes = min(limits.Bytes, maxDiskBytes, int64(usage.AvailBytes/4))
	var results []*adminv1.Measurement
	for _, workload := range []struct {
		name        string
		jobs, block int
		limits      Limits
	}{{DiskSync, 1, 1 << 10, limits.Lone(1 << 10)}, {DiskWrite, diskJobs, diskBlock, limits}} {
		payloads := NewPayloads(workload.block)
		var numbers atomic.Int64
		run := Start(workload.name, workload.limits)
		err := InParallel(workload.jobs, func() error {
			path := filepath.Join(dir, fmt.Sprintf("bench-%d.tmp", numbers.Add(1)))
			file, err := vfs.Default.Create(path, vfs.WriteCategoryUnspecified)
			if err != nil {
				return err
			}
			// Unlinked at once, so that not even a crash leaves it behind.
			return errors.Join(vfs.Default.Remove(path), run.Repeat(workload.block, func() error {
				_, err := file.Write(payloads.Get(numbers.Add(1)))
				return cmp.Or(err, file.SyncData(), ctx.Err())
			}), file.Close())
		})
		if err != nil {
			return nil, err
		}
		results = append(results, run.Result())
	}
	return results, nil
}
