package repair

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
)

const (
	// A task is full once it has taskLedgers ledgers or taskBytes of data, so it holds one large ledger or
	// several small ones.
	taskLedgers = 32
	taskBytes   = 32 << 20
	// A ledger whose record has not changed since it was queued waits before it is queued again. The wait
	// starts at firstRetry and doubles up to longestRetry.
	firstRetry   = 2 * time.Second
	longestRetry = 2 * time.Minute
)

// workItem is a ledger for which a worker can do something.
type workItem struct {
	id uint64
	// version is the version of the ledger's record that the audit read.
	version int64
	// bytes is the ledger's size, or a guess if the ledger is not closed.
	bytes int64
	// copies is Health.copies. Among ledgers whose repair has not failed lately, those with fewer go first.
	copies int
	// unanswered is the number of the rollover request that the writer has failed to answer, or 0. If it is
	// set, the worker recovers the ledger, unless the answer has arrived by then.
	unanswered int64
}

func newWorkItem(stored Stored, view View, abandoned bool) workItem {
	item := workItem{
		id:      stored.Id,
		version: stored.version,
		bytes:   stored.Length - stored.FirstOffset,
		copies:  view.Assess(stored.Ledger).copies,
	}
	if stored.State != protocol.Closed {
		item.bytes = taskBytes / 4
	}
	if abandoned {
		item.unanswered = stored.Answered + 1
	}
	return item
}

// attempt records when a ledger was last queued, with which version of its record, and how long it then has to
// wait. Workers report nothing back, so an audit that finds the same version takes the attempt as failed or
// still running.
type attempt struct {
	version int64
	wait    time.Duration
	at      time.Time
}

// backlog holds, in the auditor's memory, the work that is not yet in the workers' queue. Ledgers whose repair
// keeps failing back off and come last, so that they do not hold up the rest.
type backlog struct {
	// filled wakes awaitItems after an audit.
	filled chan struct{}

	mu       sync.Mutex
	pending  []workItem
	attempts map[uint64]attempt // by ledger id
	// lost is the ids of the bookies that have been down for the repair delay. Each task carries them, as many
	// as fit, because a worker cannot tell how long a bookie has been down.
	lost []string
}

// restart empties the backlog, forgets earlier attempts and sets the lost bookies. The auditor calls it when a
// bookie or a setting has changed, since a repair that failed may now succeed.
func (b *backlog) restart(lost []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pending = nil
	b.attempts = map[uint64]attempt{}
	b.lost = lost
}

// replace makes an audit's findings the backlog, except for the ledgers that are still backing off. Untried
// ledgers come first, and among equals those with the fewest copies. It returns the time until the first of
// the findings may be queued: 0 if one may be now, and minIdlePause at most.
func (b *backlog) replace(found []workItem) (soonest time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()

	soonest = minIdlePause
	attempts := map[uint64]attempt{}
	b.pending = found[:0]
	for _, item := range found {
		var wait time.Duration
		if last, tried := b.attempts[item.id]; tried && last.version == item.version {
			attempts[item.id] = last
			wait = max(0, time.Until(last.at.Add(last.wait)))
		}
		soonest = min(soonest, wait)
		if wait == 0 {
			b.pending = append(b.pending, item)
		}
	}
	b.attempts = attempts

	slices.SortStableFunc(b.pending, func(x, y workItem) int {
		return cmp.Or(cmp.Compare(attempts[x.id].wait, attempts[y.id].wait), cmp.Compare(x.copies, y.copies))
	})
	background.Signal(b.filled)
	return soonest
}

// awaitItems waits until the backlog is not empty.
func (b *backlog) awaitItems(ctx context.Context) error {
	for b.isEmpty() {
		select {
		case <-b.filled:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (b *backlog) isEmpty() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.pending) == 0
}

// take removes one task's worth of ledgers from the front of the backlog, and records an attempt for each.
func (b *backlog) take() *recordsv1.RepairTask {
	b.mu.Lock()
	defer b.mu.Unlock()

	// This many bookie ids, even of the greatest length, fit in one item of the queue.
	const maxLost = 200
	task := &recordsv1.RepairTask{FormatVersion: cluster.Format1, LostBookieIds: b.lost[:min(len(b.lost), maxLost)]}
	var bytes int64
	for len(b.pending) > 0 && len(task.LedgerIds) < taskLedgers && bytes < taskBytes {
		item := b.pending[0]
		b.pending = b.pending[1:]

		task.LedgerIds = append(task.LedgerIds, item.id)
		bytes += item.bytes
		if item.unanswered > 0 {
			task.Unanswered = append(task.Unanswered, &recordsv1.Summons{LedgerId: item.id, Number: item.unanswered})
		}
		wait := min(max(firstRetry, 2*b.attempts[item.id].wait), longestRetry)
		b.attempts[item.id] = attempt{version: item.version, wait: wait, at: time.Now()}
	}
	return task
}
