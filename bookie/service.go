package bookie

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/engine/admission"
	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/internal/rpc"
)

const (
	concurrentReads       = 16
	concurrentInspections = 4
	maxLongPolls          = 1 << 16
	maxLongPollWait       = time.Minute
	// hungCommit is below a client's timeout, so that a writer who has dropped
	// this bookie for its silence does not take it back at once.
	hungCommit = 3 * time.Second
)

type service struct {
	bookiev1.UnimplementedBookieServiceServer
	bookie      *Bookie
	gate        admission.Gate
	reads       *semaphore.Weighted
	longPolls   *semaphore.Weighted
	inspections *semaphore.Weighted
	heldBack    *semaphore.Weighted
}

func newService(b *Bookie) *service {
	return &service{
		bookie: b, gate: admission.Gate{Incarnation: b.identity.Incarnation, Former: b.identity.FormerIncarnations},
		reads: semaphore.NewWeighted(concurrentReads), longPolls: semaphore.NewWeighted(maxLongPolls),
		inspections: semaphore.NewWeighted(concurrentInspections), heldBack: semaphore.NewWeighted(heldBackBytes),
	}
}

// checkCaller keeps this bookie from being taken for another one that has lost its state.
func (s *service) checkCaller(ctx context.Context) error {
	return rpc.CheckBookie(ctx, s.bookie.identity.BookieId)
}

func statusOf(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, admission.ErrLostState):
		return status.Error(codes.FailedPrecondition, err.Error())
	case errors.Is(err, engine.ErrDeleted):
		return status.Error(codes.NotFound, err.Error())
	case errors.Is(err, engine.ErrOtherLedger):
		return status.Error(codes.AlreadyExists, err.Error())
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return status.FromContextError(err).Err()
	case pebbledir.IsTrouble(err):
		return status.Errorf(codes.Unavailable, "its system has refused a call: %v", err)
	}
	return status.Error(codes.DataLoss, err.Error())
}

func (s *service) Read(ctx context.Context, request *bookiev1.ReadRequest) (*bookiev1.ReadResponse, error) {
	if err := s.checkCaller(ctx); err != nil {
		return nil, err
	}
	query := engine.Query{
		Ledger: request.LedgerId, Identity: request.LedgerIdentity, First: request.FirstEntry, Last: request.LastEntry,
		Start: request.Bytes.GetStart(), End: request.Bytes.GetEnd(), MaxBytes: int(min(request.MaxBytes, rpc.FrameBytes)),
		Buffer: rpc.EntryBuffer,
	}
	if query.First < 0 || query.Last < query.First || request.Bytes != nil && (query.Start < 0 || query.End <= query.Start) {
		return nil, status.Error(codes.InvalidArgument, "a range is empty or negative")
	}
	if fence, needed := admission.BeforeRead(request); needed {
		if _, err := s.bookie.engine.Do(ctx, fence); err != nil {
			return nil, statusOf(err)
		}
	}
	if err := s.reads.Acquire(ctx, 1); err != nil {
		return nil, statusOf(err)
	}
	defer s.reads.Release(1)
	result, err := s.bookie.engine.Read(query)
	if err != nil {
		if status.Code(statusOf(err)) == codes.DataLoss {
			s.bookie.activity.damage.Add(1)
			s.bookie.noteDamage(damage{request.LedgerId, request.LedgerIdentity, request.FirstEntry})
		}
		return nil, statusOf(err)
	}
	s.bookie.activity.read.Add(uint64(len(result.Entries)))
	return s.gate.ReadResponse(request, result), nil
}

func (s *service) Fence(ctx context.Context, request *bookiev1.FenceRequest) (*bookiev1.FenceResponse, error) {
	if err := s.checkCaller(ctx); err != nil {
		return nil, err
	}
	op := engine.Op{Kind: engine.Fence, Ledger: request.LedgerId, Identity: request.LedgerIdentity}
	if request.AnyIdentity {
		held, err := s.bookie.engine.StateOf(request.LedgerId)
		if err != nil {
			return nil, statusOf(err)
		}
		op.Identity = held.Identity
	}
	state, err := s.bookie.engine.Do(ctx, op)
	if err != nil {
		return nil, statusOf(err)
	}
	response, err := s.gate.FenceResponse(request, state)
	return response, statusOf(err)
}

func (s *service) ReadLac(ctx context.Context, request *bookiev1.ReadLacRequest) (*bookiev1.ReadLacResponse, error) {
	if err := s.checkCaller(ctx); err != nil {
		return nil, err
	}
	if !s.longPolls.TryAcquire(1) {
		return nil, status.Errorf(codes.ResourceExhausted, "%d long polls are waiting already; try again", maxLongPolls)
	}
	defer s.longPolls.Release(1)
	ctx, cancel := context.WithTimeout(ctx, min(time.Duration(request.WaitMs)*time.Millisecond, maxLongPollWait))
	defer cancel()
	lac, err := s.bookie.engine.WaitLAC(ctx, request.LedgerId, request.LedgerIdentity, request.KnownLac)
	if err != nil {
		return nil, statusOf(err)
	}
	// A LAC that it has is true; having none proves nothing.
	if !s.gate.IsCurrent(request.Incarnation) && lac <= request.KnownLac {
		return nil, statusOf(admission.ErrLostState)
	}
	return &bookiev1.ReadLacResponse{Lac: lac}, nil
}

func (s *service) Delete(ctx context.Context, request *bookiev1.DeleteRequest) (*bookiev1.DeleteResponse, error) {
	if err := s.checkCaller(ctx); err != nil {
		return nil, err
	}
	_, err := s.bookie.engine.Do(ctx, engine.Op{Kind: engine.Delete, Ledger: request.LedgerId, Identity: request.LedgerIdentity})
	return &bookiev1.DeleteResponse{}, statusOf(err)
}

func (s *service) Trim(ctx context.Context, request *bookiev1.TrimRequest) (*bookiev1.TrimResponse, error) {
	_, err := s.bookie.engine.Do(ctx, engine.Op{Kind: engine.Trim, Ledger: request.LedgerId, Identity: request.LedgerIdentity, Before: request.FirstEntry})
	return &bookiev1.TrimResponse{}, statusOf(err)
}

func (s *service) Probe(context.Context, *bookiev1.ProbeRequest) (*bookiev1.ProbeResponse, error) {
	b := s.bookie
	if age := b.engine.CommitAge(); age > hungCommit {
		return nil, status.Errorf(codes.Unavailable, "its disk has not finished a write for %v", age.Round(time.Second))
	}
	return b.Status(), nil
}
