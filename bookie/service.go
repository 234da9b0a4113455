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
	// hungCommit is how long a commit may run before probes fail. It is shorter than the time after which a
	// writer drops a silent bookie, which is ledger.Options.BookieTimeout. The writer's next probe then
	// fails too, and it does not choose the bookie again.
	hungCommit = 3 * time.Second
)

// service implements the bookie's gRPC service on the engine. The semaphores reads, longPolls and inspections
// bound the calls of each kind that run at once. heldBack keeps the frames that wait for the rest of their
// bursts within heldBackBytes.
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
		bookie:      b,
		gate:        admission.Gate{Incarnation: b.dirIdentity.Incarnation, Former: b.dirIdentity.FormerIncarnations},
		reads:       semaphore.NewWeighted(concurrentReads),
		longPolls:   semaphore.NewWeighted(maxLongPolls),
		inspections: semaphore.NewWeighted(concurrentInspections),
		heldBack:    semaphore.NewWeighted(heldBackBytes),
	}
}

// checkAddressee refuses a call that names another bookie, as when this one has taken over that bookie's
// address. Otherwise the call would be refused for its incarnation, and the caller would conclude that the
// other bookie has lost its state.
func (s *service) checkAddressee(ctx context.Context) error {
	return rpc.CheckBookie(ctx, s.bookie.dirIdentity.BookieId)
}

// statusOf translates an error of the engine into a gRPC status. An unrecognised error counts as damage.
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
	case pebbledir.IsEnvironmental(err):
		return status.Errorf(codes.Unavailable, "its system has refused a call: %v", err)
	}
	return status.Error(codes.DataLoss, err.Error())
}

func (s *service) Read(ctx context.Context, request *bookiev1.ReadRequest) (*bookiev1.ReadResponse, error) {
	if err := s.checkAddressee(ctx); err != nil {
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
			s.bookie.activity.failedReads.Add(1)
			s.bookie.noteDamage(damage{request.LedgerId, request.LedgerIdentity, request.FirstEntry})
		}
		return nil, statusOf(err)
	}
	s.bookie.activity.read.Add(uint64(len(result.Entries)))
	return s.gate.ReadResponse(request, result), nil
}

func (s *service) Fence(ctx context.Context, request *bookiev1.FenceRequest) (*bookiev1.FenceResponse, error) {
	if err := s.checkAddressee(ctx); err != nil {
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

func (s *service) CheckFences(ctx context.Context, request *bookiev1.CheckFencesRequest) (*bookiev1.CheckFencesResponse, error) {
	if err := s.checkAddressee(ctx); err != nil {
		return nil, err
	}
	if len(request.Questions) > rpc.FrameItems {
		return nil, status.Errorf(codes.InvalidArgument, "it has %d questions, and the limit is %d", len(request.Questions), rpc.FrameItems)
	}
	response := &bookiev1.CheckFencesResponse{Unfenced: make([]bool, len(request.Questions))}
	for i, question := range request.Questions {
		state, err := s.bookie.engine.CommittedState(question.LedgerId, question.LedgerIdentity)
		response.Unfenced[i] = err == nil && s.gate.IsUnfenced(question, state)
	}
	return response, nil
}

func (s *service) ReadLac(ctx context.Context, request *bookiev1.ReadLacRequest) (*bookiev1.ReadLacResponse, error) {
	if err := s.checkAddressee(ctx); err != nil {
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
	// A LAC that has advanced is true, whichever incarnation stored it. But another incarnation gets no more
	// adds, so its "no advance" would prove nothing, and it answers with an error.
	if !s.gate.IsCurrent(request.Incarnation) && lac <= request.KnownLac {
		return nil, statusOf(admission.ErrLostState)
	}
	return &bookiev1.ReadLacResponse{Lac: lac}, nil
}

func (s *service) Delete(ctx context.Context, request *bookiev1.DeleteRequest) (*bookiev1.DeleteResponse, error) {
	if err := s.checkAddressee(ctx); err != nil {
		return nil, err
	}
	_, err := s.bookie.engine.Do(ctx, engine.Op{Kind: engine.Delete, Ledger: request.LedgerId, Identity: request.LedgerIdentity})
	return &bookiev1.DeleteResponse{}, statusOf(err)
}

func (s *service) Trim(ctx context.Context, request *bookiev1.TrimRequest) (*bookiev1.TrimResponse, error) {
	if err := s.checkAddressee(ctx); err != nil {
		return nil, err
	}
	_, err := s.bookie.engine.Do(ctx, engine.Op{
		Kind: engine.Trim, Ledger: request.LedgerId, Identity: request.LedgerIdentity, Before: request.FirstEntry,
	})
	return &bookiev1.TrimResponse{}, statusOf(err)
}

func (s *service) Probe(context.Context, *bookiev1.ProbeRequest) (*bookiev1.ProbeResponse, error) {
	b := s.bookie
	if age := b.engine.CommitAge(); age > hungCommit {
		return nil, status.Errorf(codes.Unavailable, "its disk has not finished a write for %v", age.Round(time.Second))
	}
	return b.Status(), nil
}
