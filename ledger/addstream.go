package ledger

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/local"
)

// outgoing is one item for an addStream: either an add, with its size and who waits for its answer, or a LAC
// update, which gets no answer.
type outgoing struct {
	add   *bookiev1.Add
	bytes int
	asker
	lac *bookiev1.LacUpdate
}

// owed is an add that the bookie has yet to answer.
type owed struct {
	asker
	bytes int64
	// end is the stream's pushedBytes just after the add.
	end int64
}

// A caller sends its add itself, which saves a hand-over, if at most quietAdds are unanswered, and the bookie has shown that it
// has all but quietBytes of the stream. Send then does not wait, since a socket takes that much at once, and so does gRPC.
// An item counts as its entries and itemBytes.
const (
	quietAdds  = 2
	quietBytes = 8 << 10
	itemBytes  = 64
)

// addStream is the one stream of adds to a bookie, which all of a client's ledgers share. Each message,
// or frame, carries whatever is queued, so a lone add is never delayed. The queue needs no limit of its own,
// because the bookie is skipped if it falls behind by more than twice the client's budget. When the stream fails, all its unanswered adds fail, and the next
// send starts a new stream.
type addStream struct {
	peer   *peer
	ctx    context.Context
	cancel context.CancelCauseFunc
	// wake tells sendFrames that something was queued.
	wake chan struct{}
	// sending is held while a frame is taken from the queue and sent, which keeps the frames in order.
	sending sync.Mutex

	mu     sync.Mutex
	queued []outgoing
	// unanswered has each add that is queued or sent, in order. The bookie answers in that
	// order.
	unanswered []owed
	// owedBytes is the size of those adds, apart from a recovery's. It can pass the client's budget, because a writer that
	// closes or fails lets go of entries that a bookie has yet to answer.
	owedBytes int64
	// pushedBytes counts all items so far, and receivedBytes those up to the last add that was answered.
	pushedBytes, receivedBytes int64
	// direct is the stream once the bookie has answered on it. Until then a Send may wait for a connection. It stays
	// nil for a bookie in this process, whose Send waits for the bookie.
	direct bookiev1.BookieService_AddClient
	// silentSince is when the bookie last answered or, if later, when unanswered last stopped being empty.
	silentSince    time.Time
	ended, skipped bool
}

// send queues an item on the bookie's add stream, and starts a new stream if there is no live one. It never
// blocks, and the item is always answered on another goroutine.
func (p *peer) send(item outgoing) {
	if s := p.push(item); item.add == nil || !s.sendIfQuiet() {
		background.Signal(s.wake)
	}
}

// push is the first half of send. It returns the stream in whose queue the item is.
func (p *peer) push(item outgoing) *addStream {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream == nil || !p.stream.push(item) {
		p.stream = &addStream{peer: p, wake: make(chan struct{}, 1)}
		p.stream.ctx, p.stream.cancel = context.WithCancelCause(p.client.ctx)
		p.stream.push(item)
		go p.stream.run()
	}
	return p.stream
}

// push queues an item, or returns false if the stream has ended.
func (s *addStream) push(item outgoing) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return false
	}
	s.queued = append(s.queued, item)
	s.pushedBytes += int64(item.bytes) + itemBytes
	if item.add != nil {
		if len(s.unanswered) == 0 {
			s.silentSince = time.Now()
		}
		next := owed{asker: item.asker, end: s.pushedBytes}
		if !item.add.Recovery {
			next.bytes = int64(item.bytes)
		}
		s.unanswered = append(s.unanswered, next)
		s.owedBytes += next.bytes
		if c := s.peer.client; s.owedBytes > 2*c.options.MaxBytesInFlight && !s.skipped {
			s.skipped = true
			go c.skip(s.peer)
		}
	}
	return true
}

// sendIfQuiet sends all that is queued if it can do so without waiting, and reports whether it has.
func (s *addStream) sendIfQuiet() bool {
	if !s.sending.TryLock() {
		return false
	}
	defer s.sending.Unlock()
	stream, frame := s.takeQuietFrame()
	if frame != nil {
		_ = stream.Send(frame) // Recv reports the cause
	}
	return frame != nil
}

func (s *addStream) takeQuietFrame() (bookiev1.BookieService_AddClient, *bookiev1.AddRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.direct == nil || len(s.unanswered) > quietAdds || s.pushedBytes-s.receivedBytes > quietBytes {
		return nil, nil
	}
	return s.direct, s.takeFrame()
}

// run serves the stream until it fails, and then fails every unanswered add.
func (s *addStream) run() {
	go s.cancelIfSilent()
	err := s.exchange()
	s.cancel(rpc.Plain(err))
	s.peer.suspect(true)

	s.mu.Lock()
	unanswered := s.unanswered
	s.ended = true
	s.queued, s.unanswered = nil, nil
	s.mu.Unlock()
	for _, add := range unanswered {
		add.answered(context.Cause(s.ctx))
	}
}

// cancelIfSilent cancels the stream once the bookie has owed an answer for BookieTimeout without giving any.
// Cancelling also unblocks a Send that is stuck in flow control.
func (s *addStream) cancelIfSilent() {
	timeout := s.peer.client.options.BookieTimeout
	wait := timeout
	for wait > 0 {
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(wait):
		}
		wait = timeout
		s.mu.Lock()
		if len(s.unanswered) > 0 {
			wait -= time.Since(s.silentSince)
		}
		s.mu.Unlock()
	}
	s.cancel(fmt.Errorf("no answer for %v", timeout))
}

// exchange opens the stream, starts sendFrames, and delivers the bookie's answers until an error occurs.
func (s *addStream) exchange() error {
	service, err := s.peer.connect(s.ctx, s.peer.client.pool)
	if err != nil {
		return err
	}
	ctx := rpc.ForBookie(s.ctx, s.peer.id)
	if s.peer.client.options.Tier1 {
		ctx = rpc.ForLogs(ctx)
	}
	stream, err := service.Add(ctx)
	if err != nil {
		return err
	}
	go s.sendFrames(stream)
	for isFirst := true; ; isFirst = false {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if isFirst && !local.IsLocal(stream) {
			s.mu.Lock()
			s.direct = stream
			s.mu.Unlock()
		}
		if err := s.deliver(response.Results); err != nil {
			return err
		}
	}
}

// sendFrames sends the queued items until the stream ends. It drops the error of a failed Send, because the stream
// reports the real cause to Recv, in exchange.
func (s *addStream) sendFrames(stream bookiev1.BookieService_AddClient) {
	for {
		if s.sendQueued(stream) != nil {
			return
		}
		select {
		case <-s.wake:
		case <-s.ctx.Done():
			return
		}
	}
}

// sendQueued sends frames until the queue is empty.
func (s *addStream) sendQueued(stream bookiev1.BookieService_AddClient) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	for {
		s.mu.Lock()
		frame := s.takeFrame()
		s.mu.Unlock()
		if frame == nil {
			return nil
		}
		if err := stream.Send(frame); err != nil {
			return err
		}
	}
}

// takeFrame removes as many items from the queue as fit in one frame, and at least one. It returns nil if the
// queue is empty. The frame's More flag tells the bookie that another follows at once, so that it can store both
// with one sync. The caller holds mu.
func (s *addStream) takeFrame() *bookiev1.AddRequest {
	if len(s.queued) == 0 {
		return nil
	}

	frame := &bookiev1.AddRequest{}
	n, size := 0, 0
	for n < min(len(s.queued), rpc.FrameItems) {
		item := s.queued[n]
		if n > 0 && size+item.bytes > rpc.FrameBytes {
			break
		}
		if item.add != nil {
			frame.Adds = append(frame.Adds, item.add)
			size += item.bytes
		} else {
			frame.LacUpdates = append(frame.LacUpdates, item.lac)
		}
		n++
	}

	clear(s.queued[:n])
	s.queued = s.queued[n:]
	frame.More = len(s.queued) > 0
	return frame
}

// deliver passes the bookie's results on for the oldest unanswered adds.
func (s *addStream) deliver(results []bookiev1.AddResult) error {
	s.mu.Lock()
	if len(results) > len(s.unanswered) {
		s.mu.Unlock()
		return errors.New("it answered adds that were not sent")
	}
	answered := s.unanswered[:len(results)]
	s.unanswered = s.unanswered[len(results):]
	for _, add := range answered {
		s.owedBytes -= add.bytes
		s.receivedBytes = add.end
	}
	s.silentSince = time.Now()
	s.mu.Unlock()
	for i, result := range results {
		answered[i].answered(protocol.AddError(result))
	}
	clear(answered)
	return nil
}
