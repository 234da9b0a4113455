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
	// A task is one large ledger, or some small ones.
	taskLedgers = 32
	taskBytes   = 32 << 20
	// A ledger that was queued and has not changed waits, ever longer, before it is queued again.
	firstRetry, longestRetry = 2 * time.Second, 2 * time.Minute
)

// chore is a ledger for which a worker can do something.
type chore struct {
	id             uint64
	version, bytes int64
	copies         int
	// unanswered is the summons after which it is to be recovered, or 0.
	unanswered int64
}

func newChore(stored Stored, view View, abandoned bool) chore {
	c := chore{id: stored.Id, version: stored.version, bytes: stored.Length - stored.FirstOffset, copies: view.Assess(stored.Ledger).copies}
	if stored.State != protocol.Closed {
		c.bytes = taskBytes / 4
	}
	if abandoned {
		c.unanswered = stored.Answered + 1
	}
	return c
}

type attempt struct {
	version int64
	wait    time.Duration
	at      time.Time
}

// backlog is the chores not yet queued. Those that keep failing do not hold up the rest.
type backlog struct {
	filled chan struct{}

	mu       sync.Mutex
	pending  []chore
	attempts map[uint64]attempt
	lost     []string
}

// restart forgets all that was judged in other circumstances.
func (b *backlog) restart(lost []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pending, b.attempts, b.lost = nil, map[uint64]attempt{}, lost
}

// replace takes an audit's chores, and says how soon the first is due, up to idlePause. They are ordered by
// their surviving copies, with those that have been tried in vain after all others.
func (b *backlog) replace(found []chore) (soonest time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	attempts, soonest := map[uint64]attempt{}, idlePause
	b.pending = slices.DeleteFunc(found, func(c chore) bool {
		last, tried := b.attempts[c.id]
		if tried = tried && last.version == c.version; tried {
			attempts[c.id] = last
		}
		wait := time.Until(attempts[c.id].at.Add(last.wait))
		soonest = min(soonest, max(0, wait))
		return wait > 0
	})
	slices.SortStableFunc(b.pending, func(x, y chore) int {
		return cmp.Or(cmp.Compare(attempts[x.id].wait, attempts[y.id].wait), cmp.Compare(x.copies, y.copies))
	})
	b.attempts = attempts
	background.Signal(b.filled)
	return soonest
}

func (b *backlog) awaitChores(ctx context.Context) error {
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

func (b *backlog) take() *recordsv1.RepairTask {
	b.mu.Lock()
	defer b.mu.Unlock()
	// So many ids of any length fit an item.
	const maxLost = 200
	task := &recordsv1.RepairTask{FormatVersion: cluster.FormatVersion, LostBookieIds: b.lost[:min(len(b.lost), maxLost)]}
	for bytes := int64(0); len(b.pending) > 0 && len(task.LedgerIds) < taskLedgers && bytes < taskBytes; b.pending = b.pending[1:] {
		c := b.pending[0]
		if task.LedgerIds, bytes = append(task.LedgerIds, c.id), bytes+c.bytes; c.unanswered > 0 {
			task.Unanswered = append(task.Unanswered, &recordsv1.Summons{LedgerId: c.id, Number: c.unanswered})
		}
		b.attempts[c.id] = attempt{version: c.version, wait: min(max(firstRetry, 2*b.attempts[c.id].wait), longestRetry), at: time.Now()}
	}
	return task
}
