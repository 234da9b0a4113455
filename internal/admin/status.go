package admin

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
)

const probeTimeout = 2 * time.Second

// bookies asks each bookie for its state, as a registration outlives its process.
func (s *Service) bookies(ctx context.Context) ([]*adminv1.Bookie, error) {
	if err := s.Metadata.Sync(ctx); err != nil {
		return nil, err
	}
	known, err := cluster.Bookies(ctx, s.Metadata)
	if err != nil {
		return nil, err
	}
	bookies := make([]*adminv1.Bookie, len(known))
	var group errgroup.Group
	group.SetLimit(cluster.ParallelReads)
	for i, record := range known {
		group.Go(func() error {
			bookies[i] = s.probe(ctx, record.Bookie)
			return ctx.Err()
		})
	}
	return bookies, group.Wait()
}

func (s *Service) probe(ctx context.Context, record *recordsv1.Bookie) *adminv1.Bookie {
	bookie := &adminv1.Bookie{Id: record.Id, Address: record.Address, Pool: record.Pool, Incarnation: record.Incarnation, State: adminv1.BookieState_BOOKIE_STATE_DOWN}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := s.Bookies.Get(record.Address)
	if err != nil {
		return bookie
	}
	answer, err := bookiev1.NewBookieServiceClient(conn).Probe(ctx, &bookiev1.ProbeRequest{})
	if err != nil || answer.BookieId != record.Id {
		return bookie
	}
	bookie.State, bookie.FreeBytes = adminv1.BookieState_BOOKIE_STATE_WRITABLE, answer.FreeBytes
	if answer.ReadOnly {
		bookie.State = adminv1.BookieState_BOOKIE_STATE_READ_ONLY
	}
	return bookie
}

// ListBookies implements the service.
func (s *Service) ListBookies(ctx context.Context, _ *adminv1.ListBookiesRequest) (*adminv1.ListBookiesResponse, error) {
	bookies, err := s.bookies(ctx)
	return &adminv1.ListBookiesResponse{Bookies: bookies}, statusOf(err)
}

// ClusterStatus implements the service. It reads every ledger's record.
func (s *Service) ClusterStatus(ctx context.Context, _ *adminv1.ClusterStatusRequest) (*adminv1.ClusterStatusResponse, error) {
	bookies, err := s.bookies(ctx)
	if err != nil {
		return nil, statusOf(err)
	}
	response := &adminv1.ClusterStatusResponse{
		ClusterId: s.ClusterID, DefaultQuorum: cluster.QuorumRecord(s.Ledgers.DefaultQuorum()), Bookies: int64(len(bookies)),
	}
	up := map[protocol.Member]bool{}
	for _, bookie := range bookies {
		up[protocol.Member{ID: bookie.Id, Incarnation: bookie.Incarnation}] = bookie.State != adminv1.BookieState_BOOKIE_STATE_DOWN
		if bookie.State == adminv1.BookieState_BOOKIE_STATE_WRITABLE {
			response.WritableBookies++
		}
	}
	for after := uint64(0); ; {
		records, err := s.ledgersAfter(ctx, after)
		if err != nil || len(records) == 0 {
			return response, statusOf(err)
		}
		for _, record := range records {
			after = record.Id
			response.Ledgers++
			if underReplicated(record, up) {
				response.UnderReplicated++
			}
		}
	}
}

func underReplicated(record *recordsv1.Ledger, up map[protocol.Member]bool) bool {
	if record.State == protocol.Closed && record.LastEntry < 0 {
		return false
	}
	return len(record.Gaps) > 0 || slices.ContainsFunc(record.Fragments, func(fragment *recordsv1.Fragment) bool {
		return slices.ContainsFunc(protocol.Ensemble(fragment), func(member protocol.Member) bool { return !up[member] })
	})
}
