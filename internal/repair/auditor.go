package repair

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/repair/damage"
)

// The pause after an audit grows with the time it took, so that it takes a bounded share of the metadata store's.
const (
	busyPause, busyRest = time.Second, 4
	idlePause, idleRest = 10 * time.Second, 20
)

// auditor lasts for one term. The next starts its clocks afresh, which only delays repair.
type auditor struct {
	*Repairer
	backlog
	writers   rollCall
	downSince map[string]time.Time
	// circumstances is all that an audit depends on besides the records.
	circumstances string
	due           time.Time
	// damaged is the result of the latest scan of the chains, and scanDue the time of the next.
	damaged *damage.Counts
	scanDue time.Time
}

func newAuditor(r *Repairer) *auditor {
	return &auditor{Repairer: r, backlog: backlog{filled: make(chan struct{}, 1)}}
}

// step audits when a bookie or a setting has changed, and otherwise when one is due.
func (a *auditor) step(ctx context.Context) error {
	changed := a.settings.Changed()
	values, err := a.settings.Current(ctx)
	if err != nil {
		return err
	}
	view, err := a.Survey(ctx)
	if err != nil {
		return err
	}
	lost := a.markLost(view, time.Duration(values.RepairDelay))
	if now := fmt.Sprint(view.summary(), values); now != a.circumstances {
		a.circumstances, a.due = now, time.Time{}
		a.restart(lost)
		a.writers.hurry()
	}
	if bool(values.Repair) && time.Now().After(a.due) {
		if err := a.audit(ctx, view, values); err != nil {
			return err
		}
	}
	select {
	case <-changed:
	case <-time.After(pollInterval):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (a *auditor) markLost(view View, delay time.Duration) (lost []string) {
	downSince := map[string]time.Time{}
	for id, b := range view {
		if !b.IsUp() {
			downSince[id] = cmp.Or(a.downSince[id], time.Now())
			if b.lost = time.Since(downSince[id]) >= delay; b.lost && !b.IsLeaving() {
				lost = append(lost, id)
			}
		}
	}
	a.downSince = downSince
	return lost
}

// audit reads every ledger's record, and sets workers and writers to what it finds. Then it follows the chains, if that is due.
func (a *auditor) audit(ctx context.Context, view View, values settings.Values) error {
	var found []chore
	if err := a.writers.begin(ctx, a.Metadata, time.Duration(values.RepairDelay)); err != nil {
		return err
	}
	scan := a.newScan(view, nil)
	tally, err := a.auditLedgers(ctx, view, scan, func(stored Stored) {
		abandoned := stored.State != protocol.Closed && a.writers.isAbandoned(stored, view)
		if abandoned || stored.NeedsInspection || len(view.steps(stored.Ledger, bool(values.RebalanceRacks))) > 0 {
			found = append(found, newChore(stored, view, abandoned))
		}
	})
	if err != nil {
		return err
	}
	soonest := a.replace(found)
	awaited, err := a.writers.end(ctx, a.Metadata)
	if took := time.Since(tally.Began); awaited {
		a.due = time.Now().Add(max(busyPause, busyRest*took))
	} else if soonest < idlePause {
		a.due = time.Now().Add(max(soonest, busyPause, busyRest*took))
	} else {
		a.due = time.Now().Add(max(idlePause, idleRest*took))
	}
	a.followChains(ctx, scan)
	tally.Damage = a.damaged
	a.latest.Store(tally)
	return err
}

// followChains keeps the idle pace even while repair is busy, since repair does not depend on it.
// For the same reason its failure is only logged.
func (a *auditor) followChains(ctx context.Context, scan *damage.Scan) {
	began := time.Now()
	if began.Before(a.scanDue) {
		return
	}
	counts, err := scan.Run(ctx)
	a.scanDue = began.Add(max(idlePause, idleRest*time.Since(began)))
	if err != nil {
		if ctx.Err() == nil {
			a.Log.Warn("background work failed, and will be tried again", "work", "following the chains", "error", err)
		}
		return
	}
	if counts != (damage.Counts{}) && (a.damaged == nil || counts != *a.damaged) {
		a.Log.Error("some data cannot be read; `ledgerctl cluster damage` lists it",
			"segments", counts.Segments, "logs", counts.Logs, "undecodable_records", counts.UndecodableRecords)
	}
	a.damaged = &counts
}

// feed keeps the queue short, so that it follows the order of the latest audit.
func (a *auditor) feed(ctx context.Context) error {
	const (
		window    = 64
		feedPause = 50 * time.Millisecond
	)
	if err := a.awaitChores(ctx); err != nil {
		return err
	}
	members, err := roster.Live(a.Metadata).Members(ctx)
	if err != nil {
		return err
	}
	for !a.isEmpty() {
		length, err := a.queue().Len(ctx)
		if err != nil {
			return err
		}
		if length > min(window, workersPerServer*len(members)) {
			err = background.Pause(ctx, feedPause)
		} else if task := a.take(); len(task.LedgerIds) > 0 {
			err = a.queue().Put(ctx, cluster.Encode(task))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
