// Package janitor runs a cluster's background work on one gateway at a time.
// That only saves effort: the work must be safe on several at once.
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

// Chore is work that is repeated.
type Chore struct {
	Name string
	// Pause is the time between passes. It is longer after a pass that failed.
	Pause time.Duration
	Do    func(context.Context) error
}

const (
	// failurePause keeps a lasting failure from filling the log.
	failurePause = 15 * time.Second
	maxFailures  = 4
)

// Run does the chores whenever the gateway at address is elected, until ctx ends.
func Run(ctx context.Context, store metadata.Store, address string, log *slog.Logger, chores []Chore) {
	for ctx.Err() == nil {
		err := coord.Election{Store: store, Path: electionPath}.Lead(ctx, []byte(address), func(term context.Context, _ *coord.Hold) {
			term, giveWay := context.WithCancel(term)
			defer giveWay()
			var running sync.WaitGroup
			for _, chore := range chores {
				running.Go(func() {
					defer giveWay()
					chore.run(term, log)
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

// run repeats the chore. It returns after maxFailures in a row, as another gateway may fare better.
func (c Chore) run(ctx context.Context, log *slog.Logger) {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	failures := 0
	pass := func(ctx context.Context) error {
		if failures == maxFailures {
			giveUp()
			return nil
		}
		if err := background.Pause(ctx, c.Pause); err != nil {
			return err
		}
		if err := c.Do(ctx); err != nil {
			failures++
			return err
		}
		failures = 0
		return nil
	}
	background.Repeat(ctx, failurePause, pass, func(err error) {
		log.Warn("background work failed, and will be tried again", "work", c.Name, "error", err)
	})
}
