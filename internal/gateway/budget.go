// Package gateway holds the limits that keep a gateway's memory bounded, whatever its clients do.
// A gateway is the part of a server that serves segments and logs to clients. Its two
// gRPC services are in the packages segments and logs below this one, and both use these limits:
// budget.go for writes, reads.go and replies.go for reads, and places.go for the number of streams.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

const (
	// admissionWait is how long a call waits for room before it is told to retry.
	admissionWait = 10 * time.Second
	// A call that waits still takes memory: the frame that has been read, and what gRPC buffers for its
	// stream. So each counts between these two sizes against queueBytes.
	minWaiterBytes = 64 << 10
	maxWaiterBytes = 3 << 20
	queueBytes     = 16 * maxWaiterBytes
	// stallLimit is how long a client may keep the server's memory while it sends no more of a write.
	stallLimit = 20 * time.Second
)

// errBusy refuses a call for which a Budget has no room.
var errBusy = errors.New("this gateway is busy; try again")

// Budget bounds the bytes that a gateway's writes hold at once, and also how many calls may wait for room.
type Budget struct{ room, queue *semaphore.Weighted }

// NewBudget returns a Budget of size bytes.
func NewBudget(size int64) *Budget {
	return &Budget{room: semaphore.NewWeighted(size), queue: semaphore.NewWeighted(queueBytes)}
}

// Acquire takes cost bytes for a call about subject. It fails with ErrUnavailable
// if there is no room within admissionWait, or too many calls are waiting already.
func (b *Budget) Acquire(ctx context.Context, subject failure.Subject, cost int64) error {
	return classify.Call(ctx, subject, b.acquire(ctx, cost))
}

func (b *Budget) acquire(ctx context.Context, cost int64) error {
	if b.room.TryAcquire(cost) {
		return nil
	}
	held := min(max(cost, minWaiterBytes), maxWaiterBytes)
	if !b.queue.TryAcquire(held) {
		return errBusy
	}
	defer b.queue.Release(held)

	waiting, cancel := context.WithTimeout(ctx, admissionWait)
	defer cancel()
	if b.room.Acquire(waiting, cost) == nil {
		return nil
	}
	return cmp.Or(ctx.Err(), errBusy)
}

// Release returns what Acquire took.
func (b *Budget) Release(cost int64) { b.room.Release(cost) }

// WatchForStall cancels a stream of writes unless stop is called within stallLimit.
func WatchForStall(cancel context.CancelCauseFunc, subject failure.Subject) (stop func() bool) {
	timer := time.AfterFunc(stallLimit, func() {
		stalled := subject.Errorf(failure.ErrUnavailable, "the client stalled for %v", stallLimit)
		stalled.MaybeApplied = true // earlier writes of the stream may be stored
		cancel(stalled)
	})
	return timer.Stop
}
