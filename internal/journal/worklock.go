package journal

import (
	"context"
	"sync/atomic"
)

// workLock lets one caller at a time do work that benefits all callers. Unlike a mutex, it honours a context,
// and shares a failure with the callers that were waiting.
type workLock struct {
	held chan struct{}
	// failure is the error of the latest attempt, or nil if that attempt succeeded.
	failure *atomic.Pointer[error]
}

func newWorkLock() workLock { return workLock{make(chan struct{}, 1), new(atomic.Pointer[error])} }

// do runs work under the lock. If another caller's attempt fails while this caller waits, do returns that
// error without running work. Otherwise every caller in a long queue would wait out the same timeout, one
// after another. A failure is not shared if the context of the caller that ran the work has ended.
func (l workLock) do(ctx context.Context, work func() error) error {
	onArrival := l.failure.Load()
	select {
	case l.held <- struct{}{}:
		defer func() { <-l.held }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if failure := l.failure.Load(); failure != nil && failure != onArrival {
		return *failure
	}

	err := work()
	if err == nil {
		l.failure.Store(nil)
	} else if ctx.Err() == nil {
		l.failure.Store(&err)
	}
	return err
}
