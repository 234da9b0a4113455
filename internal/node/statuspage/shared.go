package statuspage

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// A result is kept for the longer of keptFor, and keptTimes as long as it took.
	keptFor     = time.Second
	keptTimes   = 10
	loadTimeout = time.Hour
	loadWait    = 3 * time.Second
)

var errNotYet = errors.New("the cluster has not answered yet")

// shared is a result that all requests use, loaded only while there are any.
type shared[T any] struct {
	load func(context.Context) (T, error)

	mu      sync.Mutex
	latest  *result[T]
	expires time.Time
	// loading is closed when the load under way ends.
	loading chan struct{}
}

type result[T any] struct {
	value T
	err   error
	at    time.Time
}

// get falls back on the last result, with its time, if a new one takes long.
func (s *shared[T]) get(ctx context.Context) (T, time.Time, error) {
	s.mu.Lock()
	if s.loading == nil && time.Now().After(s.expires) {
		s.loading = make(chan struct{})
		go s.refresh(context.WithoutCancel(ctx))
	}
	loading := s.loading
	s.mu.Unlock()
	if loading != nil {
		select {
		case <-loading:
		case <-time.After(loadWait):
		case <-ctx.Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest == nil {
		return *new(T), time.Time{}, errNotYet
	}
	return s.latest.value, s.latest.at, s.latest.err
}

func (s *shared[T]) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	r := &result[T]{at: time.Now()}
	r.value, r.err = s.load(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.expires = time.Now().Add(keptFor); r.err == nil {
		s.expires = time.Now().Add(max(keptFor, keptTimes*time.Since(r.at)))
	}
	close(s.loading)
	s.latest, s.loading = r, nil
}
