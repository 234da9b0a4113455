package gateway

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	"github.com/daybook-storage/daybook/internal/priority"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

const (
	// A batch is what one call to a bookie returns, about 1 MiB. concurrentBatches bounds those that a gateway
	// is reading or sending, and callerBatches those of one caller, so that others never queue behind all its reads.
	concurrentBatches = 48
	callerBatches     = 32
	// batchTime is how long a batch may wait for its client. The rest of it is then dropped, and read again later.
	batchTime = 100 * time.Millisecond

	// replyBytes is the size of the frames in which a batch is sent. It fits two of a segment's entries, and a
	// log's record that is larger has a frame to itself. A read has only one frame in gRPC's queue at a time, so
	// that is all that it ties up when its client stops reading.
	replyBytes = 129 << 10
	// replyBudgetBytes bounds those frames, for all reads together.
	replyBudgetBytes = 96 << 20
	// pieceOverhead is the most that a piece's tag and length add to a frame.
	pieceOverhead = 5
)

// Reads bounds the reads that one gateway serves, of both tiers together. The gRPC server's listener
// must come from Listen.
type Reads struct {
	// A follower is a read that waits at the end for more.
	followers, others *Places
	batches           *semaphore.Weighted
	replies           *replyBudget
}

// NewReads returns a Reads with nothing in progress.
func NewReads(log *slog.Logger) *Reads {
	return &Reads{
		followers: newPlaces(maxFollowers, "followers"),
		others:    newPlaces(maxReads, "reads"),
		batches:   semaphore.NewWeighted(concurrentBatches),
		replies:   newReplyBudget(replyBudgetBytes, log),
	}
}

// Cursor is a place in a segment or log. Positions count bytes in the first and records in the second.
type Cursor interface {
	// Prepare does what may keep the next Peek waiting for others than the bookies.
	Prepare(context.Context) error
	// Peek returns a batch of up to most positions, in pieces that each go into a frame whole. It does not move
	// the cursor. At the end it returns io.EOF.
	Peek(ctx context.Context, most int64) ([][]byte, error)
	// Take moves past the next pieces, of which there may be none, and returns their frame and how many
	// positions they were.
	Take(pieces [][]byte) (frame rpc.Tracked, positions int64)
	// Release frees the batch, once its frames have been handed to gRPC.
	Release()
	// Wait returns when there may be more, or after some seconds without news. It returns io.EOF if there never will be more.
	Wait(context.Context) error
}

// Serve sends what the cursor from open reads, and returns the status for the gRPC handler to return.
//
// After a wait that brings nothing, a follower is sent an empty frame,
// which shows the client that the gateway is alive.
func (reads *Reads) Serve(stream grpc.ServerStream, subject failure.Subject, follow bool, open func(context.Context) (Cursor, error)) error {
	places := reads.others
	if follow {
		places = reads.followers
	}
	ctx := stream.Context()
	leave, err := places.Enter(ctx, subject)
	if err != nil {
		return failure.Status(err)
	}
	defer leave()

	cursor, err := open(ctx)
	if err == nil {
		r := &reader{reads: reads, caller: callerOf(ctx), stream: stream, cursor: cursor, most: math.MaxInt64, need: replyBytes}
		err = r.sendAll(ctx, follow)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return failure.Status(err)
}

// reader is one call of Serve.
type reader struct {
	reads  *Reads
	caller *caller
	stream grpc.ServerStream
	cursor Cursor
	// most is how many positions the next batch may have. It follows how much the client takes within
	// batchTime, so that little is read twice for a slow one.
	most int64
	// need is the room to reserve for the next batch: replyBytes, or the size of a larger record that found no room.
	need int64
	// sent is closed once gRPC has let go of the latest frame. It is nil while gRPC has none.
	sent chan struct{}
}

// sendAll returns io.EOF when it has sent all there is to send.
func (r *reader) sendAll(ctx context.Context, follow bool) error {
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

// sendNext sends one batch, or the part of it that the client takes in time. At the end it returns io.EOF, after
// sending an empty frame if evenIfEmpty is set.
//
// It returns only once gRPC has let go of the last frame. That keeps the frame in the budget, since gRPC
// would hold it even after the handler had returned.
func (r *reader) sendNext(ctx context.Context, evenIfEmpty bool) error {
	if err := r.cursor.Prepare(ctx); err != nil {
		return err
	}
	if err := r.caller.batches.Acquire(ctx, 1); err != nil {
		return err
	}
	room, err := r.reads.replies.reserve(ctx, r.caller, r.need)
	if err == nil {
		defer r.reads.replies.release(room)
		r.need = replyBytes
		err = r.sendBatch(ctx, room, evenIfEmpty)
		r.reads.replies.trim(room)
	}
	r.caller.batches.Release(1)

	if !r.awaitSent(ctx, nil) {
		return ctx.Err()
	}
	return err
}

// sendBatch reads a batch and sends its frames for up to batchTime, or until one finds no room. gRPC may still
// hold the last of them.
func (r *reader) sendBatch(ctx context.Context, room *reservation, evenIfEmpty bool) error {
	if err := r.reads.batches.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.reads.batches.Release(1)

	pieces, readErr := r.cursor.Peek(ctx, r.most)
	defer r.cursor.Release()
	sendEmpty := evenIfEmpty && errors.Is(readErr, io.EOF)
	if readErr != nil && !sendEmpty {
		return readErr
	}

	began := time.Now()
	late := time.NewTimer(batchTime)
	defer late.Stop()
	var taken int64
	var steps priority.Steps
	for {
		count, size := fillFrame(pieces)
		if !r.reads.replies.queue(room, size) {
			r.need = size
			return nil
		}
		frame, positions := r.cursor.Take(pieces[:count])
		if err := r.send(frame); err != nil {
			return err
		}
		pieces = pieces[count:]
		taken += positions
		steps.Check(int(size))
		if len(pieces) == 0 {
			break
		}
		if !r.awaitSent(ctx, late.C) {
			r.most = taken
			return nil
		}
	}
	if time.Since(began) < batchTime/2 {
		r.most = max(r.most, 2*taken)
	}
	return readErr
}

// fillFrame returns how many of the pieces go into the next frame, and their size. A piece that is larger
// than a frame goes alone.
func fillFrame(pieces [][]byte) (count int, size int64) {
	for _, piece := range pieces {
		grown := size + int64(len(piece)) + pieceOverhead
		if count > 0 && grown > replyBytes {
			break
		}
		size = grown
		count++
	}
	return count, size
}

// send hands a frame to gRPC. That never blocks, because gRPC has no earlier frame of this stream.
func (r *reader) send(frame rpc.Tracked) error {
	frame.Sent = make(chan struct{})
	if err := r.stream.SendMsg(frame); err != nil {
		return err
	}
	r.sent = frame.Sent
	return nil
}

// awaitSent reports whether gRPC has let go of the latest frame before ctx ended or late fired. When the
// stream's context ends, gRPC drops the frame.
func (r *reader) awaitSent(ctx context.Context, late <-chan time.Time) bool {
	if r.sent == nil {
		return true
	}
	select {
	case <-r.sent:
		r.sent = nil
		return true
	case <-late:
	case <-ctx.Done():
	}
	return false
}
