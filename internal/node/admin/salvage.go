package admin

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/ledger"
)

// Salvage closes the open ledger of a segment or log when normal recovery cannot, because the bookies in
// request.Without are gone for good. Acknowledged data may be lost, so it refuses if one of those bookies is
// still up.
func (s *Service) Salvage(ctx context.Context, request *adminv1.SalvageRequest) (*adminv1.SalvageResponse, error) {
	view, _, err := s.survey(ctx)
	if err != nil {
		return nil, statusOf(err)
	}
	for _, id := range request.Without {
		if view[id] == nil {
			return nil, statusOf(fmt.Errorf("%w: %.300q; `ledgerctl bookie ls` lists them", roster.ErrUnknown, id))
		} else if view[id].IsUp() {
			return nil, status.Errorf(codes.FailedPrecondition,
				"bookie %s runs, and may hold what is missing; name only those that are gone for good", id)
		}
	}

	salvage := s.Segments.Salvage
	if request.Log {
		salvage = s.Logs.Salvage
	}
	end, loss, err := salvage(ctx, request.Name, request.Without)
	if errors.Is(err, failure.ErrTooFewBookies) {
		return nil, status.Errorf(codes.FailedPrecondition,
			"%v\nName every bookie that is gone for good in --without, and run as many others as the ack quorum", err)
	} else if err != nil {
		return nil, failure.Status(err)
	}
	return &adminv1.SalvageResponse{End: end, MayHaveLost: loss != ledger.NoLoss, HasLost: loss == ledger.CertainLoss}, nil
}
