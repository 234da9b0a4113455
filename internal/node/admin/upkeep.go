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

// modeWait is how long a call waits for a bookie to follow its new mode.
const modeWait = 5 * time.Second

// VerifyLedger implements the service.
func (s *Service) VerifyLedger(request *adminv1.VerifyLedgerRequest, stream adminv1.AdminService_VerifyLedgerServer) error {
	var checked atomic.Int64
	var result *adminv1.Verification
	// Fails here in an outage, which waiting for the ledger's lock would outlast.
	if _, err := s.ledger(stream.Context(), request.Id); err != nil {
		return err
	}
	outcome, ticker := make(chan error, 1), time.NewTicker(200*time.Millisecond)
	defer ticker.Stop()
	go func() {
		var err error
		result, err = s.Repair.Verify(stream.Context(), request.Id, request.CheckOnly, &checked)
		outcome <- err
	}()
	for {
		select {
		case <-ticker.C:
			_ = stream.Send(&adminv1.VerifyLedgerResponse{CheckedBytes: checked.Load()}) // a failure ends the context too
		case err := <-outcome:
			if err != nil {
				return statusOf(err)
			}
			return stream.Send(&adminv1.VerifyLedgerResponse{CheckedBytes: checked.Load(), Result: result})
		}
	}
}

// SetBookieReadOnly implements the service.
func (s *Service) SetBookieReadOnly(ctx context.Context, request *adminv1.SetBookieReadOnlyRequest) (*adminv1.SetBookieReadOnlyResponse, error) {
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

// awaitMode lets the caller's next write meet the change. A bookie that is down, or slow, follows later.
func (s *Service) awaitMode(ctx context.Context, id string, readOnly bool) {
	ctx, cancel := context.WithTimeout(ctx, modeWait)
	defer cancel()
	poll := time.NewTicker(20 * time.Millisecond)
	defer poll.Stop()
	for ; ; <-poll.C {
		view, err := s.Repair.Survey(ctx)
		if b := view[id]; err != nil || !b.IsUp() || b.Probe.ReadOnly == (readOnly || b.Full) {
			return
		}
	}
}

// DecommissionBookie implements the service.
func (s *Service) DecommissionBookie(ctx context.Context, request *adminv1.DecommissionBookieRequest) (*adminv1.DecommissionBookieResponse, error) {
	progress, err := s.Repair.Decommission(ctx, request.BookieId, request.Started)
	return progress, statusOf(err)
}

// GetSettings implements the service.
func (s *Service) GetSettings(ctx context.Context, _ *adminv1.GetSettingsRequest) (*adminv1.GetSettingsResponse, error) {
	_, entries, err := settings.Get(ctx, s.Metadata, s.Repair.Defaults)
	response := &adminv1.GetSettingsResponse{}
	for _, e := range entries {
		response.Settings = append(response.Settings, &adminv1.Setting{Name: e.Name, Value: e.Value, IsDefault: e.IsDefault, Meaning: e.Meaning})
	}
	return response, statusOf(err)
}

// SetSetting implements the service.
func (s *Service) SetSetting(ctx context.Context, request *adminv1.SetSettingRequest) (*adminv1.SetSettingResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, modeWait)
	defer cancel()
	return &adminv1.SetSettingResponse{}, statusOf(settings.Set(ctx, s.Metadata, request.Name, request.Value))
}
