package bookie

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/admission"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// These bound how far one stream runs ahead of its answers.
const (
	unansweredFrames = 256
	unansweredItems  = 4 * rpc.FrameItems
)

// frame is one AddRequest on its way through the engine.
type frame struct {
	// results has the refusals filled in. The others are request's first Ops, in order.
	results []bookiev1.AddResult
	request *engine.Request
	items   int64
}

func (s *service) Add(stream bookiev1.BookieService_AddServer) error {
	if err := s.checkCaller(stream.Context()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	frames, answered := make(chan frame, unansweredFrames), make(chan error, 1)
	room := semaphore.NewWeighted(unansweredItems)
	go func() {
		defer cancel()
		answered <- answerFrames(ctx, stream, frames, room)
	}()
	err := s.receiveFrames(ctx, stream, frames, room)
	close(frames)
	if answerErr := <-answered; errors.Is(err, io.EOF) {
		return answerErr
	}
	return err
}

func (s *service) receiveFrames(ctx context.Context, stream bookiev1.BookieService_AddServer, frames chan<- frame, room *semaphore.Weighted) error {
	for {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		items := int64(len(request.Adds) + len(request.LacUpdates))
		if items > rpc.FrameItems {
			return status.Errorf(codes.InvalidArgument, "a frame has %d items, and the limit is %d", items, rpc.FrameItems)
		}
		if err := room.Acquire(ctx, items); err != nil {
			return statusOf(err)
		}
		next, ops := frame{results: make([]bookiev1.AddResult, len(request.Adds)), items: items}, make([]engine.Op, 0, items)
		for i, add := range request.Adds {
			var op engine.Op
			if op, next.results[i] = s.screen(add); next.results[i] == admission.Admitted {
				ops = append(ops, op)
			}
		}
		for _, update := range request.LacUpdates {
			ops = append(ops, engine.Op{Kind: engine.AdvanceLAC, Ledger: update.LedgerId, LAC: update.Lac})
		}
		if next.request, err = s.bookie.engine.Submit(ctx, ops); err != nil {
			return statusOf(err)
		}
		select {
		case frames <- next:
		case <-ctx.Done():
			return statusOf(ctx.Err())
		}
	}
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

func answerFrames(ctx context.Context, stream bookiev1.BookieService_AddServer, frames <-chan frame, room *semaphore.Weighted) error {
	for next := range frames {
		if err := next.request.Wait(ctx); err != nil {
			return statusOf(err)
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
