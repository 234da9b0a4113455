package rpc

import (
	"math/bits"
	"sync"

	"google.golang.org/protobuf/proto"
)

// maxPooledBytes leaves rare, large buffers to the garbage collector.
const maxPooledBytes = 2 * FrameBytes

// buffers replaces gRPC's pool, which clears each buffer that it is about to
// overwrite, and has no size between 32 KiB and 1 MiB.
var buffers = &bufferPool{}

// bufferPool has four tiers for each power of two.
type bufferPool struct{ tiers [4 * bits.UintSize]sync.Pool }

func tierOf(length int) (tier, size int) {
	last := max(length, 256) - 1
	shift := bits.Len(uint(last)) - 3
	return 4*shift + last>>shift, (last>>shift + 1) << shift
}

func (p *bufferPool) Get(length int) *[]byte {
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

func (p *bufferPool) Put(buffer *[]byte) {
	if tier, size := tierOf(cap(*buffer)); size <= maxPooledBytes && size == cap(*buffer) {
		p.tiers[tier].Put(buffer)
	}
}

// EntryBuffer is empty, with room for size bytes. It suits the entries of a bookie's
// ReadResponse, which go back to the pool once they are sent.
func EntryBuffer(size int) []byte { return (*buffers.Get(size))[:0] }

// Borrowed has RecvMsg put a message's bulk fields in a pooled buffer. To gRPC's own codec it is just the message.
type Borrowed struct {
	proto.Message
	buffer *[]byte
}

// Release ends all use of the message's bytes. It is optional.
func (b *Borrowed) Release() {
	if b.buffer != nil {
		if wipeReleased {
			clear(*b.buffer)
		}
		buffers.Put(b.buffer)
		b.buffer = nil
	}
}
