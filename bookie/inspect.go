package bookie

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/engine/admission"
)

// checkRange refuses a request whose range of entries is malformed, or that is meant for another bookie or
// incarnation.
func (s *service) checkRange(ctx context.Context, incarnation uint64, first, last int64) error {
	if err := s.checkAddressee(ctx); err != nil {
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
	nextExpected := func(from int64) int64 { return quorum.NextEntry(int(request.Slot), from) }
	found, err := s.bookie.engine.Inspect(ctx,
		request.LedgerId, request.LedgerIdentity, request.FirstEntry, request.LastEntry, nextExpected)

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
	s.bookie.log.Warn("discarding damaged entries, for repair to replace",
		"ledger", request.LedgerId, "first", request.FirstEntry, "last", request.LastEntry)
	err := s.bookie.engine.Discard(ctx, request.LedgerId, request.LedgerIdentity, request.FirstEntry, request.LastEntry)
	return &bookiev1.DiscardResponse{}, statusOf(err)
}

// ledgersPerPage is the most ledgers that one ListLedgers call returns.
const ledgersPerPage = 4096

func (s *service) ListLedgers(ctx context.Context, request *bookiev1.ListLedgersRequest) (*bookiev1.ListLedgersResponse, error) {
	if err := s.checkAddressee(ctx); err != nil {
		return nil, err
	}
	return listLedgers(ctx, s.bookie.engine, request)
}

func listLedgers(ctx context.Context, store *engine.Engine, request *bookiev1.ListLedgersRequest) (*bookiev1.ListLedgersResponse, error) {
	next := store.NextLedger
	if request.Deleted {
		next = func(from uint64) (engine.Holding, bool, error) { return store.NextDeleted(ctx, from) }
	}
	response := &bookiev1.ListLedgersResponse{}
	from := request.AfterId + 1 // wraps to 0 after the highest id
	for from != 0 && len(response.Ledgers) < ledgersPerPage {
		held, found, err := next(from)
		if err != nil || !found || held.Ledger >= firstJournalLedger {
			return response, statusOf(err)
		}
		state, _ := store.StateOf(held.Ledger) // a ledger whose state is damaged is listed all the same
		response.Ledgers = append(response.Ledgers, &bookiev1.Holding{
			LedgerId: held.Ledger, LedgerIdentity: state.Identity, FirstEntry: held.FirstEntry, TrimmedBefore: state.TrimmedBefore,
		})
		from = held.Ledger + 1
	}
	return response, nil
}
