// Package janitor runs a cluster's periodic background tasks, such as retention and collection, on one elected
// gateway. Package node supplies the tasks, and package coord the election.
//
// The election only avoids duplicate effort. A gateway may still be running a task after its term has ended,
// so every task must be safe to run on several gateways at once.
package janitor

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/metadata"
)

const electionPath = "/janitor"

// Task is a piece of background work that is repeated.
type Task struct {
	Name string
	// Pause is the wait before each call of Do. After a call that failed, failurePause is added to it.
	Pause time.Duration
	Do    func(context.Context) error
}

const (
	// failurePause is the extra wait after a failure. It keeps a lasting failure from filling the log.
	failurePause = 15 * time.Second
	// maxFailures is how many times in a row one task may fail before the gateway resigns.
	maxFailures = 4
)

// Run enters the gateway at address into the election, and runs all tasks concurrently during each term that
// it wins. If a task keeps failing, the gateway resigns and enters again, since another gateway may do better.
// Run returns when ctx ends.
func Run(ctx context.Context, store metadata.Store, address string, log *slog.Logger, tasks []Task) {
	for ctx.Err() == nil {
		err := coord.Election{Store: store, Path: electionPath}.Lead(ctx, []byte(address), func(term context.Context, _ *coord.Hold) {
			term, resign := context.WithCancel(term)
			defer resign()
			var running sync.WaitGroup
			for _, task := range tasks {
				running.Go(func() {
					defer resign()
					task.run(term, log)
				})
			}
			running.Wait()
		})
		if ctx.Err() == nil {
			log.Warn("cannot stand for background work", "error", err)
			_ = background.Pause(ctx, failurePause)
		}
	}
}

// run repeats the task until ctx ends or the task has failed maxFailures times in a row.
func (t Task) run(ctx context.Context, log *slog.Logger) {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	failures := 0
	pass := func(ctx context.Context) error {
		if failures == maxFailures {
			giveUp()
			return nil
		}
		if err := background.Pause(ctx, t.Pause); err != nil {
			return err
		}
		if err := t.Do(ctx); err != nil {
			failures++
			return err
		}
		failures = 0
		return nil
	}
	background.Repeat(ctx, failurePause, pass, func(err error) {
		log.Warn("background work failed, and will be tried again", "work", t.Name, "error", err)
	})
}
