package journal

import (
	"context"
	"sync/atomic"
)

// turn lets one caller at a time do work that serves them all.
type turn struct {
	taken chan struct{}
	// failure is that of the latest attempt, or nil.
	failure *atomic.Pointer[error]
}

func newTurn() turn { return turn{make(chan struct{}, 1), new(atomic.Pointer[error])} }

// do runs work, unless an attempt fails while the caller waits. Then the caller gets that failure,
// or else each in a long line would sit out the same timeout.
func (t turn) do(ctx context.Context, work func() error) error {
	onArrival := t.failure.Load()
	select {
	case t.taken <- struct{}{}:
		defer func() { <-t.taken }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if failure := t.failure.Load(); failure != nil && failure != onArrival {
		return *failure
	}
	err := work()
	if err == nil {
		t.failure.Store(nil)
	} else if ctx.Err() == nil {
		t.failure.Store(&err)
	}
	return err
}
