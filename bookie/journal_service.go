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

// journalDropInterval is how often the bookie looks for generations of the journal that it can drop.
const journalDropInterval = 5 * time.Second

// journalService serves a journalReplica over gRPC. A running bookie and a halted one differ only in describe
// and store.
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
	// Dropped transactions are an error. An empty answer would tell a restore that the generation had no more.
	if dropped, err := s.replica.hasDropped(part); err != nil {
		return nil, statusOf(err)
	} else if dropped && !part.Snapshot {
		return nil, status.Error(codes.DataLoss, "that generation of the journal was dropped for a later snapshot")
	}
	held, err := s.replica.read(part, request.FirstIndex, rpc.FrameBytes)
	return &bookiev1.ReadJournalResponse{Entries: held}, statusOf(err)
}

func (b *Bookie) describeJournal() *journal.Description { return b.replica.describe(b.dirIdentity) }

// storeJournal stores entries of the journal even when the bookie is read-only. A deletion needs a journal
// entry too, so otherwise nothing could be deleted from a full cluster. Only a snapshot is refused for lack of
// space, in the last quarter of the reserve, which is kept for transactions and fences.
func (b *Bookie) storeJournal(ctx context.Context, request *bookiev1.StoreJournalRequest) (*bookiev1.StoreJournalResponse, error) {
	// A restore has fixed the content of the generations before its era. A change that arrives for one of them
	// now is not in the restored metadata, and must not be acknowledged.
	if request.Generation < b.dirIdentity.Era {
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

// localBookies is a journal.Bookies that calls this process's own bookie directly, and the others over the
// network.
type localBookies struct {
	journal.Bookies
	own *Bookie
}

func (w localBookies) Store(
	ctx context.Context, id string, request *bookiev1.StoreJournalRequest,
) (*bookiev1.StoreJournalResponse, error) {
	if id != w.own.ID() {
		return w.Bookies.Store(ctx, id, request)
	}
	response, err := w.own.storeJournal(ctx, request)
	return response, rpc.Plain(err)
}

func (w localBookies) Describe(ctx context.Context, id string) (*journal.Description, error) {
	if id != w.own.ID() {
		return w.Bookies.Describe(ctx, id)
	}
	return w.own.describeJournal(), nil
}
