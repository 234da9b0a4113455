package repair

import (
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// AuditOnce runs one audit as the auditor would, but queues nothing for the workers.
func (r *Repairer) AuditOnce(ctx context.Context) error {
	view, err := r.Survey(ctx)
	if err != nil {
		return err
	}
	return newAuditor(r).audit(ctx, view, r.Defaults)
}

// Scrub runs one whole scrub. Settings that the cluster has not set take this Repairer's defaults.
func (r *Repairer) Scrub(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &scrubber{Repairer: New(r.Config), progress: &recordsv1.ScrubProgress{FormatVersion: cluster.Format1}}
	defer s.Close()
	go s.settings.Run(ctx, r.Metadata, r.Log)
	for s.progress.FinishedUnixMs == 0 {
		if err := s.scrubNextPage(ctx); err != nil {
			return err
		}
	}
	return nil
}
