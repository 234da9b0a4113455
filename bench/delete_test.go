//go:build linux

package bench

import (
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	floorprogram "github.com/daybook-storage/daybook/bench/floor"
	"github.com/daybook-storage/daybook/bench/order"
	"github.com/daybook-storage/daybook/test/harness"
)

// undeletable is what may stay on each server, because it shares a file with what comes next: Daybook's last table,
// or BookKeeper's last entry log.
var undeletable = map[string]int64{daybook: 128 << 20, bookKeeper: 256 << 20}

// deleteWritten deletes what a driver has written, and waits until it has left the disks. A virtual disk may be
// several times as fast while its files fit its host's memory, so a measurement would otherwise pay for those before it.
// The release and JetStream delete nothing.
func (c *cluster) deleteWritten(d *driver) {
	switch c.system {
	case daybook, bookKeeper:
		c.writtenOnceIdle()
		before := c.storedBytes()
		deleted := d.do(order.Order{Kind: order.Delete}).Bytes
		expected := int64(len(c.servers)) * (deleted*9/10 - undeletable[c.system])
		harness.Await(c, "the deleted data has left the disks", func() bool { return before-c.storedBytes() >= expected })
		c.writtenOnceIdle()
	case floor:
		for _, s := range c.servers {
			require.NoError(c, os.RemoveAll(filepath.Join(s.dir, floorprogram.StoreFile)))
		}
	}
	unix.Sync()
}

func (c *cluster) storedBytes() (total int64) {
	for _, s := range c.servers {
		require.NoError(c, filepath.WalkDir(s.dir, func(path string, _ fs.DirEntry, _ error) error {
			// A compaction may have removed it.
			if info, err := os.Stat(path); err == nil {
				total += info.Size()
			}
			return nil
		}))
	}
	return total
}
