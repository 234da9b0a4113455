package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/bench"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/ledger"
)

const (
	maxBenchLedgers  = 1000
	maxBenchClients  = 1000
	maxBenchDuration = 10 * time.Minute
	diskJobs         = 3
	diskBlock        = 1 << 20
	maxDiskBytes     = 2 << 30
)

// Bench implements the service.
func (s *Service) Bench(ctx context.Context, request *adminv1.BenchRequest) (*adminv1.BenchResponse, error) {
	if request.EntryBytes < 1 || request.EntryBytes > ledger.MaxEntryBytes || request.Ledgers < 1 || request.Ledgers > maxBenchLedgers ||
		request.MaxBytes < 1 || request.MaxDurationMs < 1 || request.MaxDurationMs > maxBenchDuration.Milliseconds() {
		return nil, status.Errorf(codes.InvalidArgument, "a benchmark takes entries of 1 to %d bytes, 1 to %d ledgers, a size above 0 and a duration of up to %v",
			ledger.MaxEntryBytes, maxBenchLedgers, maxBenchDuration)
	}
	quorum, pool := cmp.Or(cluster.QuorumOf(request.Quorum), s.Ledgers.DefaultQuorum()), cmp.Or(request.Pool, s.BenchPool)
	if err := s.Ledgers.CheckPlacement(ctx, quorum, pool); err != nil {
		return nil, statusOf(err)
	}
	if !s.benchmarking.TryLock() {
		return nil, status.Error(codes.FailedPrecondition, "this server is running a benchmark already; wait for it")
	}
	defer s.benchmarking.Unlock()
	limits := bench.Limits{Bytes: request.MaxBytes, Duration: time.Duration(request.MaxDurationMs) * time.Millisecond}
	disk, err := s.measureDisk(ctx, limits)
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

// measureDisk appends to files beside the bookie's, with an fdatasync after each write.
func (s *Service) measureDisk(ctx context.Context, limits bench.Limits) ([]*adminv1.Measurement, error) {
	usage, err := vfs.Default.GetDiskUsage(s.Dir)
	if err != nil {
		return nil, err
	}
	limits.Bytes = min(limits.Bytes, maxDiskBytes, int64(usage.AvailBytes/4))
	var results []*adminv1.Measurement
	for _, workload := range []struct {
		name        string
		jobs, block int
		limits      bench.Limits
	}{{bench.DiskSync, 1, 1 << 10, limits.Lone(1 << 10)}, {bench.DiskWrite, diskJobs, diskBlock, limits}} {
		payloads := bench.NewPayloads(workload.block)
		var numbers atomic.Int64
		run := bench.Start(workload.name, workload.limits)
		err := bench.InParallel(workload.jobs, func() error {
			path := filepath.Join(s.Dir, fmt.Sprintf("bench-%d.tmp", numbers.Add(1)))
			file, err := vfs.Default.Create(path, vfs.WriteCategoryUnspecified)
			if err != nil {
				return err
			}
			// Unlinked at once, so that not even a crash leaves it behind.
			return errors.Join(vfs.Default.Remove(path), run.Repeat(workload.block, func() error {
				_, err := file.Write(payloads.Get(numbers.Add(1)))
				return cmp.Or(err, file.SyncData(), ctx.Err())
			}), file.Close())
		})
		if err != nil {
			return nil, err
		}
		results = append(results, run.Result())
	}
	return results, nil
}

// Rendezvous implements the service.
func (s *Service) Rendezvous(stream adminv1.AdminService_RendezvousServer) error {
	request, err := stream.Recv()
	if err != nil {
		return status.Error(codes.InvalidArgument, "a rendezvous starts with a message")
	} else if request.Clients < 1 || request.Clients > maxBenchClients {
		return status.Errorf(codes.InvalidArgument, "a benchmark takes 1 to %d clients", maxBenchClients)
	}
	ctx := stream.Context()
	passage, err := coord.DoubleBarrier{Store: s.Metadata, Path: fmt.Sprint("/bench/", request.Clients), Size: int(request.Clients)}.Enter(ctx)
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
