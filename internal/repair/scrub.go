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
	// scrubBatch is how many ledgers are done between two notes of progress.
	scrubBatch = 64
)

// scrubber has every bookie compare what it holds with every ledger's record. It only
// records what is wrong; the audit then finds that like any other gap.
type scrubber struct {
	*Repairer
	progress *recordsv1.ScrubProgress
	reading  sync.Map // a *throttle for each bookie
}

func (r *Repairer) scrubNote() coord.Setting {
	return coord.Setting{Store: r.Metadata, Path: "/repair/scrub"}
}

// ScrubProgress reads how far the scrub has come.
func (r *Repairer) ScrubProgress(ctx context.Context) (*recordsv1.ScrubProgress, error) {
	progress := &recordsv1.ScrubProgress{FormatVersion: cluster.FormatVersion}
	data, err := r.scrubNote().Get(ctx)
	if len(data) > 0 {
		err = cluster.Decode(data, progress)
	}
	return progress, err
}

// step scrubs a page of ledgers, if a pass is under way or due.
func (s *scrubber) step(ctx context.Context) error {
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
	rested := time.Since(time.UnixMilli(s.progress.FinishedUnixMs)) > max(pollInterval, time.Duration(values.ScrubInterval))
	if values.ScrubInterval == 0 || s.progress.AfterLedgerId == 0 && !rested {
		return background.Pause(ctx, pollInterval)
	}
	page, err := s.PageAfter(ctx, s.progress.AfterLedgerId)
	for batch := range slices.Chunk(page.Ledgers, scrubBatch) {
		if err = s.scrubAll(ctx, batch); err == nil {
			err = s.note(ctx, batch[len(batch)-1].Id)
		}
		if err != nil {
			break
		}
	}
	if errors.Is(err, errPaused) {
		return nil
	} else if err != nil {
		return err
	}
	return s.note(ctx, page.Last)
}

// note takes 0 for the end of a pass.
func (s *scrubber) note(ctx context.Context, after uint64) error {
	if s.progress.AfterLedgerId = after; after == 0 {
		s.progress.FinishedUnixMs = time.Now().UnixMilli()
	}
	return s.scrubNote().Set(ctx, cluster.Encode(s.progress))
}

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

func (s *scrubber) pace(ctx context.Context, bookie string, bytes int64) error {
	shared, _ := s.reading.LoadOrStore(bookie, &throttle{})
	return shared.(*throttle).wait(ctx, bytes, func() (cli.Size, error) {
		values, err := s.settings.Current(ctx)
		if err == nil && values.ScrubInterval == 0 {
			err = errPaused
		}
		return values.ScrubRate, err
	})
}

// scrub notes a gap also for a member that is down, so that it is looked at when it returns.
func (j *job) scrub(ctx context.Context) error {
	asked := j.NeedsInspection
	_, findings, err := j.inspectConfirmed(ctx)
	if err != nil {
		return err
	}
	for _, f := range findings {
		if j.view.isPresent(f.Member) {
			j.Log.Warn("found a bad copy", "ledger", j.Id, "bookie", f.Member.ID, "cause", f.cause)
		}
	}
	state := j.State
	return j.update(ctx, func(record *recordsv1.Ledger) {
		noteFindings(record, findings)
		// A recovery meanwhile asks for another look.
		record.NeedsInspection = record.NeedsInspection && (!asked || record.State != state)
	})
}

// inspectConfirmed looks at all that can be read, and returns the last such entry.
func (j *job) inspectConfirmed(ctx context.Context) (last int64, _ []finding, err error) {
	if last = j.LastEntry; j.State != protocol.Closed {
		reader, err := j.Ledgers.Open(j.pin(ctx), j.Id)
		if err != nil {
			return 0, nil, err
		}
		// A record read after that places every one of those entries.
		if err := j.refresh(ctx); err != nil {
			return 0, nil, err
		}
		if last = reader.LastConfirmed(); j.State == protocol.Closed {
			last = j.LastEntry
		}
	}
	findings, err := j.inspectAll(ctx, 0, last, "")
	return last, findings, err
}
