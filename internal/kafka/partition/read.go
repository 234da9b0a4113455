package partition

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/daybook-storage/daybook/internal/kafka/batch"
)

// scan passes visit the batches between two positions, each with its position, while it wants more.
func (p *Partition) scan(ctx context.Context, from, to int64, visit func(batch.Batch, int64) (more bool, _ error)) error {
	if from >= to {
		return nil
	}
	cursor, err := p.config.Store.NewCursor(ctx, p.data.Handle, from, to-from)
	if err != nil {
		return err
	}
	var buffer batch.Batch
	for more := true; more && from < to; {
		size := batch.HeaderBytes
		if len(buffer) >= size {
			if size = buffer.Size(); size < batch.HeaderBytes || size > batch.MaxBytes {
				return p.data.Corrupt("byte %d does not begin a batch", from)
			}
		}
		if len(buffer) >= size {
			if more, err = visit(buffer[:size:size], from); err != nil {
				return err
			}
			buffer, from = buffer[size:], from+int64(size)
			continue
		}
		switch piece, err := cursor.Next(ctx); {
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

// nearest returns the last place in memory that is not past offset. It needs mu.
func (p *Partition) nearest(offset int64) (best mark) {
	best = p.start
	for _, marks := range [][]mark{p.stored.ring, p.read.ring, p.marks, {p.durable}} {
		for _, m := range marks {
			if m.Offset <= offset && m.Position > best.Position {
				best = m
			}
		}
	}
	return best
}

// Backlog returns at least the bytes from offset to the end, without I/O. It is above 0 for an offset that is out of range.
func (p *Partition) Backlog(offset int64) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if offset < p.start.Offset || offset > p.durable.Offset {
		return batch.MaxBytes
	}
	return p.durable.Position - p.nearest(offset).Position
}

// outOfRange makes a consumer give its place up, so a leader that has been replaced must not say it.
func (p *Partition) outOfRange(ctx context.Context, offset int64) error {
	if err := p.Confirm(ctx); err != nil {
		return err
	}
	start, end := p.Bounds()
	return fmt.Errorf("%w: the partition has offsets %d up to %d, not %d", kerr.OffsetOutOfRange, start, end, offset)
}

// from visits the batch that has offset, and those after it.
func (p *Partition) from(ctx context.Context, offset int64, visit func(b batch.Batch, position int64) (more bool)) error {
	if start, end := p.Bounds(); offset < start || offset > end {
		return p.outOfRange(ctx, offset)
	}
	p.mu.Lock()
	best, x, end := p.nearest(offset), p.index, p.durable
	p.mu.Unlock()
	if best.Offset != offset && best.Position < x.last.Position {
		_, below, _, err := x.search(ctx, func(m mark) bool { return m.Offset <= offset })
		if err != nil {
			return err
		} else if below.Position > best.Position {
			best = below
		}
	}
	passed := best
	err := p.scan(ctx, best.Position, end.Position, func(b batch.Batch, position int64) (bool, error) {
		if next := (mark{Position: position}).after(b); next.Offset <= offset {
			passed = next
			return true, nil
		}
		return visit(b, position), nil
	})
	// Without an index a seek can outlast its request, and the next must not start over.
	if err != nil && passed != best {
		p.locked(func() { p.read.add(passed) })
	}
	return err
}

// Read returns the batch that has offset, whatever its size, and those after it that fit in limit.
func (p *Partition) Read(ctx context.Context, offset int64, limit int) (batches []batch.Batch, err error) {
	var next mark
	err = p.from(ctx, offset, func(b batch.Batch, position int64) bool {
		if limit -= len(b); limit < 0 && len(batches) > 0 {
			return false
		}
		batches, next = append(batches, b), mark{Position: position}.after(b)
		// Batches come in like sizes, and one that does not fit would be read in vain.
		return limit >= len(b)
	})
	if len(batches) > 0 {
		p.locked(func() { p.read.add(next) })
		return batches, nil
	}
	return nil, err
}

// maxClockLead is how far Kafka lets a record's timestamp be ahead of its arrival.
const maxClockLead = time.Hour

// FirstSince returns the first record whose timestamp is at least the one given, or -1 for both.
func (p *Partition) FirstSince(ctx context.Context, timestamp int64) (offset, at int64, err error) {
	before := func(m mark) bool { return m.MaxTimestamp < timestamp }
	p.mu.Lock()
	start, x, marks := p.start, p.index, append(slices.Clone(p.marks), p.durable)
	p.mu.Unlock()
	_, below, _, err := x.search(ctx, before)
	if err != nil {
		return 0, 0, err
	}
	for _, m := range marks {
		if before(m) {
			below = m
		}
	}
	// Every batch before that place has its latest timestamp unset, as clients could once store them.
	// Their records may have timestamps all the same, so the seek goes back by their times of arrival.
	if below.MaxTimestamp == 0 {
		_, below, _, err = x.search(ctx, func(m mark) bool { return m.MaxTimestamp == 0 && m.ArrivedMs+maxClockLead.Milliseconds() < timestamp })
		if err != nil {
			return 0, 0, err
		}
	}
	offset, at = -1, -1
	var interrupted error
	err = p.from(ctx, max(start.Offset, below.Offset), func(b batch.Batch, _ int64) bool {
		offset, at, interrupted = b.FirstSince(ctx, timestamp, start.Offset)
		return offset < 0 && interrupted == nil
	})
	return offset, at, errors.Join(err, interrupted)
}
