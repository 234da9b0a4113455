package failover

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// Protocol is what differs between the pipelines of the two tiers. An item is
// a write to a segment, or a record of a log.
//
// BatchSize, BadAnswer, Refused and Explain are called with the Pipeline's lock held. They must not
// call the Pipeline, nor take a lock under which it is called.
type Protocol[Item any] interface {
	// Connect opens a stream. A log's server begins by saying which items of earlier streams it has stored, and
	// Connect returns that answer. A segment's does not, and the answer is nil.
	Connect(ctx context.Context, conn grpc.ClientConnInterface) (Stream[Item], *Answer, error)
	// BatchSize says how many of the unsent items go into the next Send. It is at least one.
	BatchSize(unsent []Item) int
	// Acknowledged is told of items that are durable, in order. position is that of the first.
	Acknowledged(items []Item, position int64)
	// BadAnswer returns the error for an answer that acknowledges more items than the server can have, which is limit.
	BadAnswer(answer Answer, limit int) error
	// Refused reports whether the error that ended a stream shows that the stream has stored no unanswered item.
	Refused(err error) bool
	// Explain is asked when failing over has not helped. It returns the error with which all pending
	// items fail, or nil to send them again. maybeStored says that a stream may have stored the oldest.
	Explain(err error, pending []Item, maybeStored bool) error
	// Failed is told, once, of the items that have failed for good.
	Failed(items []Item, err error)
}

// Stream is one gRPC stream of a Protocol.
type Stream[Item any] interface {
	Send(batch []Item) error
	CloseSend() error
	Receive() (Answer, error)
}

// Answer acknowledges the oldest Count items, of which the first is stored at Position.
type Answer struct {
	Count    int
	Position int64
	// Holder is set if the gateway has passed the items on to that one.
	Holder string
}

// Idleness is what a Pipeline does with a stream once it has had nothing to send for the time After, and no
// answer is due.
type Idleness struct {
	After time.Duration
	// KeepStream keeps the stream open. Otherwise it is closed, and the next item opens another.
	KeepStream bool
}

// Pipeline sends items to a gateway in order, and keeps each until it is acknowledged. When a stream
// breaks, it sends them again on another gateway. Once an item fails for good, so do all after it.
// Its callers bound how many items it holds. It is safe for concurrent use.
type Pipeline[Item any] struct {
	gateways *Set
	// incarnation is that of the segment, by which its holder is remembered. It is 0 for a log, whose tail moves to
	// whichever gateway has its stream.
	incarnation uint64
	// ctx ends the streams, and so fails what is pending.
	ctx      context.Context
	protocol Protocol[Item]
	idleness Idleness
	// wake tells the sending goroutine of a new item, or of Close.
	wake   chan struct{}
	active sync.WaitGroup

	mu sync.Mutex
	// pending are the items that are not acknowledged, oldest first.
	pending []Item
	// Both count pending items, from the oldest. sent counts those that are on the current stream. maybeStored
	// counts those that were on an earlier stream that ended without saying what became of them.
	sent, maybeStored int
	// running is set while the goroutine in run exists.
	running, closing bool
	// moving is set while the current stream is being ended, so that the next can go to the holder.
	moving  bool
	failure error
}

// NewPipeline returns a Pipeline that works until ctx ends. It opens no stream before the first item.
func NewPipeline[Item any](ctx context.Context, gateways *Set, incarnation uint64, protocol Protocol[Item], idleness Idleness) *Pipeline[Item] {
	return &Pipeline[Item]{gateways: gateways, incarnation: incarnation, ctx: ctx, protocol: protocol, idleness: idleness, wake: make(chan struct{}, 1)}
}

// Submit queues an item and never blocks. Unless it returns an error, the
// Protocol is later told that the item is acknowledged, or that it has failed.
func (p *Pipeline[Item]) Submit(item Item) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failure != nil {
		return p.failure
	}
	if p.closing {
		return rpc.ErrClosed
	}
	p.pending = append(p.pending, item)
	if !p.running {
		p.running = true
		p.active.Go(p.run)
	}
	background.Signal(p.wake)
	return nil
}

// Err returns the error with which the Pipeline has failed, or nil.
func (p *Pipeline[Item]) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

// Close waits until the Protocol has been told of every item, and returns Err.
func (p *Pipeline[Item]) Close() error {
	p.mu.Lock()
	p.closing = true
	p.mu.Unlock()
	background.Signal(p.wake)
	p.active.Wait()
	return p.Err()
}

// run keeps a stream going for as long as there are items. A stream that ends with none pending is not replaced.
func (p *Pipeline[Item]) run() {
	for {
		err := p.gateways.DoAtHolder(p.ctx, p.incarnation, p.attempt)
		if !p.shouldGoOn(err) {
			return
		}
	}
}

// shouldGoOn takes the outcome of the attempts so far. It fails the pending items if that outcome is final.
func (p *Pipeline[Item]) shouldGoOn(err error) bool {
	p.mu.Lock()
	if err != nil && len(p.pending) > 0 {
		p.failure = p.protocol.Explain(err, p.pending, p.maybeStored > 0)
	}
	failure := p.failure
	var failed []Item
	if failure != nil {
		failed, p.pending = p.pending, nil
	}
	goOn := len(p.pending) > 0
	p.running = goOn
	p.mu.Unlock()

	if failure != nil {
		p.protocol.Failed(failed, failure)
	}
	return goOn
}

// attempt runs one stream to its end. It returns nil if there is no failure to report:
// no item is waiting, or the stream has ended cleanly.
func (p *Pipeline[Item]) attempt(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, stored, err := p.protocol.Connect(ctx, conn)
	if err != nil {
		return err
	}
	if stored != nil {
		if err := p.resume(*stored, progress); err != nil {
			return err
		}
	}

	var sender sync.WaitGroup
	sender.Go(func() { p.send(ctx, stream, progress) })
	err = p.receive(stream, progress)
	cancel()
	sender.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.protocol.Refused(err) {
		p.maybeStored = max(p.maybeStored, p.sent)
	}
	p.sent = 0
	p.moving = false
	if len(p.pending) == 0 || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// resume takes a new stream's word on the items that may be stored: those in the answer are, and the others are not.
func (p *Pipeline[Item]) resume(stored Answer, progress func()) error {
	if err := p.acknowledge(stored, &p.maybeStored, progress); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.maybeStored = 0
	return nil
}

func (p *Pipeline[Item]) receive(stream Stream[Item], progress func()) error {
	for {
		answer, err := stream.Receive()
		if err != nil {
			return err
		}
		if answer.Holder != "" && p.gateways.Route(p.incarnation, answer.Holder) {
			p.mu.Lock()
			p.moving = true
			p.mu.Unlock()
			background.Signal(p.wake)
		}
		if err := p.acknowledge(answer, &p.sent, progress); err != nil {
			return err
		}
	}
}

// acknowledge removes the items that an answer covers, and tells the Protocol.
// limit points to the field that says how many items the answer can cover.
func (p *Pipeline[Item]) acknowledge(answer Answer, limit *int, progress func()) error {
	p.mu.Lock()
	if answer.Count < 0 || answer.Count > *limit {
		defer p.mu.Unlock()
		return p.protocol.BadAnswer(answer, *limit)
	}
	items := p.pending[:answer.Count]
	p.pending = p.pending[answer.Count:]
	p.sent = max(0, p.sent-answer.Count)
	p.maybeStored = max(0, p.maybeStored-answer.Count)
	p.mu.Unlock()

	if len(items) > 0 {
		progress()
		p.protocol.Acknowledged(items, answer.Position)
		clear(items) // they share an array with the pending items, which would keep their data alive
	}
	return nil
}

// send sends items as they come. It ignores errors, because receive gets the stream's status.
func (p *Pipeline[Item]) send(ctx context.Context, stream Stream[Item], progress func()) {
	idle := time.NewTimer(p.idleness.After)
	defer idle.Stop()
	for {
		batch, ending := p.takeUnsent()
		if len(batch) > 0 {
			if stream.Send(batch) != nil {
				return
			}
			continue
		}
		if ending {
			_ = stream.CloseSend() // never fails
			return
		}

		idle.Reset(p.idleness.After)
		select {
		case <-p.wake:
		case <-idle.C:
			if !p.isEmpty() {
				continue
			}
			if !p.idleness.KeepStream {
				_ = stream.CloseSend()
				return
			}
			progress() // the gateway owes no answer, so the stream has not stalled
		case <-ctx.Done():
			return
		}
	}
}

func (p *Pipeline[Item]) isEmpty() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.pending) == 0
}

// takeUnsent returns a copy of the next batch, if there is one, and counts it as sent. Without one, ending says
// whether the stream is to be ended.
func (p *Pipeline[Item]) takeUnsent() (batch []Item, ending bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if unsent := p.pending[p.sent:]; len(unsent) > 0 && !p.moving {
		batch = slices.Clone(unsent[:p.protocol.BatchSize(unsent)])
		p.sent += len(batch)
	}
	return batch, p.closing || p.moving
}
