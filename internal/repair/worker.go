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

var errPaused = errors.New("repair is switched off")

// work does one task. It acknowledges also one that failed, as the auditor will find
// again what is left; only a worker that dies or is stopped leaves it to another.
func (r *Repairer) work(ctx context.Context) error {
	claim, err := r.queue().Claim(ctx)
	if err != nil {
		return err
	}
	defer claim.Abandon()
	task := &recordsv1.RepairTask{}
	if err = cluster.Decode(claim.Data, task); err == nil {
		err = claim.During(ctx, func(ctx context.Context) error { return r.do(ctx, task) })
	}
	if errors.Is(err, coord.ErrLost) || ctx.Err() != nil {
		return nil
	}
	if acknowledged := claim.Acknowledge(ctx); errors.Is(err, errPaused) || err == nil {
		return acknowledged
	}
	return err
}

func (r *Repairer) do(ctx context.Context, task *recordsv1.RepairTask) error {
	if err := r.Metadata.Sync(ctx); err != nil {
		return err
	}
	view, err := r.Survey(ctx)
	if err != nil {
		return err
	}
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
		switch err := r.repairLedger(ctx, view, id, unanswered); {
		case errors.Is(err, errPaused), ctx.Err() != nil:
			return err
		case err != nil && !errors.Is(err, ledger.ErrNotFound) && !errors.Is(err, coord.ErrHeld):
			r.Log.Warn("cannot repair a ledger; it will be tried again", "ledger", id, "error", err)
		}
	}
	return nil
}

func (r *Repairer) enabled(ctx context.Context) (settings.Values, error) {
	values, err := r.settings.Current(ctx)
	if err == nil && !values.Repair {
		err = errPaused
	}
	return values, err
}

func (r *Repairer) paceRepair(ctx context.Context, _ string, bytes int64) error {
	return r.copying.wait(ctx, bytes, func() (cli.Size, error) {
		values, err := r.enabled(ctx)
		return values.RepairRate, err
	})
}

func (r *Repairer) repairLedger(ctx context.Context, view View, id uint64, unanswered *recordsv1.Summons) error {
	values, err := r.enabled(ctx)
	if err != nil {
		return err
	}
	lock, err := r.lockOf(id).TryLock(ctx)
	if err != nil {
		return err
	}
	defer lock.Abandon()
	// Taking the lock has brought this client up to date.
	j := &job{Repairer: r, lock: lock, view: view, rebalance: bool(values.RebalanceRacks), pace: r.paceRepair}
	if j.Stored, err = r.read(ctx, id); err != nil {
		return err
	}
	var unrecovered error
	if j.State != protocol.Closed && j.Answered < unanswered.GetNumber() {
		unrecovered = j.recover(ctx)
	}
	// This comes first, or the ledger would count as whole for a moment with gaps still to be found.
	if j.NeedsInspection {
		err = j.scrub(ctx)
	}
	return cmp.Or(j.mend(ctx), err, unrecovered)
}

func (j *job) recover(ctx context.Context) error {
	if _, err := j.Ledgers.Recover(j.pin(ctx), j.Id); err != nil {
		return err
	}
	j.Log.Info("recovered a ledger whose writer does not answer", "ledger", j.Id)
	return j.refresh(ctx)
}
