package bookie

import (
	"context"
	"errors"
	"io"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/entry"
)

// unansweredFrames bounds how far one stream runs ahead of its answers.
const unansweredFrames = 256

// frame is one AddRequest on its way through the engine.
type frame struct {
	// results has the refusals filled in. The others are request's first Ops, in order.
	results []bookiev1.AddResult
	request *engine.Request
}

func (s *service) Add(stream bookiev1.BookieService_AddServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	frames, answered := make(chan frame, unansweredFrames), make(chan error, 1)
	go func() {
		defer cancel()
		answered <- answerFrames(ctx, stream, frames)
	}()
	err := s.receiveFrames(ctx, stream, frames)
	close(frames)
	if answerErr := <-answered; errors.Is(err, io.EOF) {
		return answerErr
	}
	return err
}

func (s *service) receiveFrames(ctx context.Context, stream bookiev1.BookieService_AddServer, frames chan<- frame) error {
	for {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		next := frame{results: make([]bookiev1.AddResult, len(request.Adds))}
		ops := make([]engine.Op, 0, len(request.Adds)+len(request.LacUpdates))
		for i, add := range request.Adds {
			var op engine.Op
			if op, next.results[i] = s.screen(add); next.results[i] == bookiev1.AddResult_ADD_RESULT_UNSPECIFIED {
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

// screen verifies an add, and returns either its operation or a refusal.
func (s *service) screen(add *bookiev1.Add) (engine.Op, bookiev1.AddResult) {
	op := engine.Op{Kind: engine.Add, Ledger: add.LedgerId}
	if add.Recovery {
		op.Kind = engine.WriteBack
	}
	if !s.isCurrent(add.Incarnation) {
		return op, bookiev1.AddResult_ADD_RESULT_WRONG_INCARNATION
	}
	// Recovery may use the reserve: until it ends, the ledger cannot be read.
	if s.bookie.disk.readOnly.Load() && !add.Recovery {
		return op, bookiev1.AddResult_ADD_RESULT_READ_ONLY
	}
	for _, piece := range add.Entries {
		var err error
		if op.Entries, err = entry.DecodeAll(op.Entries, piece, add.LedgerId); err != nil {
			s.bookie.log.Warn("refused an add", "ledger", add.LedgerId, "error", err)
			return op, bookiev1.AddResult_ADD_RESULT_BAD_ENTRY
		}
		s.bookie.noteAdded(len(piece))
	}
	return op, bookiev1.AddResult_ADD_RESULT_UNSPECIFIED
}

func answerFrames(ctx context.Context, stream bookiev1.BookieService_AddServer, frames <-chan frame) error {
	for next := range frames {
		if len(next.results) == 0 {
			continue
		}
		if err := next.request.Wait(ctx); err != nil {
			return statusOf(err)
		}
		ops := next.request.Ops
		for i, refusal := range next.results {
			if refusal == bookiev1.AddResult_ADD_RESULT_UNSPECIFIED {
				next.results[i], ops = resultOf(ops[0].Err), ops[1:]
			}
		}
		if err := stream.Send(&bookiev1.AddResponse{Results: next.results}); err != nil {
			return err
		}
	}
	return nil
}

func resultOf(err error) bookiev1.AddResult {
	switch {
	case err == nil:
		return bookiev1.AddResult_ADD_RESULT_STORED
	case errors.Is(err, engine.ErrFenced), errors.Is(err, engine.ErrDeleted):
		return bookiev1.AddResult_ADD_RESULT_FENCED
	}
	return bookiev1.AddResult_ADD_RESULT_IO_ERROR
}
