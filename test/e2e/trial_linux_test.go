package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/test/harness"
)

func TestTrialStartsSmall(t *testing.T) {
	server, ctl := standalone(t, "--bookies", "3", "--disk-reserve", fmt.Sprint(bookie.DefaultDiskReserve))
	ctl.Run(string(harness.RandomBytes(1, 37e6)), "segment", "put", "s", "-")
	server.Kill() // so that no file comes or goes while they are counted
	taken := allocatedBytes(t, server.Dir)
	t.Logf("%d MiB", taken>>20)
	// Two copies were acknowledged. Three take 106 MiB, and the three ballasts 96.
	require.Greater(t, taken, int64(2*37e6))
	require.Less(t, taken, int64(256<<20))
}

func TestBallastGrowsWithTheDataUpToHalfOfTheReserve(t *testing.T) {
	server, ctl := standalone(t, "--disk-reserve", "96MiB")
	ballast := filepath.Join(server.Dir, "ballast")
	require.InDelta(t, 32<<20, allocatedBytes(t, ballast), 1<<20)
	ctl.Run(string(harness.RandomBytes(1, 130<<20)), "segment", "put", "s", "-")
	harness.Await(t, "the ballast grows", func() bool { return allocatedBytes(t, ballast) >= 48<<20 })
	require.InDelta(t, 48<<20, allocatedBytes(t, ballast), 1<<20)
}

// allocatedBytes returns the space that a file or a directory takes on the disk, preallocated space included.
func allocatedBytes(t *testing.T, root string) (total int64) {
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := os.Lstat(path)
		if err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return err
	}))
	return total
}
