package ledger

import (
	"context"
	"sync"
	"time"
)

// recentTime matches the pace at which a writer looks for a missing bookie.
const recentTime = 200 * time.Millisecond

// recent shares one answer among all who ask at about the same time.
type recent[T any] struct {
	mu   sync.Mutex
	last *answer[T]
}

type answer[T any] struct {
	ready chan struct{}
	value T
	at    time.Time
}

// get returns the answer that is on its way or has just come, and otherwise calls ask.
func (r *recent[T]) get(ctx context.Context, ask func() T) (value T, err error) {
	r.mu.Lock()
	if r.last == nil || !r.last.at.IsZero() && time.Since(r.last.at) > recentTime {
		fresh := &answer[T]{ready: make(chan struct{})}
		r.last = fresh
		go func() {
			value := ask()
			r.mu.Lock()
			defer r.mu.Unlock()
			fresh.value, fresh.at = value, time.Now()
			close(fresh.ready)
		}()
	}
	shared := r.last
	r.mu.Unlock()
	select {
	case <-shared.ready:
		return shared.value, nil
	case <-ctx.Done():
		return value, ctx.Err()
	}
}
