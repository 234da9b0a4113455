package bookie

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/engine/admission"
	"github.com/daybook-storage/daybook/internal/priority"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// These bound how many bursts, and how many items (adds and LAC updates), one stream may have in the engine.
// At either limit the bookie stops receiving from that stream.
const (
	unansweredBursts = 256
	unansweredItems  = 4 * rpc.FrameItems
)

const (
	// heldBackBytes bounds the frames, over all streams, that wait for the rest of their bursts.
	heldBackBytes = 32 << 20
	// burstTime bounds how long a burst goes on gathering frames. Without it, a bookie behind a slow link
	// would answer so late that clients would take it for failed. It is checked when a frame arrives.
	burstTime = 100 * time.Millisecond
)

// burst is consecutive frames (AddRequests) of one stream that are submitted to the engine together and get
// one response. A client sets More on a frame when another follows at once, because storing them together is
// cheaper.
type burst struct {
	// results has an element for each add: its refusal, or admission.Admitted. The admitted adds are the
	// first of the burst's operations, in the same order, and answer fills in their results from there.
	results []bookiev1.AddResult
	request *engine.Request
	// items counts the adds and LAC updates.
	items   int64
	arrived time.Time
}

// burstQueue passes one stream's bursts from the goroutine that receives them to the one that answers them.
type burstQueue struct {
	bursts chan burst
	// room bounds the items of the bursts.
	room *semaphore.Weighted
	// unanswered counts the bursts that were queued, until their responses have been sent.
	unanswered atomic.Int64
	// finished gets an element for each burst that the engine has finished. It has room for all that are not answered,
	// since the engine must never wait. ended is closed together with bursts.
	finished chan struct{}
	ended    chan struct{}
}

func newBurstQueue() *burstQueue {
	return &burstQueue{
		bursts: make(chan burst, unansweredBursts), room: semaphore.NewWeighted(unansweredItems),
		// Each of the two goroutines can hold one more burst.
		finished: make(chan struct{}, unansweredBursts+2), ended: make(chan struct{}),
	}
}

// next returns the oldest burst, or false at the end. It first waits until some burst is finished, which usually is that
// one. So the answering goroutine wakes once for a burst, and not also when it arrives.
func (q *burstQueue) next() (burst, bool) {
	select {
	case <-q.finished:
	case <-q.ended:
	}
	oldest, ok := <-q.bursts
	return oldest, ok
}

// Add serves one client's stream of adds. This goroutine receives frames and submits them to the engine.
// Another waits for their syncs and answers in order, so that receiving overlaps with syncing. A lone frame has nothing to
// overlap with, so this goroutine commits and answers it.
func (s *service) Add(stream bookiev1.BookieService_AddServer) error {
	if err := s.checkAddressee(stream.Context()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	queue := newBurstQueue()
	answered := make(chan error, 1)
	go func() {
		defer cancel()
		answered <- s.answerBursts(ctx, stream, queue)
	}()

	err := s.submitBursts(ctx, stream, queue)
	close(queue.bursts)
	close(queue.ended)
	answerErr := <-answered
	if errors.Is(err, io.EOF) {
		return answerErr
	}
	return err
}

// submitBursts receives and submits bursts until it fails, or returns io.EOF when the client ends the stream.
func (s *service) submitBursts(ctx context.Context, stream bookiev1.BookieService_AddServer, queue *burstQueue) error {
	for {
		var in partialBurst
		err := s.receiveBurst(stream, &in)
		ended := errors.Is(err, io.EOF)
		if err == nil || ended {
			err = s.store(ctx, stream, &in, queue)
		}
		s.heldBack.Release(in.heldBack)
		if err != nil {
			return err
		}
		if ended {
			return io.EOF
		}
	}
}

// store commits and answers a received burst if it is lone, and otherwise submits it.
func (s *service) store(ctx context.Context, stream bookiev1.BookieService_AddServer, in *partialBurst, queue *burstQueue) error {
	in.arrived = time.Now()
	ops := in.operations()
	// Frames that have arrived behind this one should share its sync, and answers must keep their order.
	isLone := len(in.frames) == 1 && in.frames[0].IsLatest && queue.unanswered.Load() == 0
	if isLone && s.bookie.engine.TryCommit(ops) {
		in.release()
		return s.answer(stream, in.burst, ops)
	}
	return statusOf(s.submit(ctx, in, ops, queue))
}

// submit hands a burst's operations to the engine, and queues the burst for answerBursts.
func (s *service) submit(ctx context.Context, in *partialBurst, ops []engine.Op, queue *burstQueue) error {
	if err := queue.room.Acquire(ctx, in.items); err != nil {
		return err
	}
	request, err := s.bookie.engine.SubmitBorrowed(ctx, ops, func() {
		in.release()
		background.Signal(queue.finished)
	})
	if err != nil {
		return err
	}
	in.request = request
	queue.unanswered.Add(1)
	select {
	case queue.bursts <- in.burst:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// partialBurst is a burst that is still being received.
type partialBurst struct {
	burst
	// adds are the admitted adds. The LAC updates are kept apart and submitted after all of them, because
	// answer finds an add's result by its position. An update between two adds would give the
	// second one another operation's result, and a fenced writer could be told "stored".
	adds, lacUpdates []engine.Op
	// frames holds the pooled memory that the entries in adds point into.
	frames []*rpc.Borrowed
	// heldBack is how much of heldBackBytes this burst holds.
	heldBack int64
}

// operations returns the admitted adds, followed by the LAC updates.
func (in *partialBurst) operations() []engine.Op { return append(in.adds, in.lacUpdates...) }

func (in *partialBurst) release() {
	for _, frame := range in.frames {
		frame.Release()
	}
}

// receiveBurst receives frames into in, until a frame announces no successor or the burst reaches a limit on
// its items, bytes or time.
func (s *service) receiveBurst(stream bookiev1.BookieService_AddServer, in *partialBurst) error {
	var began time.Time
	var steps priority.Steps
	for {
		frame := &rpc.Borrowed{Message: &bookiev1.AddRequest{}}
		if err := stream.RecvMsg(frame); err != nil {
			return err
		}
		request := frame.Message.(*bookiev1.AddRequest)
		items := int64(len(request.Adds) + len(request.LacUpdates))
		if items > rpc.FrameItems {
			return status.Errorf(codes.InvalidArgument, "a frame has %d items, and the limit is %d", items, rpc.FrameItems)
		}

		in.frames = append(in.frames, frame)
		in.items += items
		in.adds = slices.Grow(in.adds, len(request.Adds))
		for _, add := range request.Adds {
			op, result := s.screen(add)
			if size := entryBytesOf(add); !add.Tier1 {
				steps.Check(size)
			} else if size <= priority.SmallAppendBytes {
				priority.NoteAppend()
			}
			in.results = append(in.results, result)
			if result == admission.Admitted {
				in.adds = append(in.adds, op)
			}
		}
		for _, update := range request.LacUpdates {
			in.lacUpdates = append(in.lacUpdates, engine.Op{
				Kind: engine.AdvanceLAC, Ledger: update.LedgerId, Identity: update.LedgerIdentity, LAC: update.Lac,
			})
		}

		if !request.More || items == 0 || in.items >= rpc.FrameItems {
			return nil
		}
		size := int64(proto.Size(request))
		began = cmp.Or(began, time.Now())
		if time.Since(began) > burstTime || in.heldBack+size >= rpc.BurstBytes || !s.heldBack.TryAcquire(size) {
			return nil
		}
		in.heldBack += size
	}
}

func entryBytesOf(add *bookiev1.Add) (size int) {
	for _, piece := range add.Entries {
		size += len(piece)
	}
	return size
}

// screen applies the admission rules to an add, and counts its bytes.
func (s *service) screen(add *bookiev1.Add) (engine.Op, bookiev1.AddResult) {
	op, result := s.gate.Screen(add, s.bookie.room())
	if op.Err != nil {
		s.bookie.log.Warn("refused an add", "ledger", add.LedgerId, "error", op.Err)
	}
	s.bookie.written.add(add.LedgerId)
	counter := &s.bookie.activity.added
	if add.Repair {
		counter = &s.bookie.activity.repaired
	}
	for _, piece := range add.Entries {
		s.bookie.noteAdded(len(piece))
		if result == admission.Admitted {
			counter.Add(uint64(len(piece)))
		}
	}
	return op, result
}

// answerBursts waits for each burst to be durable, and sends its results.
func (s *service) answerBursts(ctx context.Context, stream bookiev1.BookieService_AddServer, queue *burstQueue) error {
	for next, ok := queue.next(); ok; next, ok = queue.next() {
		if err := next.request.Wait(ctx); err != nil {
			return statusOf(err)
		}
		queue.room.Release(next.items)
		if err := s.answer(stream, next, next.request.Ops); err != nil {
			return err
		}
		queue.unanswered.Add(-1)
	}
	return nil
}

// answer sends the results of a burst whose operations have their outcomes.
func (s *service) answer(stream bookiev1.BookieService_AddServer, b burst, ops []engine.Op) error {
	if len(b.results) == 0 {
		return nil // LAC updates get no answer
	}
	s.bookie.activity.addSeconds.Observe(time.Since(b.arrived).Seconds())
	for i, result := range b.results {
		if result == admission.Admitted {
			b.results[i] = admission.ResultOf(ops[0].Err)
			ops = ops[1:]
		}
	}
	return stream.Send(&bookiev1.AddResponse{Results: b.results})
}
