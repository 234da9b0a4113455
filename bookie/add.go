package bookie

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/engine/admission"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// These bound how far one stream runs ahead of its answers.
const (
	unansweredBursts = 256
	unansweredItems  = 4 * rpc.FrameItems
)

const (
	// heldBackBytes bounds the frames of all streams that wait for the rest of their bursts.
	heldBackBytes = 32 << 20
	// burstTime keeps a bookie behind a slow link from seeming silent.
	burstTime = 100 * time.Millisecond
)

// burst is frames that go through the engine together, and get one answer.
type burst struct {
	// results has the refusals filled in. The others are request's first Ops, in order.
	results []bookiev1.AddResult
	request *engine.Request
	items   int64
	arrived time.Time
}

func (s *service) Add(stream bookiev1.BookieService_AddServer) error {
	if err := s.checkCaller(stream.Context()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	bursts, answered := make(chan burst, unansweredBursts), make(chan error, 1)
	room := semaphore.NewWeighted(unansweredItems)
	go func() {
		defer cancel()
		answered <- s.answerBursts(ctx, stream, bursts, room)
	}()
	err := s.submitBursts(ctx, stream, bursts, room)
	close(bursts)
	if answerErr := <-answered; errors.Is(err, io.EOF) {
		return answerErr
	}
	return err
}

func (s *service) submitBursts(ctx context.Context, stream bookiev1.BookieService_AddServer, bursts chan<- burst, room *semaphore.Weighted) error {
	for ended := false; !ended; {
		var in intake
		err := s.receiveBurst(stream, &in)
		if ended = errors.Is(err, io.EOF); err == nil || ended {
			err = statusOf(s.submit(ctx, &in, bursts, room))
		}
		if s.heldBack.Release(in.heldBack); err != nil {
			return err
		}
	}
	return io.EOF
}

func (s *service) submit(ctx context.Context, in *intake, bursts chan<- burst, room *semaphore.Weighted) (err error) {
	in.arrived = time.Now()
	if err := room.Acquire(ctx, in.items); err != nil {
		return err
	}
	if in.request, err = s.bookie.engine.SubmitBorrowed(ctx, in.ops, in.release); err != nil {
		return err
	}
	select {
	case bursts <- in.burst:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// intake is a burst that is still arriving.
type intake struct {
	burst
	ops    []engine.Op
	frames []*rpc.Borrowed
	// heldBack is its share of heldBackBytes.
	heldBack int64
}

func (in *intake) release() {
	for _, frame := range in.frames {
		frame.Release()
	}
}

func (s *service) receiveBurst(stream bookiev1.BookieService_AddServer, in *intake) error {
	for began := (time.Time{}); ; {
		frame := &rpc.Borrowed{Message: &bookiev1.AddRequest{}}
		if err := stream.RecvMsg(frame); err != nil {
			return err
		}
		request := frame.Message.(*bookiev1.AddRequest)
		items := int64(len(request.Adds) + len(request.LacUpdates))
		if items > rpc.FrameItems {
			return status.Errorf(codes.InvalidArgument, "a frame has %d items, and the limit is %d", items, rpc.FrameItems)
		}
		in.frames, in.items = append(in.frames, frame), in.items+items
		for _, add := range request.Adds {
			op, result := s.screen(add)
			if in.results = append(in.results, result); result == admission.Admitted {
				in.ops = append(in.ops, op)
			}
		}
		for _, update := range request.LacUpdates {
			in.ops = append(in.ops, engine.Op{Kind: engine.AdvanceLAC, Ledger: update.LedgerId, Identity: update.LedgerIdentity, LAC: update.Lac})
		}
		if !request.More || items == 0 || in.items >= rpc.FrameItems {
			return nil
		}
		size := int64(proto.Size(request))
		if began = cmp.Or(began, time.Now()); time.Since(began) > burstTime || in.heldBack+size >= rpc.BurstBytes || !s.heldBack.TryAcquire(size) {
			return nil
		}
		in.heldBack += size
	}
}

func (s *service) screen(add *bookiev1.Add) (engine.Op, bookiev1.AddResult) {
	op, result := s.gate.Screen(add, s.bookie.room())
	if op.Err != nil {
		s.bookie.log.Warn("refused an add", "ledger", add.LedgerId, "error", op.Err)
	}
	taken := &s.bookie.activity.added
	if add.Repair {
		taken = &s.bookie.activity.repaired
	}
	for _, piece := range add.Entries {
		if s.bookie.noteAdded(len(piece)); result == admission.Admitted {
			taken.Add(uint64(len(piece)))
		}
	}
	return op, result
}

func (s *service) answerBursts(ctx context.Context, stream bookiev1.BookieService_AddServer, bursts <-chan burst, room *semaphore.Weighted) error {
	for next := range bursts {
		if err := next.request.Wait(ctx); err != nil {
			return statusOf(err)
		}
		if room.Release(next.items); len(next.results) == 0 {
			continue
		}
		s.bookie.activity.addSeconds.Observe(time.Since(next.arrived).Seconds())
		ops := next.request.Ops
		for i, refusal := range next.results {
			if refusal == admission.Admitted {
				next.results[i], ops = admission.ResultOf(ops[0].Err), ops[1:]
			}
		}
		if err := stream.Send(&bookiev1.AddResponse{Results: next.results}); err != nil {
			return err
		}
	}
	return nil
}
