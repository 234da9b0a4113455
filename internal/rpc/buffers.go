package rpc

import (
	"math/bits"
	"sync"
)

// maxPooledBytes leaves rare, large buffers to the garbage collector.
const maxPooledBytes = 2 * FrameBytes

// buffers replaces gRPC's pool, which clears each buffer that it is about to
// overwrite, and has no size between 32 KiB and 1 MiB.
var buffers = &bufferPool{}

// bufferPool has a tier for each power of two.
type bufferPool struct{ tiers [bits.UintSize]sync.Pool }

func tierOf(size int) int { return bits.Len(uint(max(size, 256) - 1)) }

func (p *bufferPool) Get(length int) *[]byte {
	if length > maxPooledBytes {
		return new(make([]byte, length))
	}
	buffer, ok := p.tiers[tierOf(length)].Get().(*[]byte)
	if !ok {
		buffer = new(make([]byte, 1<<tierOf(length)))
	}
	*buffer = (*buffer)[:length]
	return buffer
}

func (p *bufferPool) Put(buffer *[]byte) {
	if size := cap(*buffer); size <= maxPooledBytes && size == 1<<tierOf(size) {
		p.tiers[tierOf(size)].Put(buffer)
	}
}
