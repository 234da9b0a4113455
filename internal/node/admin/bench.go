package admin

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/node/bench"
	"github.com/daybook-storage/daybook/ledger"
)

const (
	maxBenchLedgers  = 1000
	maxBenchClients  = 1000
	maxBenchDuration = 10 * time.Minute
)

// Bench measures this server's disk, and then runs the ledger workloads from this server.
func (s *Service) Bench(ctx context.Context, request *adminv1.BenchRequest) (*adminv1.BenchResponse, error) {
	if request.EntryBytes < 1 || request.EntryBytes > ledger.MaxEntryBytes ||
		request.Ledgers < 1 || request.Ledgers > maxBenchLedgers ||
		request.MaxBytes < 1 ||
		request.MaxDurationMs < 1 || request.MaxDurationMs > maxBenchDuration.Milliseconds() {
		return nil, status.Errorf(codes.InvalidArgument,
			"a benchmark takes entries of 1 to %d bytes, 1 to %d ledgers, a size above 0 and a duration of up to %v",
			ledger.MaxEntryBytes, maxBenchLedgers, maxBenchDuration)
	}
	quorum := cmp.Or(cluster.QuorumOf(request.Quorum), s.Ledgers.DefaultQuorum())
	pool := cmp.Or(request.Pool, s.BenchPool)
	if err := s.Ledgers.CheckPlacement(ctx, quorum, pool); err != nil {
		return nil, statusOf(err)
	}
	if !s.benchmarking.TryLock() {
		return nil, status.Error(codes.FailedPrecondition, "this server is running a benchmark already; wait for it")
	}
	defer s.benchmarking.Unlock()

	limits := bench.Limits{Bytes: request.MaxBytes, Duration: time.Duration(request.MaxDurationMs) * time.Millisecond}
	disk, err := bench.Disk(ctx, s.Dir, limits)
	if err != nil {
		return nil, status.Errorf(codes.FailedPrecondition, "measure the disk: %v", err)
	}
	ledgers, err := bench.Ledgers{
		Client: s.Ledgers, Quorum: quorum, Pool: pool, EntryBytes: int(request.EntryBytes), Count: int(request.Ledgers), Limits: limits,
	}.Run(ctx)
	if err != nil {
		return nil, status.Errorf(codes.Aborted, "ledger workloads: %v", err)
	}
	return &adminv1.BenchResponse{Measurements: append(disk, ledgers...), Quorum: cluster.QuorumRecord(quorum)}, nil
}

// Rendezvous lets the clients of one benchmark start and end a workload together, through a double barrier in
// the metadata store. It answers a client's first message once all clients have sent theirs, and the second
// message once all have sent theirs or left.
func (s *Service) Rendezvous(stream adminv1.AdminService_RendezvousServer) error {
	request, err := stream.Recv()
	if err != nil {
		return status.Error(codes.InvalidArgument, "a rendezvous starts with a message")
	} else if request.Clients < 1 || request.Clients > maxBenchClients {
		return status.Errorf(codes.InvalidArgument, "a benchmark takes 1 to %d clients", maxBenchClients)
	}

	ctx := stream.Context()
	barrier := coord.DoubleBarrier{Store: s.Metadata, Path: fmt.Sprint("/bench/", request.Clients), Size: int(request.Clients)}
	passage, err := barrier.Enter(ctx)
	if err != nil {
		return statusOf(err)
	}
	defer func() { _ = passage.Release(ctx) }()
	if err := stream.Send(&adminv1.RendezvousResponse{}); err != nil {
		return err
	}

	if _, err := stream.Recv(); err != nil {
		return status.Error(codes.Canceled, "the caller has left")
	}
	if err := passage.Leave(ctx); err != nil {
		return statusOf(err)
	}
	return stream.Send(&adminv1.RendezvousResponse{})
}
