package tails

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
)

// Register adds the service through which other gateways ask about this one's tails.
func (t *Table) Register(server grpc.ServiceRegistrar) {
	gatewayv1.RegisterPeerServiceServer(server, service{table: t})
}

type service struct {
	gatewayv1.UnimplementedPeerServiceServer
	table *Table
}

func (s service) Tail(ctx context.Context, request *gatewayv1.TailRequest) (*gatewayv1.TailResponse, error) {
	if h := s.table.find(request); h != nil {
		if answer, held := h.answer(ctx, request); held {
			return &gatewayv1.TailResponse{Length: answer.Length, LastEntry: answer.LastEntry, Unfenced: answer.Unfenced}, nil
		}
	}
	return nil, status.Error(codes.NotFound, "this gateway does not hold that ledger")
}

func (s service) ReleaseTail(ctx context.Context, request *gatewayv1.ReleaseTailRequest) (*gatewayv1.ReleaseTailResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	if h := s.table.find(request); h != nil {
		h.askRelease(ctx, request.Later)
	}
	return &gatewayv1.ReleaseTailResponse{}, status.FromContextError(ctx.Err()).Err()
}
