package tier2

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

// windowBytes is how far a Writer runs ahead of its acknowledgements. A larger write goes alone.
// It also sets the size of ReadFrom's writes: half of it, so that one can be gathered while another is in flight.
const windowBytes = 16 << 20

// Writer streams into a segment with many writes in flight. Bytes are durable
// once Flush or Close returns nil. After a failure the segment holds a prefix
// of the writes, and every call fails. It is not safe for concurrent use.
type Writer struct {
	ctx      context.Context
	pipeline *writePipeline
	// window bounds the bytes in flight. Each write takes at least 1/wire.MaxUnanswered of it, so no more writes are in
	// flight than the segment remembers.
	window *semaphore.Weighted
	// next is the offset of the next write, or nil to append.
	next         *int64
	acknowledged atomic.Int64
	closed       bool
	// refusal is why a write could not even be queued. Later writes fail too, or the segment would have a hole.
	refusal error
}

// NewWriter returns a Writer that appends at the end, until ctx ends.
func (c *Client) NewWriter(ctx context.Context, handle Handle) *Writer {
	return &Writer{ctx: ctx, pipeline: c.newPipeline(ctx, handle), window: semaphore.NewWeighted(windowBytes)}
}

// NewWriterAt returns a Writer whose bytes go at offset and on, or fail with
// ErrBadOffset if the segment does not end there.
func (c *Client) NewWriterAt(ctx context.Context, handle Handle, offset int64) *Writer {
	w := c.NewWriter(ctx, handle)
	w.next = &offset
	return w
}

// Write copies p and sends it as one atomic write, or as several if it is
// longer than MaxWriteBytes. For many small writes, add a bufio.Writer.
func (w *Writer) Write(p []byte) (int, error) {
	if w.closed {
		return 0, fs.ErrClosed
	}
	n := 0
	for data := range slices.Chunk(p, MaxWriteBytes) {
		if w.refusal == nil {
			w.refusal = w.send(data)
		}
		if w.refusal != nil {
			return n, w.refusal
		}
		n += len(data)
	}
	return n, nil
}

func (w *Writer) send(data []byte) error {
	p := w.pipeline
	size := int64(len(data))
	if err := p.handle.ValidateWrite(size); err != nil {
		return err
	}
	share := min(max(size, windowBytes/wire.MaxUnanswered), windowBytes)
	if err := w.window.Acquire(w.ctx, share); err != nil {
		return err
	}
	if err := p.client.budget.Acquire(w.ctx, size); err != nil {
		w.window.Release(share)
		return err
	}
	release := func() {
		p.client.budget.Release(size)
		w.window.Release(share)
	}
	err := p.submit(bytes.Clone(data), w.next, func(_ int64, err error) {
		if err == nil {
			w.acknowledged.Add(size)
		}
		release()
	})
	if err != nil {
		release()
	} else if w.next != nil {
		w.next = new(*w.next + size)
	}
	return err
}

// ReadFrom joins reads from r into writes of up to 8 MiB, but holds no byte for more than 50 ms to do so.
func (w *Writer) ReadFrom(r io.Reader) (int64, error) {
	if w.closed {
		return 0, fs.ErrClosed
	}
	if w.refusal == nil {
		w.refusal = w.pipeline.handle.ValidateWrite(0)
	}
	if w.refusal != nil {
		return 0, w.refusal
	}
	return gather(w, r, w.Acknowledged)
}

// Acknowledged counts the bytes known to be durable. Any goroutine may call it.
func (w *Writer) Acknowledged() int64 { return w.acknowledged.Load() }

// Failed is closed when a write has failed. It lets a caller that is waiting for
// more to write hear of that at once. Any goroutine may call it.
func (w *Writer) Failed() <-chan struct{} { return w.pipeline.failed }

// Err is the failure that closed Failed, or nil. Any goroutine may call it.
func (w *Writer) Err() error { return w.pipeline.err() }

// Flush waits until everything written is durable.
func (w *Writer) Flush() error {
	// The whole window is free only when no write is in flight.
	if err := w.window.Acquire(w.ctx, windowBytes); err != nil {
		return err
	}
	w.window.Release(windowBytes)
	return cmp.Or(w.Err(), w.refusal)
}

// Close flushes the Writer. It neither seals the segment nor gives up ownership.
func (w *Writer) Close() error {
	if w.closed {
		return cmp.Or(w.Err(), w.refusal)
	}
	w.closed = true
	return cmp.Or(w.pipeline.close(), w.refusal)
}
