// Package buffers lends the memory that entries pass through. It replaces gRPC's pool, which clears
// each buffer that it is about to overwrite, and has no size between 32 KiB and 1 MiB.
package buffers

import (
	"math/bits"
	"sync"
)

// maxPooledBytes covers a full frame, and leaves rare, larger buffers to the garbage collector.
const maxPooledBytes = 2 << 20

// Shared is the process's pool.
var Shared = &Pool{}

// Pool has four tiers for each power of two.
type Pool struct{ tiers [4 * bits.UintSize]sync.Pool }

func tierOf(length int) (tier, size int) {
	last := max(length, 256) - 1
	shift := bits.Len(uint(last)) - 3
	return 4*shift + last>>shift, (last>>shift + 1) << shift
}

// Get returns a buffer with whatever its last user left in it.
func (p *Pool) Get(length int) *[]byte {
	if length > maxPooledBytes {
		return new(make([]byte, length))
	}
	tier, size := tierOf(length)
	buffer, ok := p.tiers[tier].Get().(*[]byte)
	if !ok {
		buffer = new(make([]byte, size))
	}
	*buffer = (*buffer)[:length]
	return buffer
}

// Put ends all use of a buffer's bytes. It is optional.
func (p *Pool) Put(buffer *[]byte) {
	if wipeReturned {
		clear(*buffer)
	}
	if tier, size := tierOf(cap(*buffer)); size <= maxPooledBytes && size == cap(*buffer) {
		p.tiers[tier].Put(buffer)
	}
}
