// Package admin implements the gRPC AdminService, which is behind ledgerctl's ledger, bookie, cluster, config,
// topic, group, salvage and bench commands, and most of its metadata commands. The status page and the metrics
// call it directly. Package node registers it and package access checks its callers. Most methods hand the work
// to package repair or ledger, and translate the result.
//
// admin.go has the Service and the calls on single ledgers, status.go the status of bookies and the cluster,
// maintenance.go verification, bookies' modes and settings, and streams.go Kafka's topics and groups. The
// other files are named after their calls.
package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/gateway/logs"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
	"github.com/daybook-storage/daybook/internal/repair"
	"github.com/daybook-storage/daybook/internal/repair/damage"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/storageledger"
)

// Service implements adminv1.AdminServiceServer. Every exported field must be set.
type Service struct {
	adminv1.UnimplementedAdminServiceServer
	ClusterID string
	Metadata  metadata.Store
	Ledgers   *ledger.Client
	Repair    *repair.Repairer
	Segments  *storageledger.Store
	Logs      *logs.Store
	// Dir is the directory in which Bench measures the disk.
	Dir string
	// BenchPool is the pool of bookies that Bench writes to if the request names none.
	BenchPool string
	// Own holds this server's credentials, with which DescribeStreams calls the Kafka brokers.
	Own auth.Credentials

	// benchmarking is held by Bench, so that a server runs one benchmark at a time.
	benchmarking sync.Mutex
}

// statusOf turns err into a gRPC status, or nil if err is nil. An error that it does not know becomes
// Unavailable.
func statusOf(err error) error {
	code := codes.Unavailable
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ledger.ErrNotFound), errors.Is(err, roster.ErrUnknown), errors.Is(err, damage.ErrNoRecord):
		code = codes.NotFound
	case errors.Is(err, ledger.ErrInvalid), errors.Is(err, ledger.ErrTooLarge), errors.Is(err, fencing.ErrInvalidQuorum),
		errors.Is(err, placement.ErrInvalidPool), errors.Is(err, settings.ErrInvalid), errors.Is(err, damage.ErrNotRemovable):
		code = codes.InvalidArgument
	case errors.Is(err, ledger.ErrTrimmed):
		code = codes.OutOfRange
	case errors.Is(err, ledger.ErrTooFewBookies), errors.Is(err, repair.ErrCannotDrain), errors.Is(err, repair.ErrCannotFence),
		errors.Is(err, ledger.ErrChained), errors.Is(err, damage.ErrDecodable), errors.Is(err, damage.ErrNewerFormat):
		code = codes.FailedPrecondition
	case errors.Is(err, ledger.ErrCorrupt), errors.Is(err, cluster.ErrBadRecord):
		code = codes.DataLoss
	}
	return status.Error(code, err.Error())
}

// ListLedgers returns a page of the ledger records after request.AfterId, and lists separately those that
// cannot be decoded. A page ends early once it has rpc.FrameBytes of records.
func (s *Service) ListLedgers(ctx context.Context, request *adminv1.ListLedgersRequest) (*adminv1.ListLedgersResponse, error) {
	const maxUndecodable = 1000
	response := &adminv1.ListLedgersResponse{}
	after := request.AfterId
	// Older versions of ledgerctl take a response without ledgers for the end of the list. So read past pages
	// that have only undecodable records, up to maxUndecodable of those.
	for len(response.Ledgers) == 0 && len(response.Undecodable) < maxUndecodable {
		page, err := s.Repair.PageAfter(ctx, after)
		if page.Last == 0 { // the list has ended, or the read has failed
			return response, statusOf(err)
		}
		after = page.Last

		response.Undecodable = append(response.Undecodable, page.Undecodable...)
		size := 0
		for _, stored := range page.Ledgers {
			if size >= rpc.FrameBytes {
				// The response is full. The caller's next page starts at this ledger, so leave the undecodable
				// records after it to that page.
				response.Undecodable = slices.DeleteFunc(response.Undecodable, func(r *adminv1.UndecodableRecord) bool {
					return r.LedgerId > stored.Id
				})
				break
			}
			response.Ledgers = append(response.Ledgers, stored.Ledger)
			size += proto.Size(stored.Ledger)
		}
	}
	return response, nil
}

// ledger returns a ledger's latest record, or a gRPC status. If the record is corrupt, the error tells the
// operator how to remove it.
func (s *Service) ledger(ctx context.Context, id uint64) (*recordsv1.Ledger, error) {
	stored, err := s.Repair.LatestRecord(ctx, id)
	if undecodable, ok := errors.AsType[*damage.RecordError](err); ok && !undecodable.Record().NewerFormat {
		err = fmt.Errorf("%w; to give the ledger up, run `ledgerctl metadata rm %s`", err, cluster.Ledgers.Path(id))
	}
	return stored.Ledger, statusOf(err)
}

// GetLedger returns a ledger's record.
func (s *Service) GetLedger(ctx context.Context, request *adminv1.GetLedgerRequest) (*adminv1.GetLedgerResponse, error) {
	record, err := s.ledger(ctx, request.Id)
	return &adminv1.GetLedgerResponse{Ledger: record}, err
}

// RecoverLedger fences and closes a ledger, and returns its record afterwards.
func (s *Service) RecoverLedger(ctx context.Context, request *adminv1.RecoverLedgerRequest) (*adminv1.RecoverLedgerResponse, error) {
	if _, err := s.Ledgers.Recover(ctx, request.Id); err != nil {
		return nil, statusOf(err)
	}
	record, err := s.ledger(ctx, request.Id)
	return &adminv1.RecoverLedgerResponse{Ledger: record}, err
}

// ReadLedger returns the payloads of the first entries in the requested range, up to about rpc.FrameBytes. It
// does not fence the ledger.
func (s *Service) ReadLedger(ctx context.Context, request *adminv1.ReadLedgerRequest) (*adminv1.ReadLedgerResponse, error) {
	reader, err := s.Ledgers.Open(ctx, request.Id)
	if err != nil {
		return nil, statusOf(err)
	}
	entries, err := reader.Read(ctx, request.FirstEntry, request.LastEntry)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, statusOf(err)
	}

	response := &adminv1.ReadLedgerResponse{}
	size := 0
	for _, entry := range entries {
		if size >= rpc.FrameBytes {
			break
		}
		response.Payloads = append(response.Payloads, entry.Payload)
		size += len(entry.Payload)
	}
	return response, nil
}

// DeleteLedger deletes a ledger. It reads the record first, so that a missing or undecodable one is an error.
func (s *Service) DeleteLedger(ctx context.Context, request *adminv1.DeleteLedgerRequest) (*adminv1.DeleteLedgerResponse, error) {
	if _, err := s.ledger(ctx, request.Id); err != nil {
		return nil, err
	}
	return &adminv1.DeleteLedgerResponse{}, statusOf(s.Ledgers.Delete(ctx, request.Id))
}
