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

// The pause after an audit has a minimum, and is otherwise the time that the audit took times a factor. So
// audits take a bounded share of the metadata store's time. The busy values apply while repair is under way,
// and the idle ones otherwise.
const (
	minBusyPause    = time.Second
	busyPauseFactor = 4
	minIdlePause    = 10 * time.Second
	idlePauseFactor = 20
)

// takeoverTime is how long an audit waits after a server has gone down. The segments and logs that it held are taken
// over meanwhile, and their writes would wait longer if an audit competed for the metadata store.
const takeoverTime = 10 * time.Second

// auditor finds the ledgers that need repair, and queues them for the workers. It lasts for one term of the
// election, and its timers are only in memory. The next auditor starts them from zero, which can delay a
// repair but does no other harm.
type auditor struct {
	*Repairer
	backlog
	writers writerMonitor
	// downSince is when this auditor first saw each bookie down, by id, for the bookies that are still down.
	downSince map[string]time.Time
	// inputs is the bookies' states and the settings, as text: all that an audit depends on besides the
	// ledgers' records. When it changes, an audit is due: see dueAfterChange.
	inputs   string
	auditDue time.Time
	// postponed is set if the next audit has been put off once already.
	postponed bool
	// damaged is the result of the latest scan of the chains, and scanDue is the time of the next scan.
	damaged *damage.Counts
	scanDue time.Time
}

func newAuditor(r *Repairer) *auditor {
	return &auditor{Repairer: r, backlog: backlog{filled: make(chan struct{}, 1)}}
}

// poll surveys the bookies, and audits if a bookie or a setting has changed or an audit is due. It makes no
// audit while repair is switched off. It then waits until it is time to poll again.
func (a *auditor) poll(ctx context.Context) error {
	settingsChanged := a.settings.Changed()
	values, err := a.settings.Current(ctx)
	if err != nil {
		return err
	}
	view, err := a.Survey(ctx)
	if err != nil {
		return err
	}

	lost := a.flagLostBookies(view, time.Duration(values.RepairDelay))
	if inputs := fmt.Sprint(view.summary(), values); inputs != a.inputs {
		a.inputs = inputs
		a.auditDue = a.dueAfterChange(view, time.Duration(values.RepairDelay))
		a.restart(lost)
		a.writers.endCooldowns()
	}
	if bool(values.Repair) && time.Now().After(a.auditDue) {
		a.postponed = false
		if err := a.audit(ctx, view, values); err != nil {
			return err
		}
	}

	select {
	case <-settingsChanged:
	case <-time.After(pollInterval):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// dueAfterChange returns when to audit after a bookie or a setting has changed. That is at once, unless the cluster had
// nothing to repair, and just one bookie has now gone down. The wait is then no longer than repairDelay, before which
// that bookie does not count as lost.
func (a *auditor) dueAfterChange(view View, repairDelay time.Duration) time.Time {
	if last := a.LatestAudit(); last == nil || last.UnderReplicated > 0 || !a.isEmpty() {
		return time.Time{}
	}
	var downSince []time.Time
	for id, since := range a.downSince {
		if !view[id].IsRetired() {
			downSince = append(downSince, since)
		}
	}
	if len(downSince) != 1 || time.Since(downSince[0]) >= pollInterval || a.postponed {
		return time.Time{}
	}
	a.postponed = true
	return downSince[0].Add(min(takeoverTime, repairDelay))
}

// flagLostBookies sets Bookie.lost for each bookie of the view that has been down for delay, and returns their
// ids. The result leaves out bookies under decommission, which workers replace in any case.
func (a *auditor) flagLostBookies(view View, delay time.Duration) (lost []string) {
	downSince := map[string]time.Time{}
	for id, b := range view {
		if b.IsUp() {
			continue
		}
		downSince[id] = cmp.Or(a.downSince[id], time.Now())
		b.lost = time.Since(downSince[id]) >= delay
		if b.lost && !b.IsLeaving() {
			lost = append(lost, id)
		}
	}
	a.downSince = downSince
	return lost
}

// audit reads every ledger's record. It puts the ledgers that workers can repair in the backlog, publishes
// rollover requests for writers, and schedules the next audit. It then scans the chains for damage, if that is
// due.
func (a *auditor) audit(ctx context.Context, view View, values settings.Values) error {
	if err := a.writers.begin(ctx, a.Metadata, time.Duration(values.RepairDelay)); err != nil {
		return err
	}

	var found []workItem
	scan := a.newScan(view, nil)
	result, err := a.auditLedgers(ctx, view, scan, func(stored Stored) {
		abandoned := stored.State != protocol.Closed && a.writers.check(stored, view)
		if abandoned || stored.NeedsInspection || len(view.steps(stored.Ledger, bool(values.RepairPlacement))) > 0 {
			found = append(found, newWorkItem(stored, view, abandoned))
		}
	})
	if err != nil {
		return err
	}
	untilWork := a.replace(found)
	awaitingWriter, err := a.writers.end(ctx, a.Metadata)

	took := time.Since(result.Began)
	switch {
	case awaitingWriter:
		a.auditDue = time.Now().Add(max(minBusyPause, busyPauseFactor*took))
	case untilWork < minIdlePause:
		a.auditDue = time.Now().Add(max(untilWork, minBusyPause, busyPauseFactor*took))
	default:
		a.auditDue = time.Now().Add(max(minIdlePause, idlePauseFactor*took))
	}

	a.scanChains(ctx, scan)
	result.Damage = a.damaged
	a.latest.Store(result)
	return err
}

// scanChains runs the scan for damaged segments and logs if it is due, and logs an error when the counts
// change and are not zero. Repair does not depend on the scan, so the scan keeps the idle pace even while
// repair is busy, and its failure is only logged.
func (a *auditor) scanChains(ctx context.Context, scan *damage.Scan) {
	began := time.Now()
	if began.Before(a.scanDue) {
		return
	}
	counts, err := scan.Run(ctx)
	a.scanDue = began.Add(max(minIdlePause, idlePauseFactor*time.Since(began)))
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

// feedQueue waits for work in the backlog, and moves all of it to the workers' queue. It keeps the queue at
// about one task for each worker, because a later audit can reorder the backlog but not the queue.
func (a *auditor) feedQueue(ctx context.Context) error {
	const (
		maxQueued = 64
		feedPause = 50 * time.Millisecond
	)
	if err := a.awaitItems(ctx); err != nil {
		return err
	}
	servers, err := roster.Live(a.Metadata).Members(ctx)
	if err != nil {
		return err
	}

	for !a.isEmpty() {
		length, err := a.queue().Len(ctx)
		if err != nil {
			return err
		}
		if length > min(maxQueued, workersPerServer*len(servers)) {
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
