package failover

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

const (
	concurrentBatches = 32
	maxFollowers      = 4096
	// stallLimit is how long a client may keep the server's memory while it
	// neither sends nor receives.
	stallLimit = 20 * time.Second
)

// WatchForStall cancels a call unless stop is called within stallLimit.
func WatchForStall(cancel context.CancelCauseFunc, subject failure.Subject, writing bool) (stop func() bool) {
	return time.AfterFunc(stallLimit, func() {
		stalled := subject.Errorf(failure.ErrUnavailable, "the client stalled for %v", stallLimit)
		stalled.MaybeApplied = writing
		cancel(stalled)
	}).Stop
}

// Reads bounds the reads that one service serves.
type Reads struct {
	batches   *Budget
	followers *semaphore.Weighted
}

// NewReads returns a Reads with nothing in progress.
func NewReads() *Reads {
	return &Reads{batches: NewBudget(concurrentBatches), followers: semaphore.NewWeighted(maxFollowers)}
}

// Cursor is a place in a segment or log.
type Cursor[Batch any] interface {
	// Next returns an empty batch and io.EOF at the end.
	Next(context.Context) (Batch, error)
	// Wait returns when there may be more, after some quiet seconds, or with io.EOF.
	Wait(context.Context) error
}

// Stream passes a cursor's batches to send, and returns the handler's status. A
// follower waits at the end, without a share of the budget, and gets an empty
// batch for each wait that brings nothing.
func Stream[Batch any](ctx context.Context, reads *Reads, subject failure.Subject, cursor Cursor[Batch], follow bool, send func(Batch) error) error {
	if follow {
		if !reads.followers.TryAcquire(1) {
			return failure.Status(subject.Errorf(failure.ErrUnavailable, "this gateway has %d followers already; use another", maxFollowers))
		}
		defer reads.followers.Release(1)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	step := func(waited bool) error {
		if err := reads.batches.Admit(ctx, subject, 1); err != nil {
			return err
		}
		defer reads.batches.Release(1)
		batch, err := cursor.Next(ctx)
		if err != nil && (!waited || !errors.Is(err, io.EOF)) {
			return err
		}
		defer WatchForStall(cancel, subject, false)()
		if err := send(batch); err != nil {
			return err
		}
		return err
	}
	// Only the handler's return interrupts a Send, so the work runs beside it.
	done := make(chan error, 1)
	go func() {
		var err error
		for waited := false; err == nil; {
			err = step(waited)
			if waited = follow && errors.Is(err, io.EOF); waited {
				err = cursor.Wait(ctx)
			}
		}
		done <- err
	}()
	select {
	case err := <-done:
		if errors.Is(err, io.EOF) {
			return nil
		}
		return failure.Status(err)
	case <-ctx.Done():
		return failure.Status(context.Cause(ctx))
	}
}
