package rpc

import (
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// EntryBuffer is empty, with room for size bytes. It suits the entries of a bookie's
// ReadResponse, which go back to the pool once they are sent.
func EntryBuffer(size int) []byte { return (*buffers.Shared.Get(size))[:0] }

// Borrowed has RecvMsg put a message's bulk fields in a pooled buffer. To gRPC's own codec it is just the message.
type Borrowed struct {
	proto.Message
	// Local is set if the message was made in this process, and never encoded.
	Local  bool
	buffer *[]byte
}

// Borrow is a call option that does the same for a unary call's reply, whatever its Message.
type Borrow struct {
	grpc.CallOption
	into *Borrowed
}

// Option returns the Borrow that fills b.
func (b *Borrowed) Option() Borrow { return Borrow{grpc.ForceCodecV2(codec{into: b}), b} }

// Take is for a call that passes no codec: it hands over the reply's EntryBuffer.
func (b Borrow) Take(entries []byte) { b.into.buffer, b.into.Local = &entries, true }

// Release ends all use of the message's bytes. It is optional.
func (b *Borrowed) Release() {
	if b.buffer != nil {
		buffers.Shared.Put(b.buffer)
		b.buffer = nil
	}
}
