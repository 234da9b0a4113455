package repair

import (
	"cmp"
	"context"
	"errors"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/ledger"
)

// errPaused ends work in progress when an operator switches off repair or the scrub.
var errPaused = errors.New("repair is switched off")

// workOnNextTask waits for a task from the queue and does it. It removes the task from the queue even if the
// task failed, because the next audit finds whatever is left to do. Only a worker that dies, stops or loses
// its claim leaves its task to another worker.
func (r *Repairer) workOnNextTask(ctx context.Context) error {
	claim, err := r.queue().Claim(ctx)
	if err != nil {
		return err
	}
	defer claim.Abandon()

	task := &recordsv1.RepairTask{}
	err = cluster.Decode(claim.Data, task)
	if err == nil {
		err = claim.During(ctx, func(ctx context.Context) error { return r.doTask(ctx, task) })
	}
	if errors.Is(err, coord.ErrLost) || ctx.Err() != nil {
		return nil
	}

	ackErr := claim.Acknowledge(ctx)
	if err != nil && !errors.Is(err, errPaused) {
		return err
	}
	return ackErr
}

// doTask repairs a task's ledgers one after another. A ledger that fails is logged, and one that is deleted or
// whose lock is taken is skipped.
func (r *Repairer) doTask(ctx context.Context, task *recordsv1.RepairTask) error {
	if err := r.Metadata.Sync(ctx); err != nil {
		return err
	}
	view, err := r.Survey(ctx)
	if err != nil {
		return err
	}

	// Only the auditor knows how long a bookie has been down. A bookie that has come back since is no longer
	// lost.
	for _, id := range task.LostBookieIds {
		if b := view[id]; b != nil {
			b.lost = !b.IsUp()
		}
	}

	for _, id := range task.LedgerIds {
		var unanswered *recordsv1.Summons
		if i := slices.IndexFunc(task.Unanswered, func(s *recordsv1.Summons) bool { return s.LedgerId == id }); i >= 0 {
			unanswered = task.Unanswered[i]
		}
		err := r.repairLedger(ctx, view, id, unanswered)
		switch {
		case errors.Is(err, errPaused), ctx.Err() != nil:
			return err
		case err != nil && !errors.Is(err, ledger.ErrNotFound) && !errors.Is(err, coord.ErrHeld):
			r.Log.Warn("cannot repair a ledger; it will be tried again", "ledger", id, "error", err)
		}
	}
	return nil
}

// settingsUnlessPaused returns the current settings, and errPaused if repair is switched off.
func (r *Repairer) settingsUnlessPaused(ctx context.Context) (settings.Values, error) {
	values, err := r.settings.Current(ctx)
	if err == nil && !values.Repair {
		err = errPaused
	}
	return values, err
}

// paceRepair is a worker's job.pace. It applies one rate limit to the whole server, whichever bookie the bytes
// concern.
func (r *Repairer) paceRepair(ctx context.Context, _ string, bytes int64) error {
	return r.copying.wait(ctx, bytes, func() (cli.Size, error) {
		values, err := r.settingsUnlessPaused(ctx)
		return values.RepairRate, err
	})
}

// repairLedger recovers, inspects and mends one ledger, as far as each is needed. unanswered is the rollover
// request that the ledger's writer has failed to answer, or nil.
func (r *Repairer) repairLedger(ctx context.Context, view View, id uint64, unanswered *recordsv1.Summons) error {
	values, err := r.settingsUnlessPaused(ctx)
	if err != nil {
		return err
	}
	lock, err := r.ledgerLock(id).TryLock(ctx)
	if err != nil {
		return err
	}
	defer lock.Abandon()

	// The read needs no Sync: taking the lock was a write, which has brought this metadata client up to date.
	j := &job{Repairer: r, lock: lock, view: view, rebalance: bool(values.RepairPlacement), pace: r.paceRepair}
	j.Stored, err = r.read(ctx, id)
	if err != nil {
		return err
	}

	// A failure of one stage does not stop the next. For example, earlier fragments can be mended even if the
	// last cannot be recovered.
	var recoverErr, scrubErr error
	if j.State != protocol.Closed && j.Answered < unanswered.GetNumber() {
		recoverErr = j.recover(ctx)
	}
	// Inspect before mending. Otherwise the ledger could look fully replicated for a moment, while it has gaps
	// that are still to be found.
	if j.NeedsInspection {
		scrubErr = j.scrub(ctx)
	}
	mendErr := j.mend(ctx)
	return cmp.Or(mendErr, scrubErr, recoverErr)
}

// recover fences and closes the ledger, and reads its record again.
func (j *job) recover(ctx context.Context) error {
	if _, err := j.Ledgers.Recover(j.pin(ctx), j.Id); err != nil {
		return err
	}
	j.Log.Info("recovered a ledger whose writer does not answer", "ledger", j.Id)
	return j.refresh(ctx)
}
