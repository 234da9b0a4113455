package rpc

import (
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// EntryBuffer returns an empty pooled buffer with room for size bytes. A bookie builds the entries
// of a ReadResponse in one, and the codec returns it to the pool once the response is sent.
func EntryBuffer(size int) []byte { return (*buffers.Shared.Get(size))[:0] }

// Borrowed wraps a message that is about to be received. Passed to RecvMsg, it has the codec keep the
// message's large fields in a pooled buffer, until Release. gRPC's own codec would see just the message.
type Borrowed struct {
	proto.Message
	// Local is set if the message is the reply of a local Read, and so was never encoded.
	Local  bool
	buffer *[]byte
}

// Borrow is a call option that has a unary call's reply kept in the pooled buffer of a Borrowed. The
// Borrowed's Message is not used, and may be nil.
type Borrow struct {
	grpc.CallOption
	into *Borrowed
}

// Option returns the call option that keeps the reply's buffer in b, until b.Release.
func (b *Borrowed) Option() Borrow { return Borrow{grpc.ForceCodecV2(codec{into: b}), b} }

// Take keeps the EntryBuffer of a local call's reply in the Borrowed, so that Release returns it to the pool.
// A local call has no codec to do that.
func (b Borrow) Take(entries []byte) {
	b.into.buffer = &entries
	b.into.Local = true
}

// Release returns the buffer to the pool, after which the message's bytes must not be used.
// Without a Release, the garbage collector frees the buffer.
func (b *Borrowed) Release() {
	if b.buffer != nil {
		buffers.Shared.Put(b.buffer)
		b.buffer = nil
	}
}
