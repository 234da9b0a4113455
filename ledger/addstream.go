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

// outgoing is an add and who to tell, or a LAC update.
type outgoing struct {
	add      *bookiev1.Add
	bytes    int
	answered func(error)
	lac      *bookiev1.LacUpdate
}

// addStream is the one stream to a bookie that all of a client's ledgers share.
// Each frame carries whatever is waiting, so nothing delays a lone add. The
// client's budget bounds its queue. At the first failure it fails everything
// that it holds, and the next add starts another.
type addStream struct {
	peer   *peer
	ctx    context.Context
	cancel context.CancelCauseFunc
	wake   chan struct{}

	mu     sync.Mutex
	queued []outgoing
	// unanswered has an element for each add, queued or sent, in order.
	unanswered []func(error)
	// heard is the last answer, or when there began to be something to answer.
	heard time.Time
	ended bool
}

// send never blocks, and never calls back before it returns.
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

func (s *addStream) push(item outgoing) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return false
	}
	s.queued = append(s.queued, item)
	if item.add != nil {
		if len(s.unanswered) == 0 {
			s.heard = time.Now()
		}
		s.unanswered = append(s.unanswered, item.answered)
	}
	background.Signal(s.wake)
	return true
}

func (s *addStream) run() {
	go s.watch()
	s.cancel(rpc.Plain(s.exchange()))
	s.peer.suspect(true)
	s.mu.Lock()
	unanswered := s.unanswered
	s.ended, s.queued, s.unanswered = true, nil, nil
	s.mu.Unlock()
	for _, answered := range unanswered {
		answered(context.Cause(s.ctx))
	}
}

// watch ends the stream to a silent bookie, which also unblocks a Send.
func (s *addStream) watch() {
	timeout := s.peer.client.options.BookieTimeout
	for wait := timeout; wait > 0; {
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(wait):
		}
		s.mu.Lock()
		if wait = timeout; len(s.unanswered) > 0 {
			wait -= time.Since(s.heard)
		}
		s.mu.Unlock()
	}
	s.cancel(fmt.Errorf("no answer for %v", timeout))
}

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

// sendFrames leaves errors to the receiver, which gets the stream's status.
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

func (s *addStream) takeFrame() *bookiev1.AddRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queued) == 0 {
		return nil
	}
	frame, n := &bookiev1.AddRequest{}, 0
	for size := 0; n < min(len(s.queued), rpc.FrameItems) && (n == 0 || size+s.queued[n].bytes <= rpc.FrameBytes); n++ {
		if item := s.queued[n]; item.add != nil {
			frame.Adds, size = append(frame.Adds, item.add), size+item.bytes
		} else {
			frame.LacUpdates = append(frame.LacUpdates, item.lac)
		}
	}
	clear(s.queued[:n])
	s.queued = s.queued[n:]
	frame.More = len(s.queued) > 0
	return frame
}

func (s *addStream) deliver(results []bookiev1.AddResult) error {
	s.mu.Lock()
	if len(results) > len(s.unanswered) {
		s.mu.Unlock()
		return errors.New("it answered adds that were not sent")
	}
	answered := s.unanswered[:len(results)]
	s.unanswered, s.heard = s.unanswered[len(results):], time.Now()
	s.mu.Unlock()
	for i, result := range results {
		answered[i](protocol.AddError(result))
	}
	clear(answered)
	return nil
}
