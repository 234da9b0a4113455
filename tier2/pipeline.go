package tier2

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/background"
)

// linger is how long a pipeline keeps its stream with nothing to send.
const linger = time.Second

// writerID numbers one pipeline's writes, and then the next one's.
type writerID struct {
	id       []byte
	sequence uint64
}

type outgoingWrite struct {
	sequence    uint64
	offset      *int64
	knownLength int64
	data        []byte
	done        func(offset int64, err error)
	// sent is set while the current stream has it, and doubtful once a stream
	// that had it broke without a verdict.
	sent, doubtful bool
}

// pipeline sends writes in order and keeps each until it is answered. When a
// stream breaks it sends them again, unchanged, and the segment recognises those
// that it has. Its callers bound how many there are.
type pipeline struct {
	client *Client
	ctx    context.Context
	handle Handle
	wake   chan struct{}
	active sync.WaitGroup
	// failed is closed once failure is set.
	failed chan struct{}

	mu      sync.Mutex
	writer  *writerID
	pending []*outgoingWrite
	running bool
	closing bool
	failure error
}

func (c *Client) newPipeline(ctx context.Context, handle Handle) *pipeline {
	p := &pipeline{client: c, ctx: ctx, handle: handle, wake: make(chan struct{}, 1), failed: make(chan struct{})}
	select {
	case p.writer = <-c.idleWriters:
	default:
		p.writer = &writerID{id: newToken()}
	}
	return p
}

// submit calls done once, in order, unless it returns an error.
func (p *pipeline) submit(data []byte, offset *int64, last bool, done func(int64, error)) error {
	knownLength, _ := p.client.lengths.Get(p.handle.Incarnation)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failure != nil {
		return p.failure
	}
	p.writer.sequence++
	p.pending = append(p.pending, &outgoingWrite{sequence: p.writer.sequence, offset: offset, knownLength: knownLength, data: data, done: done})
	p.closing = last
	if !p.running {
		p.running = true
		p.active.Go(p.run)
	}
	background.Signal(p.wake)
	return nil
}

// close returns the first failure once every write is answered. Call it once.
func (p *pipeline) close() error {
	p.mu.Lock()
	p.closing = true
	p.mu.Unlock()
	background.Signal(p.wake)
	p.active.Wait()
	// After a failure, a copy of a write may still be on its way under this id.
	if p.failure == nil {
		select {
		case p.client.idleWriters <- p.writer:
		default:
		}
	}
	return p.failure
}

func (p *pipeline) run() {
	for more := true; more; {
		more = p.conclude(errorOf(p.handle.Name, p.client.gateways.Do(p.ctx, p.attempt)))
	}
}

// conclude takes the outcome of a run of attempts, and reports whether to start another.
func (p *pipeline) conclude(err error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.pending) > 0 && err != nil && !p.reconsider(err) {
		p.failure = err
		close(p.failed)
		for _, write := range p.pending {
			write.done(0, err)
		}
		p.pending = nil
	}
	p.running = len(p.pending) > 0
	return p.running
}

// reconsider adds to the verdict on the oldest write what only the client knows:
// whether an earlier copy of it could have been stored. It reports whether the
// write can be sent again.
func (p *pipeline) reconsider(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	if !ok {
		return false
	}
	oldest := p.pending[0]
	switch {
	case errors.Is(failure.Kind, ErrOutcomeUnknown) && !oldest.doubtful && oldest.knownLength < failure.Length:
		// The segment has forgotten some writers, but this write is a first copy.
		for _, write := range p.pending {
			write.knownLength = failure.Length
		}
		return true
	case errors.Is(failure.Kind, ErrSealed), errors.Is(failure.Kind, ErrNotOwner), errors.Is(failure.Kind, ErrBadOffset):
		// These come after the check for a duplicate.
		failure.MaybeApplied = failure.MaybeApplied && oldest.doubtful
	default:
		failure.MaybeApplied = failure.MaybeApplied || oldest.doubtful
	}
	return false
}

func (p *pipeline) attempt(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := storagev1.NewStorageServiceClient(conn).Write(ctx)
	if err != nil {
		return err
	}
	var sender sync.WaitGroup
	sender.Go(func() { p.send(ctx, stream) })
	err = p.receive(stream, progress)
	cancel()
	sender.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	// A verdict that ends the call says for itself whether the write may be stored.
	verdict, ok := errors.AsType[*Error](errorOf(p.handle.Name, err))
	refused := ok && (status.Code(err) != codes.Unavailable || !verdict.MaybeApplied)
	for _, write := range p.pending {
		write.doubtful, write.sent = write.doubtful || write.sent && !refused, false
	}
	if len(p.pending) == 0 {
		return nil
	}
	return err
}

// send leaves errors to receive, which gets the stream's status.
func (p *pipeline) send(ctx context.Context, stream storagev1.StorageService_WriteClient) {
	idle := time.NewTimer(linger)
	defer idle.Stop()
	for handle := handleMessage(p.handle); ; {
		header, data, unanswered, closing := p.takeUnsent()
		switch {
		case header != nil:
			if sendWrite(stream, handle, header, data) != nil {
				return
			}
			handle = nil
			continue
		case closing:
			_ = stream.CloseSend() // never fails
			return
		}
		idle.Reset(linger)
		select {
		case <-p.wake:
		case <-idle.C:
			if unanswered == 0 {
				_ = stream.CloseSend()
				return
			}
		case <-ctx.Done():
			return
		}
	}
}

func (p *pipeline) takeUnsent() (_ *storagev1.WriteHeader, data []byte, unanswered int, closing bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.pending, func(write *outgoingWrite) bool { return !write.sent })
	if i < 0 {
		return nil, nil, len(p.pending), p.closing
	}
	write := p.pending[i]
	write.sent = true
	return &storagev1.WriteHeader{
		Length: int64(len(write.data)), Offset: write.offset,
		WriterId: p.writer.id, Sequence: write.sequence, KnownLength: new(write.knownLength),
	}, write.data, len(p.pending), p.closing
}

func (p *pipeline) receive(stream storagev1.StorageService_WriteClient, progress func()) error {
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		progress()
		if err := p.acknowledge(response.Offset); err != nil {
			return err
		}
	}
}

func (p *pipeline) acknowledge(offset int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.pending) == 0 || !p.pending[0].sent {
		return status.Error(codes.Internal, "the gateway answered a write that was not sent")
	}
	write := p.pending[0]
	p.pending[0], p.pending = nil, p.pending[1:]
	p.client.lengths.Add(p.handle.Incarnation, offset+int64(len(write.data)))
	write.done(offset, nil)
	return nil
}
