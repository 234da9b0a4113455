package bookie

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/admission"
	"github.com/daybook-storage/daybook/internal/engine"
)

// checkRange refuses a range that is malformed, or meant for a disk that is gone.
func (s *service) checkRange(ctx context.Context, incarnation uint64, first, last int64) error {
	if err := s.checkCaller(ctx); err != nil {
		return err
	}
	if first < 0 || last < first || last > engine.MaxEntry {
		return status.Error(codes.InvalidArgument, "a range is empty, negative or past the last entry there can be")
	}
	if !s.gate.IsCurrent(incarnation) {
		return statusOf(admission.ErrLostState)
	}
	return nil
}

func (s *service) Inspect(ctx context.Context, request *bookiev1.InspectRequest) (*bookiev1.InspectResponse, error) {
	if err := s.checkRange(ctx, request.Incarnation, request.FirstEntry, request.LastEntry); err != nil {
		return nil, err
	}
	quorum := fencing.Quorum{Ensemble: int(request.Ensemble), Write: int(request.WriteQuorum), Ack: 1}
	if quorum.Validate() != nil || request.Slot >= request.Ensemble {
		return nil, status.Error(codes.InvalidArgument, "no quorum has such a slot")
	}
	if err := s.inspections.Acquire(ctx, 1); err != nil {
		return nil, statusOf(err)
	}
	defer s.inspections.Release(1)
	found, err := s.bookie.engine.Inspect(ctx, request.LedgerId, request.FirstEntry, request.LastEntry, func(from int64) int64 {
		return quorum.NextEntry(int(request.Slot), from)
	})
	response := &bookiev1.InspectResponse{NextEntry: found.Next, BytesRead: found.Bytes}
	for _, fault := range found.Faults {
		response.Faults = append(response.Faults, &bookiev1.Fault{FirstEntry: fault.First, LastEntry: fault.Last, Damaged: fault.Damaged})
	}
	return response, statusOf(err)
}

func (s *service) Discard(ctx context.Context, request *bookiev1.DiscardRequest) (*bookiev1.DiscardResponse, error) {
	if err := s.checkRange(ctx, request.Incarnation, request.FirstEntry, request.LastEntry); err != nil {
		return nil, err
	}
	s.bookie.log.Warn("discarding damaged entries, for repair to replace", "ledger", request.LedgerId, "first", request.FirstEntry, "last", request.LastEntry)
	return &bookiev1.DiscardResponse{}, statusOf(s.bookie.engine.Discard(ctx, request.LedgerId, request.FirstEntry, request.LastEntry))
}
