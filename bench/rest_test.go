//go:build linux

package bench

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/daybook-storage/daybook/bench/order"
)

const (
	// drainRate is the bytes a second at which a host is taken to empty its cache.
	drainRate = 300 << 20
	// longestRest is below the 40 s after which a gateway forgets the rates of its bulk work.
	longestRest = 30 * time.Second
)

// rest keeps one measurement from paying for the writes of those before it. A virtual disk may take a burst into its
// host's cache, syncs or not, and stall every write once that cache is full. So rest syncs, and then waits until the
// servers have written no more than drainRate on average since the last rest.
func (c *cluster) rest() {
	unix.Sync()
	written := c.transferred("write_bytes") - c.writtenAtRest
	drainTime := time.Duration(written / drainRate * float64(time.Second))
	c.pause(min(max(drainTime-time.Since(c.restedAt), time.Second), longestRest))
	c.restedAt, c.writtenAtRest = time.Now(), c.transferred("write_bytes")
}

func (c *cluster) doAfterRest(o order.Order) result {
	c.rest()
	return c.do(o)
}
