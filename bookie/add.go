package bookie

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/admission"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// These bound how far one stream runs ahead of its answers.
const (
	unansweredBursts = 256
	unansweredItems  = 4 * rpc.FrameItems
)

// burst is frames that go through the engine together, and get one answer.
type burst struct {
	// results has the refusals filled in. The others are request's first Ops, in order.
	results []bookiev1.AddResult
	request *engine.Request
	items   int64
	frames  []*rpc.Borrowed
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
		answered <- answerBursts(ctx, stream, bursts, room)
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
		next, ops, err := s.receiveBurst(stream)
		if ended = errors.Is(err, io.EOF); err != nil && !ended {
			return err
		}
		if err := room.Acquire(ctx, next.items); err != nil {
			return statusOf(err)
		}
		if next.request, err = s.bookie.engine.Submit(ctx, ops); err != nil {
			return statusOf(err)
		}
		select {
		case bursts <- next:
		case <-ctx.Done():
			return statusOf(ctx.Err())
		}
	}
	return io.EOF
}

func (s *service) receiveBurst(stream bookiev1.BookieService_AddServer) (next burst, ops []engine.Op, _ error) {
	for size, more := 0, true; more && size < rpc.BurstBytes && next.items < rpc.FrameItems; {
		frame := &rpc.Borrowed{Message: &bookiev1.AddRequest{}}
		if err := stream.RecvMsg(frame); err != nil {
			return next, ops, err
		}
		request := frame.Message.(*bookiev1.AddRequest)
		next.frames = append(next.frames, frame)
		items := int64(len(request.Adds) + len(request.LacUpdates))
		if items > rpc.FrameItems {
			return next, ops, status.Errorf(codes.InvalidArgument, "a frame has %d items, and the limit is %d", items, rpc.FrameItems)
		}
		for _, add := range request.Adds {
			op, result := s.screen(add)
			if next.results = append(next.results, result); result == admission.Admitted {
				ops = append(ops, op)
			}
		}
		for _, update := range request.LacUpdates {
			ops = append(ops, engine.Op{Kind: engine.AdvanceLAC, Ledger: update.LedgerId, LAC: update.Lac})
		}
		// An empty frame counts as an item, which bounds their number too.
		size, more, next.items = size+proto.Size(request), request.More, next.items+max(items, 1)
	}
	return next, ops, nil
}

func (s *service) screen(add *bookiev1.Add) (engine.Op, bookiev1.AddResult) {
	op, result := s.gate.Screen(add, s.bookie.room())
	if op.Err != nil {
		s.bookie.log.Warn("refused an add", "ledger", add.LedgerId, "error", op.Err)
	}
	for _, piece := range add.Entries {
		s.bookie.noteAdded(len(piece))
	}
	return op, result
}

func answerBursts(ctx context.Context, stream bookiev1.BookieService_AddServer, bursts <-chan burst, room *semaphore.Weighted) error {
	for next := range bursts {
		if err := next.request.Wait(ctx); err != nil {
			return statusOf(err)
		}
		for _, frame := range next.frames {
			frame.Release()
		}
		if room.Release(next.items); len(next.results) == 0 {
			continue
		}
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
