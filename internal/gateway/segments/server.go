// Package segments is the server's side of tier-2: the gRPC service that package tier2 calls.
// The segments themselves are in package storageledger. This package converts messages, bounds the memory
// of writes in flight (write.go), and passes writes on to the gateway that holds the tail (forward.go).
package segments

import (
	"context"

	"google.golang.org/grpc"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/gateway"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/tier2"
)

// writeBudget bounds the bytes of the writes that a server holds from clients, and as many again from other
// gateways. It is more than the largest write, so that one such write does not hold up all others.
const writeBudget = tier2.MaxWriteBytes + 16<<20

// server is one gateway's Storage service.
type server struct {
	storagev1.UnimplementedStorageServiceServer
	store   *storageledger.Store
	tails   *tails.Table
	reads   *gateway.Reads
	pacer   *gateway.Pacer
	streams *gateway.Places
	// Forwarded writes have their own budget, or two gateways that are full of
	// writes for each other would wait for each other.
	writes, forwarded *gateway.Budget
}

// Register adds the Storage service to a gRPC server. table has the connections to the other gateways.
func Register(registrar grpc.ServiceRegistrar, store *storageledger.Store, reads *gateway.Reads, pacer *gateway.Pacer, table *tails.Table) {
	storagev1.RegisterStorageServiceServer(registrar, &server{
		store:     store,
		tails:     table,
		reads:     reads,
		pacer:     pacer,
		streams:   gateway.NewWritePlaces(),
		writes:    gateway.NewBudget(writeBudget),
		forwarded: gateway.NewBudget(writeBudget),
	})
}

func (s *server) Create(ctx context.Context, request *storagev1.CreateRequest) (*storagev1.CreateResponse, error) {
	handle, err := s.store.Create(ctx, request.Name, tier2.CreateOptions{
		Epoch:          request.Epoch,
		Quorum:         wire.Quorum(request.Quorum),
		Pool:           request.Pool,
		Token:          request.Token,
		Attributes:     request.Attributes,
		RolloverBytes:  request.RolloverBytes,
		RolloverAge:    wire.Duration(request.RolloverAgeMs),
		RetentionBytes: request.RetentionBytes,
		RetentionAge:   wire.Duration(request.RetentionAgeMs),
	})
	return &storagev1.CreateResponse{Handle: handleMessage(handle)}, failure.Status(err)
}

func (s *server) Open(ctx context.Context, request *storagev1.OpenRequest) (*storagev1.OpenResponse, error) {
	handle, err := s.store.Open(ctx, request.Name, storageledger.OpenOptions{
		Mode: tier2.Mode(request.Mode), Epoch: request.Epoch, Token: request.Token,
	})
	return &storagev1.OpenResponse{Handle: handleMessage(handle)}, failure.Status(err)
}

func (s *server) Info(ctx context.Context, request *storagev1.InfoRequest) (*storagev1.InfoResponse, error) {
	info, err := s.store.Info(ctx, request.Name, request.Incarnation)
	return &storagev1.InfoResponse{Info: infoMessage(info)}, failure.Status(err)
}

func (s *server) Exists(ctx context.Context, request *storagev1.ExistsRequest) (*storagev1.ExistsResponse, error) {
	exists, err := s.store.Exists(ctx, request.Name)
	return &storagev1.ExistsResponse{Exists: exists}, failure.Status(err)
}

func (s *server) List(ctx context.Context, request *storagev1.ListRequest) (*storagev1.ListResponse, error) {
	page, next, err := s.store.List(ctx, request.Prefix, request.After, int(request.Limit))
	response := &storagev1.ListResponse{NextAfter: next}
	for _, info := range page {
		response.Segments = append(response.Segments, infoMessage(info))
	}
	return response, failure.Status(err)
}

func (s *server) Seal(ctx context.Context, request *storagev1.SealRequest) (*storagev1.SealResponse, error) {
	return &storagev1.SealResponse{}, failure.Status(s.store.Seal(ctx, handleOf(request.Handle), request.Token))
}

func (s *server) Unseal(ctx context.Context, request *storagev1.UnsealRequest) (*storagev1.UnsealResponse, error) {
	return &storagev1.UnsealResponse{}, failure.Status(s.store.Unseal(ctx, handleOf(request.Handle), request.Token))
}

func (s *server) Concat(ctx context.Context, request *storagev1.ConcatRequest) (*storagev1.ConcatResponse, error) {
	err := s.store.Concat(ctx, handleOf(request.Target), handleOf(request.Source), request.Offset, request.Token)
	return &storagev1.ConcatResponse{}, failure.Status(err)
}

func (s *server) Truncate(ctx context.Context, request *storagev1.TruncateRequest) (*storagev1.TruncateResponse, error) {
	return &storagev1.TruncateResponse{}, failure.Status(s.store.Truncate(ctx, handleOf(request.Handle), request.Offset, request.Token))
}

func (s *server) UpdateAttributes(ctx context.Context, request *storagev1.UpdateAttributesRequest) (*storagev1.UpdateAttributesResponse, error) {
	updates := make([]tier2.AttributeUpdate, len(request.Updates))
	for i, update := range request.Updates {
		updates[i] = updateOf(update)
	}
	return &storagev1.UpdateAttributesResponse{}, failure.Status(s.store.UpdateAttributes(ctx, handleOf(request.Handle), updates, request.Token))
}

func (s *server) Delete(ctx context.Context, request *storagev1.DeleteRequest) (*storagev1.DeleteResponse, error) {
	return &storagev1.DeleteResponse{}, failure.Status(s.store.Delete(ctx, handleOf(request.Handle)))
}
