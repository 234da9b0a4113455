package failover

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

const (
	// admissionWait is how long a call waits for room before it is told to retry.
	admissionWait = 10 * time.Second
	// A waiting call holds what it has sent so far: up to a frame and a stream's window.
	minWaiterBytes = 64 << 10
	maxWaiterBytes = 3 << 20
	queueBytes     = 16 * maxWaiterBytes
)

// ErrBusy refuses a call for which a Budget has no room.
var ErrBusy = errors.New("this gateway is busy; try again")

// Budget bounds what a gateway's calls hold, and what those that wait for room hold.
type Budget struct{ room, queue *semaphore.Weighted }

// NewBudget returns a Budget of size units.
func NewBudget(size int64) *Budget {
	return &Budget{room: semaphore.NewWeighted(size), queue: semaphore.NewWeighted(queueBytes)}
}

// Acquire waits for room unless too many are waiting already.
func (b *Budget) Acquire(ctx context.Context, cost int64) error {
	if b.room.TryAcquire(cost) {
		return nil
	}
	held := min(max(cost, minWaiterBytes), maxWaiterBytes)
	if !b.queue.TryAcquire(held) {
		return ErrBusy
	}
	defer b.queue.Release(held)
	waiting, cancel := context.WithTimeout(ctx, admissionWait)
	defer cancel()
	if b.room.Acquire(waiting, cost) == nil {
		return nil
	}
	return cmp.Or(ctx.Err(), ErrBusy)
}

// Admit is Acquire for a call about subject.
func (b *Budget) Admit(ctx context.Context, subject failure.Subject, cost int64) error {
	return subject.Report(ctx, b.Acquire(ctx, cost))
}

// Release returns what Acquire took.
func (b *Budget) Release(cost int64) { b.room.Release(cost) }
