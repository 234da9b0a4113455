// Package janitor runs a cluster's background work on one gateway at a time.
// That only saves effort: the work must be safe on several at once.
package janitor

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	leasePath  = "/janitor"
	leaseRetry = time.Second
)

// Chore is work that is repeated.
type Chore struct {
	Name string
	// Pause is the time between passes. It is longer after a pass that failed.
	Pause time.Duration
	Do    func(context.Context) error
}

// failurePause keeps a lasting failure from filling the log.
const failurePause = 15 * time.Second

// Run does the chores whenever the gateway at address holds the lease, until ctx ends.
func Run(ctx context.Context, store metadata.Store, address string, log *slog.Logger, chores []Chore) {
	for ctx.Err() == nil {
		if err := runTerm(ctx, store, address, log, chores); err != nil {
			log.Debug("cannot take the janitor's lease", "error", err)
			pause(ctx, leaseRetry)
		}
	}
	// Spares the next janitor the wait for this session to end.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseRetry)
	defer cancel()
	holder := &recordsv1.Registration{}
	if version, err := cluster.Get(ctx, store, leasePath, holder); err == nil && holder.Address == address {
		_, _ = store.Commit(ctx, metadata.Delete(leasePath, version))
	}
}

// runTerm returns when the lease may have changed hands.
func runTerm(ctx context.Context, store metadata.Store, address string, log *slog.Logger, chores []Chore) error {
	session, err := store.Session(ctx)
	if err != nil {
		return err
	}
	changed, err := store.Watch(ctx, leasePath)
	if err != nil {
		return err
	}
	holder := &recordsv1.Registration{}
	if _, err = cluster.Get(ctx, store, leasePath, holder); errors.Is(err, metadata.ErrNotFound) {
		claim := cluster.Encode(&recordsv1.Registration{FormatVersion: cluster.FormatVersion, Address: address})
		_, err = store.Commit(ctx, metadata.Op{Kind: metadata.OpCreate, Path: leasePath, Data: claim, Owner: session.ID})
		return err
	} else if err != nil {
		return err
	}
	var running sync.WaitGroup
	defer running.Wait()
	term, cancel := context.WithCancel(ctx)
	defer cancel()
	// A lease in this gateway's name from an earlier session is as good as its own.
	if holder.Address == address {
		for _, chore := range chores {
			running.Go(func() { repeat(term, log, chore) })
		}
	}
	select {
	case <-changed:
	case <-session.Done:
	case <-ctx.Done():
	}
	return nil
}

func repeat(ctx context.Context, log *slog.Logger, chore Chore) {
	for pause(ctx, chore.Pause) {
		if err := chore.Do(ctx); err != nil && ctx.Err() == nil {
			log.Warn("background work failed, and will be tried again", "work", chore.Name, "error", err)
			pause(ctx, failurePause)
		}
	}
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
