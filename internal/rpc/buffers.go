package rpc

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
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
	Local bool
	// IsLatest is set by a server's stream if it knows that no later message arrived together with this one.
	IsLatest bool
	buffer   *[]byte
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

// Loan collects the pooled buffers of the replies that a reader has been given, so that it can return them when it is
// done with their entries. It is not safe for concurrent use.
type Loan struct{ replies []*Borrowed }

type loanKey struct{}

// Attach returns a context whose reads of a ledger borrow their memory, and add it to the Loan.
func (l *Loan) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, loanKey{}, l)
}

// LoanOf returns the Loan that is attached to ctx, or nil.
func LoanOf(ctx context.Context) *Loan {
	loan, _ := ctx.Value(loanKey{}).(*Loan)
	return loan
}

// Add adds a reply to the Loan.
func (l *Loan) Add(reply *Borrowed) { l.replies = append(l.replies, reply) }

// Release returns all the buffers. Without a Release, the garbage collector frees them.
func (l *Loan) Release() {
	for _, reply := range l.replies {
		reply.Release()
	}
	l.replies = nil
}

// MessageOf returns the message that is passed to SendMsg or RecvMsg, without a Tracked or Borrowed around it.
func MessageOf(value any) any {
	switch wrapper := value.(type) {
	case Tracked:
		return wrapper.Message
	case *Borrowed:
		return wrapper.Message
	}
	return value
}

// Tracked wraps a message that is about to be sent. SendMsg returns as soon as gRPC has queued a message, and
// a Tracked one tells its sender when it has left that queue.
type Tracked struct {
	proto.Message
	// Buffer, if set, is a pooled buffer that the message points into. It goes back to the pool with Sent.
	Buffer *[]byte
	// Sent is closed once gRPC has written the message, and perhaps when it has dropped it.
	Sent chan struct{}
}

// markerArray backs every marker. gRPC reports the freeing only of buffers with more than 1 KiB of capacity.
var markerArray [2 << 10]byte

// marker returns an empty piece to put after the encoded message. gRPC frees a message's pieces in order.
func (t Tracked) marker() mem.Buffer {
	return mem.NewBuffer(new(markerArray[:0]), markerPool{buffer: t.Buffer, sent: t.Sent})
}

// markerPool is the pool to which gRPC returns a marker. It does not keep the message, which may point into
// far more memory than its encoding takes.
type markerPool struct {
	buffer *[]byte
	sent   chan struct{}
}

func (markerPool) Get(length int) *[]byte { return buffers.Shared.Get(length) }

func (p markerPool) Put(*[]byte) {
	if p.buffer != nil {
		buffers.Shared.Put(p.buffer)
	}
	close(p.sent)
}
