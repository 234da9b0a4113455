package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/daybook-storage/daybook/internal/kafka/batch"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// scan calls visit with each batch between two positions of the data segment, and with the batch's position,
// until visit returns false or an error. A batch must begin at from.
func (p *Partition) scan(ctx context.Context, from, to int64, visit func(batch.Batch, int64) (more bool, err error)) error {
	if from >= to {
		return nil
	}
	cursor, err := p.config.Store.NewCursor(ctx, p.data.Handle, from, to-from)
	if err != nil {
		return err
	}

	// buffer has the bytes at from that have been read and not yet visited.
	var buffer batch.Batch
	for from < to {
		size := batch.HeaderBytes
		if len(buffer) >= size {
			size, err = p.sizeAt(buffer, from)
			if err != nil {
				return err
			}
		}
		if len(buffer) >= size {
			more, err := visit(buffer[:size:size], from)
			if err != nil || !more {
				return err
			}
			buffer = buffer[size:]
			from += int64(size)
			continue
		}

		piece, err := cursor.Next(ctx)
		switch {
		case errors.Is(err, io.EOF):
			return p.data.Corrupt("it ends within the batch at byte %d", from)
		case err != nil:
			return err
		case len(buffer) == 0:
			buffer = piece
		default:
			buffer = append(buffer, piece...)
		}
	}
	return nil
}

// nearest returns, of the boundaries that are in memory, the last whose offset is not past offset. The caller
// holds mu.
func (p *Partition) nearest(offset int64) boundary {
	best := p.logStart
	for _, known := range [][]boundary{p.appendHints.ring, p.readHints.ring, p.pendingEntries, {p.highWatermark}} {
		for _, at := range known {
			if at.Offset <= offset && at.Position > best.Position {
				best = at
			}
		}
	}
	return best
}

// Backlog returns an upper bound on the bytes between offset and the high watermark, without I/O. For an
// offset that is out of range it returns a positive number, so that the caller goes on to Read and gets the
// error.
func (p *Partition) Backlog(offset int64) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if offset < p.logStart.Offset || offset > p.highWatermark.Offset {
		return batch.MaxBytes
	}
	return p.highWatermark.Position - p.nearest(offset).Position
}

// outOfRange returns the error for an offset that is out of range. That error makes a consumer reset its
// offset, and a replaced leader's high watermark may be stale, so outOfRange first confirms the leadership.
func (p *Partition) outOfRange(ctx context.Context, offset int64) error {
	if err := p.Confirm(ctx); err != nil {
		return err
	}
	start, end := p.Bounds()
	return fmt.Errorf("%w: the partition has offsets %d up to %d, not %d", kerr.OffsetOutOfRange, start, end, offset)
}

// scanFromOffset calls visit with the batch that contains offset, and with each later durable batch, until
// visit returns false.
func (p *Partition) scanFromOffset(ctx context.Context, offset int64, visit func(b batch.Batch, position int64) (more bool)) error {
	if start, end := p.Bounds(); offset < start || offset > end {
		return p.outOfRange(ctx, offset)
	}
	p.mu.Lock()
	best := p.nearest(offset)
	x := p.index
	end := p.highWatermark
	p.mu.Unlock()

	// Search the index only if it may have a nearer boundary than the best in memory.
	if best.Offset != offset && best.Position < x.last.Position {
		_, below, _, err := x.search(ctx, func(entry boundary) bool { return entry.Offset <= offset })
		if err != nil {
			return err
		}
		if below.Position > best.Position {
			best = below
		}
	}

	passed := best
	err := p.scan(ctx, best.Position, end.Position, func(b batch.Batch, position int64) (bool, error) {
		if next := (boundary{Position: position}).after(b); next.Offset <= offset {
			passed = next
			return true, nil
		}
		return visit(b, position), nil
	})
	// Without an index, skipping to offset can take longer than one request may. Remember how far this scan
	// got, so that the client's retry goes on from there.
	if err != nil && passed != best {
		p.locked(func() { p.readHints.add(passed) })
	}
	return err
}

// Records is whole batches, back to back, in a pooled buffer.
type Records struct {
	Bytes  []byte
	buffer *[]byte
	end    boundary
	// rest is what was read past end: the start of a batch that did not fit.
	rest []byte
}

// Prefix returns the size of the first batches that together fit in limit. With atLeastOne, the first batch counts
// whatever its size.
func (r Records) Prefix(limit int, atLeastOne bool) (size int) {
	for size < len(r.Bytes) {
		next := size + batch.Batch(r.Bytes[size:]).Size()
		if next > limit && (size > 0 || !atLeastOne) {
			break
		}
		size = next
	}
	return size
}

// Release returns the buffer to the pool, after which Bytes must not be used.
func (r Records) Release() {
	if r.buffer != nil {
		buffers.Shared.Put(r.buffer)
	}
}

// Read returns the batch that contains offset, whatever its size, and as many later batches as keep the total
// within limit bytes. An error is returned only if no batch could be read.
func (p *Partition) Read(ctx context.Context, offset int64, limit int) (Records, error) {
	from, to, err := p.locate(ctx, offset)
	if err != nil || from == to {
		return Records{}, err
	}
	records, found := p.takeReadAhead(ctx, from, limit)
	if !found {
		records, err = p.readAt(ctx, newReadBuffer(from, to, limit), 0, from, true)
	}
	if err != nil {
		return Records{}, err
	}
	p.locked(func() { p.readHints.add(records.end) })
	// A batch past the limit is often not sent, and the consumer then asks for it again.
	if len(records.Bytes) <= limit {
		p.startReadAhead(records, to, limit)
	}
	return records, nil
}

// newReadBuffer returns a buffer for what lies between two positions, up to limit bytes.
func newReadBuffer(from, to int64, limit int) *[]byte {
	return buffers.Shared.Get(int(min(to-from, int64(max(limit, batch.HeaderBytes)))))
}

// readAt fills a buffer from a position, and returns the whole batches in it. The first have bytes are filled already.
// If the first batch is larger than the buffer, it reads all of that with atLeastOne, and otherwise returns no records.
func (p *Partition) readAt(ctx context.Context, buffer *[]byte, have int, from int64, atLeastOne bool) (Records, error) {
	read, readErr := p.data.ReadAt(ctx, (*buffer)[have:], from+int64(have))
	read += have
	size, err := p.sizeAt((*buffer)[:read], from)
	if err != nil || size > read && readErr != nil {
		return Records{}, cmp.Or(readErr, err)
	}
	if size > read && atLeastOne {
		whole := buffers.Shared.Get(size)
		copy(*whole, *buffer)
		buffers.Shared.Put(buffer)
		buffer = whole
		if _, err := p.data.ReadAt(ctx, (*whole)[read:], from+int64(read)); err != nil {
			return Records{}, err
		}
		read = size
	}

	next := p.endOfWholeBatches((*buffer)[:read], from)
	whole := next.Position - from
	return Records{Bytes: (*buffer)[:whole], buffer: buffer, end: next, rest: (*buffer)[whole:read]}, nil
}

// endOfWholeBatches returns the boundary after the last whole batch in data, which was read at position. It stops
// before a damaged batch too, which then fails the read that begins with it.
func (p *Partition) endOfWholeBatches(data batch.Batch, position int64) boundary {
	end := boundary{Position: position}
	for {
		size, err := p.sizeAt(data, end.Position)
		if err != nil || size > len(data) {
			return end
		}
		end = end.after(data[:size])
		data = data[size:]
	}
}

// sizeAt returns the size of the batch that begins data, which was read at position.
func (p *Partition) sizeAt(data batch.Batch, position int64) (int, error) {
	if len(data) < batch.HeaderBytes || data.Size() < batch.HeaderBytes || data.Size() > batch.MaxBytes {
		return 0, p.data.Corrupt("byte %d does not begin a batch", position)
	}
	return data.Size(), nil
}

// locate returns the positions of the batch that contains offset, and of the high watermark. A consumer that reads on
// from its last fetch finds the first among the hints, without I/O.
func (p *Partition) locate(ctx context.Context, offset int64) (from, to int64, err error) {
	p.mu.Lock()
	best := p.nearest(offset)
	p.mu.Unlock()
	from = best.Position
	if best.Offset != offset {
		err = p.scanFromOffset(ctx, offset, func(_ batch.Batch, position int64) bool {
			from = position
			return false
		})
	}
	p.locked(func() { to = p.highWatermark.Position })
	return from, to, err
}

// maxClockLead is how far Kafka, by default, lets a record's timestamp be ahead of the record's arrival.
const maxClockLead = time.Hour

// FirstSince returns the offset and the timestamp of the first record whose timestamp is at least the given
// timestamp. Both are -1 if there is no such record.
func (p *Partition) FirstSince(ctx context.Context, timestamp int64) (offset, at int64, err error) {
	p.mu.Lock()
	start := p.logStart
	x := p.index
	inMemory := append(slices.Clone(p.pendingEntries), p.highWatermark)
	p.mu.Unlock()

	// Find the last boundary before which all records are too early.
	tooEarly := func(entry boundary) bool { return entry.MaxTimestamp < timestamp }
	_, below, _, err := x.search(ctx, tooEarly)
	if err != nil {
		return 0, 0, err
	}
	for _, entry := range inMemory {
		if tooEarly(entry) {
			below = entry
		}
	}

	// A MaxTimestamp of 0 means that no batch before the boundary has a max timestamp in its header. Older
	// servers stored such batches, and their records may have timestamps all the same. So skip only the
	// batches that arrived too early to contain the timestamp.
	if below.MaxTimestamp == 0 {
		_, below, _, err = x.search(ctx, func(entry boundary) bool {
			return entry.MaxTimestamp == 0 && entry.ArrivedMs+maxClockLead.Milliseconds() < timestamp
		})
		if err != nil {
			return 0, 0, err
		}
	}

	offset, at = -1, -1
	var interrupted error
	err = p.scanFromOffset(ctx, max(start.Offset, below.Offset), func(b batch.Batch, _ int64) bool {
		offset, at, interrupted = b.FirstSince(ctx, timestamp, start.Offset)
		return offset < 0 && interrupted == nil
	})
	return offset, at, errors.Join(err, interrupted)
}
