package gateway

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

const (
	// concurrentBatches bounds the batches, of about 1 MiB each, that one service is reading or sending.
	concurrentBatches = 32
	// maxFollowers bounds the readers of one service that wait at the end for more.
	maxFollowers = 4096
	// stallLimit is how long a client may keep the server's memory while it neither sends nor receives.
	stallLimit = 20 * time.Second
)

// WatchForStall cancels a call unless stop is called within stallLimit. writing says
// that the call is a stream of writes, of which some may have been stored.
func WatchForStall(cancel context.CancelCauseFunc, subject failure.Subject, writing bool) (stop func() bool) {
	timer := time.AfterFunc(stallLimit, func() {
		stalled := subject.Errorf(failure.ErrUnavailable, "the client stalled for %v", stallLimit)
		stalled.MaybeApplied = writing
		cancel(stalled)
	})
	return timer.Stop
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
	// Wait returns when there may be more, or after some seconds without news. It returns io.EOF if there never will be more.
	Wait(context.Context) error
}

// Stream passes a cursor's batches to send, and returns the status for the gRPC handler to return.
//
// A follower is a reader that waits at the end for more. It holds no batch while it waits. After
// a wait that brings nothing it is sent an empty batch, which shows the client that the gateway is alive.
func Stream[Batch any](ctx context.Context, reads *Reads, subject failure.Subject, cursor Cursor[Batch], follow bool, send func(Batch) error) error {
	if follow {
		if !reads.followers.TryAcquire(1) {
			return failure.Status(subject.Errorf(failure.ErrUnavailable, "this gateway has %d followers already; use another", maxFollowers))
		}
		defer reads.followers.Release(1)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r := reader[Batch]{batches: reads.batches, subject: subject, cursor: cursor, send: send, cancel: cancel}

	// gRPC interrupts a blocked Send only when the handler returns. So the sending runs in
	// a goroutine of its own, and the handler can return when the client has stalled.
	done := make(chan error, 1)
	go func() { done <- r.sendAll(ctx, follow) }()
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

// reader is one call of Stream.
type reader[Batch any] struct {
	batches *Budget
	subject failure.Subject
	cursor  Cursor[Batch]
	send    func(Batch) error
	cancel  context.CancelCauseFunc
}

// sendAll returns io.EOF when it has sent all there is to send.
func (r reader[Batch]) sendAll(ctx context.Context, follow bool) error {
	waited := false
	for {
		err := r.sendNext(ctx, waited)
		waited = follow && errors.Is(err, io.EOF)
		if waited {
			err = r.cursor.Wait(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// sendNext sends one batch. At the end it returns io.EOF, after sending an empty batch if evenIfEmpty is set.
func (r reader[Batch]) sendNext(ctx context.Context, evenIfEmpty bool) error {
	if err := r.batches.Acquire(ctx, r.subject, 1); err != nil {
		return err
	}
	defer r.batches.Release(1)

	batch, readErr := r.cursor.Next(ctx)
	sendEmpty := evenIfEmpty && errors.Is(readErr, io.EOF)
	if readErr != nil && !sendEmpty {
		return readErr
	}

	stopWatching := WatchForStall(r.cancel, r.subject, false)
	defer stopWatching()
	if err := r.send(batch); err != nil {
		return err
	}
	return readErr
}
