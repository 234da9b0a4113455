//go:build linux

package bench

import (
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	floorprogram "github.com/daybook-storage/daybook/bench/floor"
	"github.com/daybook-storage/daybook/bench/order"
	"github.com/daybook-storage/daybook/test/harness"
)

// collectionTime is more than either system takes to free a little deleted data.
const collectionTime = 15 * time.Second

// undeletable is by how much the space that a server frees may fall short of what was deleted. Daybook keeps its
// write-ahead log and preallocates, and BookKeeper keeps its current entry log.
var undeletable = map[string]int64{daybook: 128 << 20, bookKeeper: 256 << 20}

// deleteWritten deletes what a driver has written, and waits until it has left the disks. A virtual disk may be
// several times as fast while its files fit its host's memory, so a measurement would otherwise pay for those before it.
// The release and JetStream delete nothing.
func (c *cluster) deleteWritten(d *driver) {
	switch c.system {
	case daybook, bookKeeper:
		c.writtenOnceIdle()
		before := map[string]int64{}
		for _, s := range c.servers {
			before[s.dir] = c.bytesIn(s.dir)
		}
		deleted := d.do(order.Order{Kind: order.Delete}).Bytes
		expected := deleted*9/10 - undeletable[c.system]
		if deleted > 0 && expected <= 0 {
			// So little does not show in the files' sizes, but freeing it would still disturb a measurement.
			c.pause(collectionTime)
		}
		for dir, size := range before {
			harness.Await(c, "the deleted data has left "+dir, func() bool { return size-c.bytesIn(dir) >= expected })
		}
		c.writtenOnceIdle()
	case floor:
		for _, s := range c.servers {
			require.NoError(c, os.RemoveAll(filepath.Join(s.dir, floorprogram.StoreFile)))
		}
	}
	unix.Sync()
}

func (c *cluster) bytesIn(dir string) (total int64) {
	require.NoError(c, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		// A compaction may have removed it.
		if info, err := os.Stat(path); err == nil {
			total += info.Size()
		}
		return nil
	}))
	return total
}
