package bookie

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// journalDropInterval paces the looks for generations that are no longer needed.
const journalDropInterval = 5 * time.Second

// journalService answers for a replica, of a bookie that runs or is halted.
type journalService struct {
	bookiev1.UnimplementedJournalServiceServer
	bookieID string
	replica  *journalReplica
	describe func() *journal.Description
	store    func(context.Context, *bookiev1.StoreJournalRequest) (*bookiev1.StoreJournalResponse, error)
}

func (s journalService) StoreJournal(ctx context.Context, request *bookiev1.StoreJournalRequest) (*bookiev1.StoreJournalResponse, error) {
	if err := rpc.CheckBookie(ctx, s.bookieID); err != nil {
		return nil, err
	}
	response, err := s.store(ctx, request)
	if errors.Is(err, journal.ErrPositionTaken) {
		return nil, status.Error(codes.AlreadyExists, err.Error())
	}
	return response, err
}

func (s journalService) DescribeJournal(ctx context.Context, _ *bookiev1.DescribeJournalRequest) (*journal.Description, error) {
	if err := rpc.CheckBookie(ctx, s.bookieID); err != nil {
		return nil, err
	}
	return s.describe(), nil
}

func (s journalService) ReadJournal(ctx context.Context, request *bookiev1.ReadJournalRequest) (*bookiev1.ReadJournalResponse, error) {
	if err := rpc.CheckBookie(ctx, s.bookieID); err != nil {
		return nil, err
	}
	if request.Generation > maxGeneration || request.FirstIndex < 0 {
		return nil, status.Error(codes.InvalidArgument, "the journal has no such position")
	}
	part := journal.Part{Generation: request.Generation, Snapshot: request.Snapshot}
	// A replay must not take this bookie's silence for proof that there were no more transactions.
	if dropped, err := s.replica.hasDropped(part); err != nil {
		return nil, statusOf(err)
	} else if dropped && !part.Snapshot {
		return nil, status.Error(codes.DataLoss, "that generation of the journal was dropped for a later snapshot")
	}
	held, err := s.replica.read(part, request.FirstIndex, rpc.FrameBytes)
	return &bookiev1.ReadJournalResponse{Entries: held}, statusOf(err)
}

func (b *Bookie) describeJournal() *journal.Description { return b.replica.describe(b.identity) }

// storeJournal may use the disk's reserve, or nothing could be deleted from a full cluster.
// A snapshot leaves the last quarter of it to transactions and fences.
func (b *Bookie) storeJournal(ctx context.Context, request *bookiev1.StoreJournalRequest) (*bookiev1.StoreJournalResponse, error) {
	// The restore has settled what those hold, so its sender must not be acknowledged for more.
	if request.Generation < b.identity.Era {
		return nil, status.Error(codes.FailedPrecondition, "that generation of the journal is from before a restore")
	}
	if request.Snapshot && b.disk.free.Load() < b.config.DiskReserve/4 {
		return nil, status.Error(codes.ResourceExhausted, "its disk is too full for a snapshot")
	}
	for _, held := range request.Entries {
		b.noteAdded(len(held.Data))
	}
	return b.replica.store(ctx, request)
}

func (b *Bookie) dropNeedlessJournal(ctx context.Context) {
	if err := b.replica.dropNeedless(ctx, b.journal); err != nil && ctx.Err() == nil {
		b.log.Debug("cannot drop old generations of the journal", "error", err)
	}
}

// withOwn reaches this bookie without the network, and the others over it.
type withOwn struct {
	journal.Bookies
	own *Bookie
}

func (w withOwn) Store(ctx context.Context, id string, request *bookiev1.StoreJournalRequest) (*bookiev1.StoreJournalResponse, error) {
	if id != w.own.ID() {
		return w.Bookies.Store(ctx, id, request)
	}
	response, err := w.own.storeJournal(ctx, request)
	return response, rpc.Plain(err)
}

func (w withOwn) Describe(ctx context.Context, id string) (*journal.Description, error) {
	if id != w.own.ID() {
		return w.Bookies.Describe(ctx, id)
	}
	return w.own.describeJournal(), nil
}
