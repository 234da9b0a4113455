// Package background has what Daybook's long-running goroutines share: waking one up, checking a watch, pausing,
// repeating a step that may fail, and sharing a question (rounds.go). Every layer may use it.
package background

import (
	"context"
	"time"
)

// Signal wakes the goroutine that receives from wake, and never blocks. The channel
// must have a capacity of one: signals that arrive while one is waiting count as that one.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// IsWatching reports whether a watch, which is a channel that is closed when it fires, is set and has not fired.
func IsWatching(watch <-chan struct{}) bool {
	select {
	case <-watch:
		return false
	default:
		return watch != nil
	}
}

// Pause waits for d, or returns ctx's error if that ends first.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Repeat calls step again and again until ctx ends, so step must wait for its own work.
// When step fails, Repeat calls report and then waits for failurePause.
func Repeat(ctx context.Context, failurePause time.Duration, step func(context.Context) error, report func(error)) {
	for ctx.Err() == nil {
		err := step(ctx)
		if err != nil && ctx.Err() == nil {
			report(err)
			_ = Pause(ctx, failurePause)
		}
	}
}
