package admin

import (
	"context"
	"sync/atomic"
	"time"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
)

// changeTimeout bounds the wait for a bookie to apply its new mode, and the storing of a setting.
const changeTimeout = 5 * time.Second

// VerifyLedger checks every copy of a ledger's confirmed entries, and repairs bad copies unless
// request.CheckOnly is set. It streams its progress five times a second, and the last message has the result.
func (s *Service) VerifyLedger(request *adminv1.VerifyLedgerRequest, stream adminv1.AdminService_VerifyLedgerServer) error {
	// Read the record first, so that the call fails if the metadata store is down. Verify would instead wait
	// for the ledger's lock through the whole outage.
	if _, err := s.ledger(stream.Context(), request.Id); err != nil {
		return err
	}

	var checked atomic.Int64
	var result *adminv1.Verification
	outcome := make(chan error, 1)
	ticker := time.NewTicker(200 * time.Millisecond)
	defer ticker.Stop()
	go func() {
		var err error
		result, err = s.Repair.Verify(stream.Context(), request.Id, request.CheckOnly, &checked)
		outcome <- err
	}()
	for {
		select {
		case <-ticker.C:
			// If the stream is broken, its context ends too, and Verify returns.
			_ = stream.Send(&adminv1.VerifyLedgerResponse{CheckedBytes: checked.Load()})
		case err := <-outcome:
			if err != nil {
				return statusOf(err)
			}
			return stream.Send(&adminv1.VerifyLedgerResponse{CheckedBytes: checked.Load(), Result: result})
		}
	}
}

// SetBookieReadOnly sets the mode in a bookie's record to read-only or normal, and waits briefly for the bookie
// to apply it. Either mode calls off a decommission.
func (s *Service) SetBookieReadOnly(
	ctx context.Context, request *adminv1.SetBookieReadOnlyRequest,
) (*adminv1.SetBookieReadOnlyResponse, error) {
	mode := cluster.Normal
	if request.ReadOnly {
		mode = cluster.ReadOnly
	}
	err := roster.Update(ctx, s.Metadata, request.BookieId, func(record *recordsv1.Bookie) bool {
		record.Mode = mode
		return true
	})
	if err == nil {
		s.awaitMode(ctx, request.BookieId, request.ReadOnly)
	}
	return &adminv1.SetBookieReadOnlyResponse{}, statusOf(err)
}

// awaitMode waits until the bookie has applied its new mode, so that the operator's next write already sees
// the change. It gives up at once if the bookie is down, and otherwise after changeTimeout; such a bookie
// applies the mode later.
func (s *Service) awaitMode(ctx context.Context, id string, readOnly bool) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	poll := time.NewTicker(20 * time.Millisecond)
	defer poll.Stop()
	for {
		view, err := s.Repair.Survey(ctx)
		if err != nil {
			return
		}
		// A bookie with a full disk stays read-only in any mode.
		if b := view[id]; !b.IsUp() || b.Probe.ReadOnly == (readOnly || b.Full) {
			return
		}
		<-poll.C
	}
}

// DecommissionBookie starts to move all data off a bookie, or continues to, and returns the progress. The
// caller repeats the call until the move is done.
func (s *Service) DecommissionBookie(
	ctx context.Context, request *adminv1.DecommissionBookieRequest,
) (*adminv1.DecommissionBookieResponse, error) {
	progress, err := s.Repair.Decommission(ctx, request.BookieId, request.Started)
	return progress, statusOf(err)
}

// GetSettings returns the cluster-wide settings. Those that no operator has set show this server's defaults.
func (s *Service) GetSettings(ctx context.Context, _ *adminv1.GetSettingsRequest) (*adminv1.GetSettingsResponse, error) {
	_, entries, err := settings.Get(ctx, s.Metadata, s.Repair.Defaults)
	response := &adminv1.GetSettingsResponse{}
	for _, e := range entries {
		response.Settings = append(response.Settings, &adminv1.Setting{
			Name: e.Name, Value: e.Value, IsDefault: e.IsDefault, Meaning: e.Meaning,
		})
	}
	return response, statusOf(err)
}

// SetSetting changes one cluster-wide setting. An empty value returns it to its default.
func (s *Service) SetSetting(ctx context.Context, request *adminv1.SetSettingRequest) (*adminv1.SetSettingResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	return &adminv1.SetSettingResponse{}, statusOf(settings.Set(ctx, s.Metadata, request.Name, request.Value))
}
