package repair

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/ledger"
)

const (
	parallelScrubs = 8
	// scrubBatch is how many ledgers are scrubbed between two saves of the progress.
	scrubBatch = 64
)

// scrubber walks through all ledgers, and has each member verify the entries that it should hold. It mends
// nothing: it records what is wrong as gaps, which the next audit queues for repair like any others.
type scrubber struct {
	*Repairer
	// progress is nil until it has been read from the metadata, where it is saved so that the next auditor can
	// continue the scrub.
	progress *recordsv1.ScrubProgress
	// throttles maps a bookie's id to the *throttle that holds it to the scrub-rate setting.
	throttles sync.Map
}

func (r *Repairer) scrubProgressNode() coord.Setting {
	return coord.Setting{Store: r.Metadata, Path: "/repair/scrub"}
}

// ScrubProgress reads how far the scrub has come.
func (r *Repairer) ScrubProgress(ctx context.Context) (*recordsv1.ScrubProgress, error) {
	progress := &recordsv1.ScrubProgress{FormatVersion: cluster.Format1}
	data, err := r.scrubProgressNode().Get(ctx)
	if len(data) > 0 {
		err = cluster.Decode(data, progress)
	}
	return progress, err
}

// scrubNextPage scrubs the next page of ledgers if a scrub is under way or due. Otherwise it waits for
// pollInterval.
func (s *scrubber) scrubNextPage(ctx context.Context) error {
	if s.progress == nil {
		progress, err := s.ScrubProgress(ctx)
		if err != nil {
			return err
		}
		s.progress = progress
	}
	values, err := s.settings.Current(ctx)
	if err != nil {
		return err
	}
	underWay := s.progress.AfterLedgerId != 0
	due := time.Since(time.UnixMilli(s.progress.FinishedUnixMs)) > max(pollInterval, time.Duration(values.ScrubInterval))
	if values.ScrubInterval == 0 || !underWay && !due {
		return background.Pause(ctx, pollInterval)
	}

	page, err := s.PageAfter(ctx, s.progress.AfterLedgerId)
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(page.Ledgers, scrubBatch) {
		err := s.scrubAll(ctx, batch)
		if errors.Is(err, errPaused) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := s.saveProgress(ctx, batch[len(batch)-1].Id); err != nil {
			return err
		}
	}
	return s.saveProgress(ctx, page.Last)
}

// saveProgress records that the ledgers up to and including lastDone are scrubbed. A lastDone of 0 records
// that the whole scrub has finished.
func (s *scrubber) saveProgress(ctx context.Context, lastDone uint64) error {
	s.progress.AfterLedgerId = lastDone
	if lastDone == 0 {
		s.progress.FinishedUnixMs = time.Now().UnixMilli()
	}
	return s.scrubProgressNode().Set(ctx, cluster.Encode(s.progress))
}

// scrubAll scrubs a batch of ledgers in parallel. If a ledger is not closed and too few of its bookies answer
// to tell its LAC, it gets NeedsInspection, so that a worker inspects it later and the scrub can go on.
func (s *scrubber) scrubAll(ctx context.Context, batch []Stored) error {
	view, err := s.Survey(ctx)
	if err != nil {
		return err
	}
	scrubs, ctx := errgroup.WithContext(ctx)
	scrubs.SetLimit(parallelScrubs)
	for _, stored := range batch {
		scrubs.Go(func() error {
			j := &job{Repairer: s.Repairer, Stored: stored, view: view, pace: s.pace}
			err := j.scrub(ctx)
			if errors.Is(err, ledger.ErrUnavailable) {
				err = j.update(ctx, func(record *recordsv1.Ledger) { record.NeedsInspection = true })
			}
			if errors.Is(err, ledger.ErrNotFound) {
				return nil
			}
			return err
		})
	}
	return scrubs.Wait()
}

// pace is the scrub's job.pace. It limits each bookie separately, and fails with errPaused once the scrub is
// switched off.
func (s *scrubber) pace(ctx context.Context, bookie string, bytes int64) error {
	shared, _ := s.throttles.LoadOrStore(bookie, &throttle{})
	return shared.(*throttle).wait(ctx, bytes, func() (cli.Size, error) {
		values, err := s.settings.Current(ctx)
		if err == nil && values.ScrubInterval == 0 {
			err = errPaused
		}
		return values.ScrubRate, err
	})
}

// scrub inspects every copy of the ledger's confirmed entries, and records what is wrong as gaps. A member
// that is down gets a gap too, so that it is inspected when it returns.
func (j *job) scrub(ctx context.Context) error {
	wasRequested := j.NeedsInspection
	_, findings, err := j.inspectConfirmed(ctx)
	if err != nil {
		return err
	}
	for _, f := range findings {
		if j.view.isRunning(f.Member) {
			j.Log.Warn("found a bad copy", "ledger", j.Id, "bookie", f.Member.ID, "cause", f.cause)
		}
	}

	inspectedState := j.State
	return j.update(ctx, func(record *recordsv1.Ledger) {
		recordFindings(record, findings)
		// Clear NeedsInspection only if it was set before the inspection began. If the ledger's state has
		// changed since, a recovery has asked for another inspection, so the flag must stay.
		if wasRequested && record.State == inspectedState {
			record.NeedsInspection = false
		}
	})
}

// inspectConfirmed inspects every copy of the entries up to the ledger's end, or up to its LAC if it is not
// closed. It returns the id of the last such entry, and the findings.
func (j *job) inspectConfirmed(ctx context.Context) (int64, []finding, error) {
	last := j.LastEntry
	if j.State != protocol.Closed {
		reader, err := j.Ledgers.Open(j.pin(ctx), j.Id)
		if err != nil {
			return 0, nil, err
		}
		// Open has learned the LAC. Only a record that is read afterwards is sure to have the fragments of all
		// entries up to it.
		if err := j.refresh(ctx); err != nil {
			return 0, nil, err
		}
		last = reader.LastConfirmed()
		if j.State == protocol.Closed {
			last = j.LastEntry
		}
	}
	findings, err := j.inspectAll(ctx, 0, last, "")
	return last, findings, err
}
