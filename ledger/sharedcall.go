package ledger

import (
	"context"
	"sync"
	"time"
)

// shareTime is how long a sharedCall reuses a result. It equals the pause between a writer's searches for a
// bookie.
const shareTime = 200 * time.Millisecond

// sharedCall lets callers that want the same thing at about the same time share one call. It is like
// singleflight, but also keeps the result for shareTime.
type sharedCall[T any] struct {
	mu   sync.Mutex
	last *sharedResult[T]
}

type sharedResult[T any] struct {
	// ready is closed once value is set.
	ready chan struct{}
	value T
	// at is when the call returned, and zero while it runs.
	at time.Time
}

// get returns the result of the call that is running or has just returned. If there is none, it calls ask in
// a new goroutine, which goes on for the other callers if ctx ends.
func (s *sharedCall[T]) get(ctx context.Context, ask func() T) (value T, err error) {
	s.mu.Lock()
	if s.last == nil || !s.last.at.IsZero() && time.Since(s.last.at) > shareTime {
		fresh := &sharedResult[T]{ready: make(chan struct{})}
		s.last = fresh
		go func() {
			value := ask()
			s.mu.Lock()
			defer s.mu.Unlock()
			fresh.value = value
			fresh.at = time.Now()
			close(fresh.ready)
		}()
	}
	shared := s.last
	s.mu.Unlock()
	select {
	case <-shared.ready:
		return shared.value, nil
	case <-ctx.Done():
		return value, ctx.Err()
	}
}
