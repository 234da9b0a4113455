package admin

import (
	"context"
	"maps"
	"slices"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/repair"
)

// survey probes every bookie. It returns the result both as a repair.View and as a list for operators, sorted
// by id. The list leaves out bookies that were decommissioned and have stopped.
func (s *Service) survey(ctx context.Context) (repair.View, []*adminv1.Bookie, error) {
	if err := s.Metadata.Sync(ctx); err != nil {
		return nil, nil, err
	}
	view, err := s.Repair.Survey(ctx)
	var bookies []*adminv1.Bookie
	for _, id := range slices.Sorted(maps.Keys(view)) {
		if b := view[id]; !b.IsRetired() {
			bookies = append(bookies, &adminv1.Bookie{
				Id:          id,
				Address:     b.Address,
				Pool:        b.Pool,
				Rack:        b.Rack,
				Incarnation: b.Incarnation,
				State:       StateOf(b),
				FreeBytes:   b.Probe.GetFreeBytes(),
			})
		}
	}
	return view, bookies, err
}

// StateOf returns the state that ledgerctl and the status page show for a bookie.
func StateOf(b *repair.Bookie) adminv1.BookieState {
	switch {
	case !b.IsUp():
		return adminv1.BookieState_BOOKIE_STATE_DOWN
	case b.IsWritable():
		return adminv1.BookieState_BOOKIE_STATE_WRITABLE
	case b.Mode == cluster.Draining:
		return adminv1.BookieState_BOOKIE_STATE_DRAINING
	case b.Mode == cluster.Decommissioned:
		return adminv1.BookieState_BOOKIE_STATE_DECOMMISSIONED
	case b.Mode == cluster.Normal && b.Probe.TakesTier1:
		return adminv1.BookieState_BOOKIE_STATE_TIER1_ONLY
	}
	return adminv1.BookieState_BOOKIE_STATE_READ_ONLY
}

// ListBookies returns the state of every bookie but those that were decommissioned and have stopped.
func (s *Service) ListBookies(ctx context.Context, _ *adminv1.ListBookiesRequest) (*adminv1.ListBookiesResponse, error) {
	_, bookies, err := s.survey(ctx)
	return &adminv1.ListBookiesResponse{Bookies: bookies}, statusOf(err)
}

// bookiesHoldingFormat returns the ids of the bookies that keep the cluster from moving beyond format, because
// they run an older release or have --max-format. It returns none if format is the latest.
func bookiesHoldingFormat(view repair.View, format uint32) (ids []string) {
	for _, id := range slices.Sorted(maps.Keys(view)) {
		if b := view[id]; format < cluster.LatestFormat && b.Mode != cluster.Decommissioned && b.MaxFormat <= format {
			ids = append(ids, id)
		}
	}
	return ids
}

// ClusterStatus returns the health of the cluster. It makes an audit of its own instead of using the auditor's
// last result, so it reads every ledger's record and follows every chain.
func (s *Service) ClusterStatus(ctx context.Context, _ *adminv1.ClusterStatusRequest) (*adminv1.ClusterStatusResponse, error) {
	view, _, err := s.survey(ctx)
	if err != nil {
		return nil, statusOf(err)
	}
	scrub, err := s.Repair.ScrubProgress(ctx)
	if err != nil {
		return nil, statusOf(err)
	}
	restoreUnconfirmed, err := s.isRestoreUnconfirmed(ctx)
	if err != nil {
		return nil, statusOf(err)
	}
	audit, err := s.Repair.Audit(ctx, view, nil)
	if err != nil {
		return nil, statusOf(err)
	}
	record, err := cluster.Read(ctx, s.Metadata)
	if err != nil {
		return nil, statusOf(err)
	}
	values, _, err := settings.Get(ctx, s.Metadata, s.Repair.Defaults)
	if err != nil {
		return nil, statusOf(err)
	}

	journalBookies, journalComplete := view.AssessJournal(record.Journal)
	return &adminv1.ClusterStatusResponse{
		Format:             record.FormatVersion,
		FormatHeldBy:       bookiesHoldingFormat(view, record.FormatVersion),
		JournalBookies:     journalBookies,
		JournalComplete:    journalComplete,
		ClusterId:          s.ClusterID,
		DefaultQuorum:      cluster.QuorumRecord(s.Ledgers.DefaultQuorum()),
		ScrubbedUnixMs:     scrub.FinishedUnixMs,
		Bookies:            audit.Bookies,
		WritableBookies:    audit.WritableBookies,
		Ledgers:            audit.Ledgers,
		UnderReplicated:    audit.UnderReplicated,
		Unrecoverable:      audit.Unrecoverable,
		AwaitingCheck:      audit.AwaitingCheck,
		BadlyPlaced:        audit.BadlyPlaced,
		RestoreUnconfirmed: restoreUnconfirmed,
		DamagedSegments:    audit.Damage.Segments,
		DamagedLogs:        audit.Damage.Logs,
		UndecodableRecords: audit.Damage.UndecodableRecords,
		RacksWithAckQuorum: view.RacksWithAckQuorum(s.Ledgers.DefaultQuorum()),
		RepairOff:          !bool(values.Repair),
	}, nil
}
