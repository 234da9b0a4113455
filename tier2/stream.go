package tier2

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/priority"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

// linger is how long a pipeline keeps its stream with nothing to send.
const linger = time.Second

// bulkBytes is the size of a write from which its stream asks for a dedicated connection.
const bulkBytes = 256 << 10

// writerID numbers the writes of one pipeline. If the pipeline closes without a failure, a later one may use
// the id again, and numbers on from there.
type writerID struct {
	id       []byte
	sequence uint64
}

// outgoingWrite is a write that is not acknowledged yet.
type outgoingWrite struct {
	sequence uint64
	// offset is nil for an append.
	offset *int64
	// knownLength is a length that the segment had reached before the write was first sent.
	knownLength int64
	data        []byte
	done        func(offset int64, err error)
}

// writePipeline sends the writes of one Writer, or the one write of an Append, through a failover.Pipeline,
// whose Protocol it is. After a failure the writes are sent again unchanged. The segment recognises
// those that it has by their writer id and sequence, and answers them as it did the first time.
type writePipeline struct {
	pipeline *failover.Pipeline[*outgoingWrite]
	client   *Client
	handle   Handle
	writer   *writerID
	// isBulk is set once a write has had at least bulkBytes.
	isBulk atomic.Bool
	// failed is closed once the pipeline has failed.
	failed chan struct{}
}

func (c *Client) newPipeline(ctx context.Context, handle Handle) *writePipeline {
	p := &writePipeline{client: c, handle: handle, failed: make(chan struct{})}
	select {
	case p.writer = <-c.idleWriters:
	default:
		p.writer = &writerID{id: newToken()}
	}
	p.pipeline = failover.NewPipeline(ctx, c.gateways, handle.Incarnation, p, failover.Idleness{After: linger})
	return p
}

// submit queues a write. Unless it returns an error, done is called once, in order. It is not safe for concurrent use.
func (p *writePipeline) submit(data []byte, offset *int64, done func(int64, error)) error {
	knownLength, _ := p.client.lengths.Get(p.handle.Incarnation)
	p.writer.sequence++
	if len(data) >= bulkBytes {
		p.isBulk.Store(true)
	}
	return p.pipeline.Submit(&outgoingWrite{sequence: p.writer.sequence, offset: offset, knownLength: knownLength, data: data, done: done})
}

func (p *writePipeline) err() error { return p.pipeline.Err() }

// close returns the first failure once every write is answered. Call it once.
func (p *writePipeline) close() error {
	if err := p.pipeline.Close(); err != nil {
		// A copy of a failed write may still be on its way under this writer id, so the id is not used again.
		return err
	}
	select {
	case p.client.idleWriters <- p.writer:
	default:
	}
	return nil
}

func (p *writePipeline) Connect(ctx context.Context, conn grpc.ClientConnInterface) (failover.Stream[*outgoingWrite], *failover.Answer, error) {
	var options []grpc.CallOption
	if p.isBulk.Load() {
		options = append(options, rpc.Bulk)
	}
	call, err := storagev1.NewStorageServiceClient(conn).Write(ctx, options...)
	if err != nil {
		return nil, nil, err
	}
	return &writeStream{StorageService_WriteClient: call, handle: handleMessage(p.handle), writerID: p.writer.id}, nil, nil
}

// BatchSize is one, so that a write counts as sent only once its own sending has begun.
func (p *writePipeline) BatchSize([]*outgoingWrite) int { return 1 }

func (p *writePipeline) Acknowledged(writes []*outgoingWrite, offset int64) {
	write := writes[0] // each answer is for one write
	p.client.lengths.Add(p.handle.Incarnation, offset+int64(len(write.data)))
	write.done(offset, nil)
}

func (p *writePipeline) BadAnswer(failover.Answer, int) error {
	return status.Error(codes.Internal, "the gateway answered a write that was not sent")
}

// Refused reports whether the server has refused the write. A refusal with MaybeApplied set counts too, unless
// it is Unavailable: it is not retried, so its flag reaches Explain without the pipeline having to remember
// it.
func (p *writePipeline) Refused(err error) bool {
	refusal, answered := failure.FromStatus(err)
	return answered && (status.Code(err) != codes.Unavailable || !refusal.MaybeApplied)
}

// Explain returns finalError's result, and closes p.failed if that is an error. It runs under the pipeline's lock, so
// whoever gets the failure from another call finds the channel closed.
func (p *writePipeline) Explain(err error, pending []*outgoingWrite, maybeStored bool) error {
	err = p.finalError(err, pending, maybeStored)
	if err != nil {
		close(p.failed)
	}
	return err
}

// finalError corrects MaybeApplied in the server's refusal of the oldest write by what only the client knows:
// whether an earlier copy of that write could have been stored. If none could, and the server has refused only
// because it has forgotten some writers, finalError updates the writes' known length and returns nil to send them again.
func (p *writePipeline) finalError(err error, pending []*outgoingWrite, maybeStored bool) error {
	err = typedError(p.handle.Name, err)
	refusal, ok := errors.AsType[*Error](err)
	if !ok {
		return err
	}
	switch {
	case errors.Is(refusal.Kind, ErrOutcomeUnknown) && !maybeStored && pending[0].knownLength < refusal.Length:
		// The segment has forgotten some writers, and cannot rule out that it has this write.
		// But no copy was sent before, so the writes are sent again with the length that it has now.
		for _, write := range pending {
			write.knownLength = refusal.Length
		}
		return nil
	case errors.Is(refusal.Kind, ErrSealed), errors.Is(refusal.Kind, ErrNotOwner), errors.Is(refusal.Kind, ErrBadOffset):
		// The segment looks for a duplicate before it gives these, so it is unsure only if it has forgotten the writer.
		refusal.MaybeApplied = refusal.MaybeApplied && maybeStored
	default:
		refusal.MaybeApplied = refusal.MaybeApplied || maybeStored
	}
	return err
}

func (p *writePipeline) Failed(writes []*outgoingWrite, err error) {
	for _, write := range writes {
		write.done(0, err)
	}
}

// writeStream is one Write call.
type writeStream struct {
	storagev1.StorageService_WriteClient
	// handle goes with the first write, and is nil after that.
	handle   *storagev1.Handle
	writerID []byte
}

func (s *writeStream) Send(batch []*outgoingWrite) error {
	write := batch[0]
	header := &storagev1.WriteHeader{
		Length: int64(len(write.data)), Offset: write.offset, WriterId: s.writerID, Sequence: write.sequence, KnownLength: new(write.knownLength),
	}
	handle := s.handle
	s.handle = nil
	return wire.SendWrite(s.StorageService_WriteClient, handle, header, write.data)
}

func (s *writeStream) Receive() (failover.Answer, error) {
	response, err := s.Recv()
	// This process may share its cores with the servers, whose logs a long send would hold up.
	if response.GetPaced() {
		priority.NoteAppend()
	}
	return failover.Answer{Count: 1, Position: response.GetOffset(), Holder: response.GetHolder()}, err
}
