package statuspage

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// A result is reused for lifetimeFactor times as long as it took to load, so that an expensive load runs
	// only a small part of the time. It is reused for minLifetime at least, and a failure for just that long.
	minLifetime    = time.Second
	lifetimeFactor = 10
	// loadTimeout bounds a load, which goes on after the request that started it has ended.
	loadTimeout = time.Hour
	// loadWait is how long a request waits for a load before it uses the previous result.
	loadWait = 3 * time.Second
)

var errNotYet = errors.New("the cluster has not answered yet")

// cached holds the result of an expensive call, for all requests to share. Only a request starts a load, and
// one load runs at a time, so a page that no one views costs nothing.
type cached[T any] struct {
	load func(context.Context) (T, error)

	mu      sync.Mutex
	latest  *result[T]
	expires time.Time
	// loading is nil unless a load is running, and is closed when that load ends.
	loading chan struct{}
}

// result is the outcome of one load, and the time at which the load began.
type result[T any] struct {
	value T
	err   error
	at    time.Time
}

// get returns the latest result and the time at which its load began. If the result has expired, get starts a
// load and waits up to loadWait for it. If the load takes longer, get returns the expired result, or errNotYet
// if there is none.
func (c *cached[T]) get(ctx context.Context) (T, time.Time, error) {
	c.mu.Lock()
	if c.loading == nil && time.Now().After(c.expires) {
		c.loading = make(chan struct{})
		go c.refresh(context.WithoutCancel(ctx))
	}
	loading := c.loading
	c.mu.Unlock()

	if loading != nil {
		select {
		case <-loading:
		case <-time.After(loadWait):
		case <-ctx.Done():
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil {
		return *new(T), time.Time{}, errNotYet
	}
	return c.latest.value, c.latest.at, c.latest.err
}

func (c *cached[T]) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	r := &result[T]{at: time.Now()}
	r.value, r.err = c.load(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	lifetime := minLifetime
	if r.err == nil {
		lifetime = max(minLifetime, lifetimeFactor*time.Since(r.at))
	}
	c.expires = time.Now().Add(lifetime)
	c.latest = r
	close(c.loading)
	c.loading = nil
}
