package tier2

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/gateways"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/storageledger"
)

const (
	// writeBudget bounds the bytes of the writes that a server holds.
	writeBudget     = MaxWriteBytes + 16<<20
	concurrentReads = 32
	// stallLimit is how long a client may keep the server's memory while it
	// neither sends nor receives.
	stallLimit = 20 * time.Second
)

// ServerConfig connects a Server. Every field is required.
type ServerConfig struct {
	Metadata  metadata.Store
	Ledgers   *ledger.Client
	ClusterID string
	// Address is how other gateways reach this one.
	Address string
}

// Server is one gateway's Storage service.
type Server struct {
	discovery gateways.Discovery
	store     *storageledger.Store
	peers     *rpc.Pool
	reads     *gateways.Budget
	// Forwarded writes have their own budget, or two gateways that are full of
	// writes for each other would wait for each other.
	writes, forwarded *gateways.Budget
}

// NewServer returns a Server. It does no I/O.
func NewServer(config ServerConfig) *Server {
	s := &Server{
		discovery: gateways.Discovery{ClusterID: config.ClusterID, Metadata: config.Metadata},
		peers:     rpc.NewPool(config.ClusterID), reads: gateways.NewBudget(concurrentReads),
		writes: gateways.NewBudget(writeBudget), forwarded: gateways.NewBudget(writeBudget),
	}
	s.store = storageledger.New(storageledger.Config{
		Metadata: config.Metadata, Ledgers: config.Ledgers, Address: config.Address, AskHolder: s.askHolder,
	})
	return s
}

// Register adds the Storage service to a gRPC server, with those by which clients
// find gateways and gateways ask each other.
func (s *Server) Register(server grpc.ServiceRegistrar) {
	storagev1.RegisterStorageServiceServer(server, storageService{Server: s})
	gatewayv1.RegisterDiscoveryServiceServer(server, s.discovery)
	gatewayv1.RegisterPeerServiceServer(server, peerService{store: s.store})
}

// Close refuses further writes and, until ctx ends, closes the ledgers that
// this gateway writes. Clients carry on through another.
func (s *Server) Close(ctx context.Context) {
	s.store.Close(ctx)
	s.peers.Close()
}

func (s *Server) askHolder(ctx context.Context, address string, segment, ledger uint64) (storageledger.TailState, error) {
	conn, err := s.peers.Get(address)
	if err != nil {
		return storageledger.TailState{}, err
	}
	tail, err := gatewayv1.NewPeerServiceClient(conn).SegmentTail(ctx, &gatewayv1.SegmentTailRequest{SegmentId: segment, LedgerId: ledger})
	return storageledger.TailState{Length: tail.GetLength(), LastEntry: tail.GetLastEntry()}, err
}

type peerService struct {
	gatewayv1.UnimplementedPeerServiceServer
	store *storageledger.Store
}

func (p peerService) SegmentTail(_ context.Context, request *gatewayv1.SegmentTailRequest) (*gatewayv1.SegmentTailResponse, error) {
	tail, held := p.store.HeldTail(request.SegmentId, request.LedgerId)
	if !held {
		return nil, status.Error(codes.NotFound, "this gateway does not hold that ledger")
	}
	return &gatewayv1.SegmentTailResponse{Length: tail.Length, LastEntry: tail.LastEntry}, nil
}

type storageService struct {
	storagev1.UnimplementedStorageServiceServer
	*Server
}

func (s storageService) Create(ctx context.Context, request *storagev1.CreateRequest) (*storagev1.CreateResponse, error) {
	const longestAgeMs = math.MaxInt64/int64(time.Millisecond) - 1
	handle, err := s.store.Create(ctx, request.Name, CreateOptions{
		Epoch: request.Epoch, Quorum: quorumOf(request.Quorum), Token: request.Token, RolloverBytes: request.RolloverBytes,
		RolloverAge: time.Duration(max(-1, min(request.RolloverAgeMs, longestAgeMs))) * time.Millisecond,
	})
	return &storagev1.CreateResponse{Handle: handleMessage(handle)}, statusOf(err)
}

func (s storageService) Open(ctx context.Context, request *storagev1.OpenRequest) (*storagev1.OpenResponse, error) {
	handle, err := s.store.Open(ctx, request.Name, storageledger.OpenOptions{
		Mode: storageledger.Mode(request.Mode), Epoch: request.Epoch, Token: request.Token,
	})
	return &storagev1.OpenResponse{Handle: handleMessage(handle)}, statusOf(err)
}

func (s storageService) Info(ctx context.Context, request *storagev1.InfoRequest) (*storagev1.InfoResponse, error) {
	info, err := s.store.Info(ctx, request.Name, request.Incarnation)
	return &storagev1.InfoResponse{Info: infoMessage(info)}, statusOf(err)
}

func (s storageService) Read(request *storagev1.ReadRequest, stream storagev1.StorageService_ReadServer) error {
	handle, length := handleOf(request.Handle), int64(storageledger.ToEnd)
	if request.Length != nil {
		length = *request.Length
	}
	if err := storageledger.ValidateName(handle.Name); err != nil {
		return statusOf(err)
	}
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	if err := admit(ctx, s.reads, 1, handle.Name); err != nil {
		return statusOf(err)
	}
	// Only the handler's return interrupts a Send, so the work runs beside it.
	done := make(chan error, 1)
	go func() {
		defer s.reads.Release(1)
		done <- s.store.Read(ctx, handle, request.Offset, length, func(data []byte) error {
			defer watchForStall(cancel, handle.Name, false)()
			for frame := range slices.Chunk(data, 2*rpc.FrameBytes) {
				if err := stream.Send(&storagev1.ReadResponse{Data: frame}); err != nil {
					return err
				}
			}
			return nil
		})
	}()
	select {
	case err := <-done:
		return statusOf(err)
	case <-ctx.Done():
		return statusOf(context.Cause(ctx))
	}
}

func admit(ctx context.Context, budget *gateways.Budget, cost int64, segment string) error {
	err := budget.Acquire(ctx, cost)
	if errors.Is(err, gateways.ErrBusy) {
		return &Error{Kind: ErrUnavailable, Segment: segment, Detail: err.Error()}
	}
	return err
}

// watchForStall cancels a call unless stop is called within stallLimit.
func watchForStall(cancel context.CancelCauseFunc, segment string, writing bool) (stop func() bool) {
	return time.AfterFunc(stallLimit, func() {
		cancel(&Error{Kind: ErrUnavailable, Segment: segment, Detail: "the client stalled for " + stallLimit.String(), MaybeApplied: writing})
	}).Stop
}
