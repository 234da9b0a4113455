// Package admin is the service behind ledgerctl's ledger, bookie, cluster,
// config, topic, group and bench commands.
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

// Service needs every exported field set.
type Service struct {
	adminv1.UnimplementedAdminServiceServer
	ClusterID string
	Metadata  metadata.Store
	Ledgers   *ledger.Client
	Repair    *repair.Repairer
	Segments  *storageledger.Store
	Logs      *logs.Store
	// Dir is on the disk that Bench measures, and BenchPool is its default pool.
	Dir, BenchPool string
	// Own is how it calls Kafka brokers.
	Own auth.Credentials

	benchmarking sync.Mutex
}

func statusOf(err error) error {
	code := codes.Unavailable
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ledger.ErrNotFound), errors.Is(err, roster.ErrUnknown), errors.Is(err, damage.ErrNoRecord):
		code = codes.NotFound
	case errors.Is(err, ledger.ErrInvalid), errors.Is(err, ledger.ErrTooLarge), errors.Is(err, fencing.ErrInvalidQuorum), errors.Is(err, placement.ErrInvalidPool),
		errors.Is(err, settings.ErrInvalid), errors.Is(err, damage.ErrNotRemovable):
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

// ListLedgers implements the service.
func (s *Service) ListLedgers(ctx context.Context, request *adminv1.ListLedgersRequest) (*adminv1.ListLedgersResponse, error) {
	const maxUndecodable = 1000
	response := &adminv1.ListLedgersResponse{}
	// Older callers stop at a page without ledgers, so read on until there is one.
	for after := request.AfterId; len(response.Ledgers) == 0 && len(response.Undecodable) < maxUndecodable; {
		page, err := s.Repair.PageAfter(ctx, after)
		if after = page.Last; after == 0 {
			return response, statusOf(err)
		}
		response.Undecodable = append(response.Undecodable, page.Undecodable...)
		size := 0
		for _, stored := range page.Ledgers {
			if size >= rpc.FrameBytes {
				// This ledger starts the next page, which also gets the undecodable records after it.
				response.Undecodable = slices.DeleteFunc(response.Undecodable, func(r *adminv1.UndecodableRecord) bool { return r.LedgerId > stored.Id })
				break
			}
			response.Ledgers = append(response.Ledgers, stored.Ledger)
			size += proto.Size(stored.Ledger)
		}
	}
	return response, nil
}

func (s *Service) ledger(ctx context.Context, id uint64) (*recordsv1.Ledger, error) {
	stored, err := s.Repair.Latest(ctx, id)
	if undecodable, ok := errors.AsType[*damage.RecordError](err); ok && !undecodable.Record().NewerFormat {
		err = fmt.Errorf("%w; to give the ledger up, run `ledgerctl metadata rm %s`", err, cluster.Ledgers.Path(id))
	}
	return stored.Ledger, statusOf(err)
}

// GetLedger implements the service.
func (s *Service) GetLedger(ctx context.Context, request *adminv1.GetLedgerRequest) (*adminv1.GetLedgerResponse, error) {
	record, err := s.ledger(ctx, request.Id)
	return &adminv1.GetLedgerResponse{Ledger: record}, err
}

// RecoverLedger implements the service.
func (s *Service) RecoverLedger(ctx context.Context, request *adminv1.RecoverLedgerRequest) (*adminv1.RecoverLedgerResponse, error) {
	if _, err := s.Ledgers.Recover(ctx, request.Id); err != nil {
		return nil, statusOf(err)
	}
	record, err := s.ledger(ctx, request.Id)
	return &adminv1.RecoverLedgerResponse{Ledger: record}, err
}

// ReadLedger implements the service.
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
	for i, size := 0, 0; i < len(entries) && size < rpc.FrameBytes; i++ {
		response.Payloads, size = append(response.Payloads, entries[i].Payload), size+len(entries[i].Payload)
	}
	return response, nil
}

// DeleteLedger implements the service.
func (s *Service) DeleteLedger(ctx context.Context, request *adminv1.DeleteLedgerRequest) (*adminv1.DeleteLedgerResponse, error) {
	if _, err := s.ledger(ctx, request.Id); err != nil {
		return nil, err
	}
	return &adminv1.DeleteLedgerResponse{}, statusOf(s.Ledgers.Delete(ctx, request.Id))
}
