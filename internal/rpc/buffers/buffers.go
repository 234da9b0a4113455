// Package buffers is the pool of the memory that entries pass through, in gRPC, the engine and the Kafka broker.
// gRPC's own pool would not do: it clears each buffer before it is overwritten anyway,
// and has no size between 32 KiB and 1 MiB.
package buffers

import (
	"math/bits"
	"sync"
	"time"
)

// maxPooledBytes covers the Kafka broker's requests and responses, and leaves rare, larger buffers to the garbage collector.
const maxPooledBytes = 16 << 20

// Shared is the process's pool.
var Shared = &Pool{}

func init() { Shared.large.keepTrimmed(time.Now()) }

// Pool keeps buffers in size classes, four for each power of two, so a buffer is at most a quarter too large.
type Pool struct {
	large shelf
	// classes has the small buffers, and the large ones for which the shelf has no room.
	classes [4 * bits.UintSize]sync.Pool
}

// classOf returns the smallest class that fits length, and the size of its buffers.
// The class is given by the position of the highest bit and the two bits after it.
func classOf(length int) (class, size int) {
	last := max(length, 256) - 1
	shift := bits.Len(uint(last)) - 3
	return 4*shift + last>>shift, (last>>shift + 1) << shift
}

// Get returns a buffer of that length. It is not cleared, and has whatever its last user left in it.
func (p *Pool) Get(length int) *[]byte {
	if length > maxPooledBytes {
		return new(make([]byte, length))
	}
	class, size := classOf(length)
	var buffer *[]byte
	if size >= minShelvedBytes {
		buffer = p.large.take(class)
	}
	if buffer == nil {
		buffer, _ = p.classes[class].Get().(*[]byte)
	}
	if buffer == nil {
		buffer = new(make([]byte, size))
	}
	*buffer = (*buffer)[:length]
	return buffer
}

// Put returns a buffer to the pool, after which its bytes must not be used. A buffer that is not put back is simply garbage.
func (p *Pool) Put(buffer *[]byte) {
	if wipeReturned {
		clear(*buffer)
	}
	class, size := classOf(cap(*buffer))
	if size > maxPooledBytes || size != cap(*buffer) {
		return
	}
	if size < minShelvedBytes || !p.large.put(class, buffer) {
		p.classes[class].Put(buffer)
	}
}
