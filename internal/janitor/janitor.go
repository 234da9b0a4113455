// Package janitor runs a cluster's background work on one gateway at a time.
// That only saves effort: the work must be safe on several at once.
package janitor

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/cluster"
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
					repeat(term, log, chore)
				})
			}
			running.Wait()
		})
		if ctx.Err() == nil {
			log.Warn("cannot stand for background work", "error", err)
			_ = cluster.Pause(ctx, failurePause)
		}
	}
}

// repeat gives up after some failures in a row, as another gateway may fare better.
func repeat(ctx context.Context, log *slog.Logger, chore Chore) {
	for failures := 0; failures < maxFailures && cluster.Pause(ctx, chore.Pause) == nil; {
		if err := chore.Do(ctx); err == nil {
			failures = 0
		} else if failures++; ctx.Err() == nil {
			log.Warn("background work failed, and will be tried again", "work", chore.Name, "error", err)
			_ = cluster.Pause(ctx, failurePause)
		}
	}
}
