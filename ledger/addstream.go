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
}

// addStream is the one gRPC stream of adds to a bookie, which all of a client's ledgers share. Each message,
// or frame, carries whatever is queued, so a lone add is never delayed. The queue needs no limit of its own,
// because the bookie is skipped if it falls behind by more than twice the client's budget. When the stream fails, all its unanswered adds fail, and the next
// send starts a new stream.
type addStream struct {
	peer   *peer
	ctx    context.Context
	cancel context.CancelCauseFunc
	// wake tells sendFrames that something was queued.
	wake chan struct{}

	mu     sync.Mutex
	queued []outgoing
	// unanswered has each add that is queued or sent, in order. The bookie answers in that
	// order.
	unanswered []owed
	// owedBytes is the size of those adds, apart from a recovery's. It can pass the client's budget, because a writer that
	// closes or fails lets go of entries that a bookie has yet to answer.
	owedBytes int64
	// silentSince is when the bookie last answered or, if later, when unanswered last stopped being empty.
	silentSince    time.Time
	ended, skipped bool
}

// send queues an item on the bookie's add stream, and starts a new stream if there is no live one. It never
// blocks, and the item is always answered on another goroutine.
func (p *peer) send(item outgoing) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream == nil || !p.stream.push(item) {
		p.stream = &addStream{peer: p, wake: make(chan struct{}, 1)}
		p.stream.ctx, p.stream.cancel = context.WithCancelCause(p.client.ctx)
		p.stream.push(item)
		go p.stream.run()
	}
}

// push queues an item, or returns false if the stream has ended.
func (s *addStream) push(item outgoing) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return false
	}
	s.queued = append(s.queued, item)
	if item.add != nil {
		if len(s.unanswered) == 0 {
			s.silentSince = time.Now()
		}
		next := owed{asker: item.asker}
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
	background.Signal(s.wake)
	return true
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
	stream, err := service.Add(rpc.ForBookie(s.ctx, s.peer.id))
	if err != nil {
		return err
	}
	go s.sendFrames(stream)
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if err := s.deliver(response.Results); err != nil {
			return err
		}
	}
}

// sendFrames sends the queued items until the stream ends. It drops the error of a failed Send, because gRPC
// reports the real cause to Recv, in exchange.
func (s *addStream) sendFrames(stream bookiev1.BookieService_AddClient) {
	for {
		if frame := s.takeFrame(); frame != nil {
			if stream.Send(frame) != nil {
				return
			}
			continue
		}
		select {
		case <-s.wake:
		case <-s.ctx.Done():
			return
		}
	}
}

// takeFrame removes as many items from the queue as fit in one frame, and at least one. It returns nil if the
// queue is empty. The frame's More flag tells the bookie that another follows at once, so that it can store both
// with one sync.
func (s *addStream) takeFrame() *bookiev1.AddRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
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
	}
	s.silentSince = time.Now()
	s.mu.Unlock()
	for i, result := range results {
		answered[i].answered(protocol.AddError(result))
	}
	clear(answered)
	return nil
}
