package partition

import (
	"context"
	"errors"
	"slices"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/kafka/batch"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/tier2"
)

// maxUnmarked is the longest that records go without a mark under retention by time, which drops what lies before a mark.
const maxUnmarked = 10 * time.Minute

// Retention keeps records for so long after their arrival, and so many bytes. Each is negative for no limit.
type Retention struct{ Ms, Bytes int64 }

// Due signals when Tend has a checkpoint to store.
func (p *Partition) Due() <-chan struct{} { return p.due }

// Done is closed when the partition has ended.
func (p *Partition) Done() <-chan struct{} { return p.life.Done() }

// Tend stores the marks and a checkpoint if there is a new mark, and applies retention. It does no I/O if neither is due.
func (p *Partition) Tend(ctx context.Context, keep Retention) error {
	if err := p.upkeep.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.upkeep.Release(1)
	p.mu.Lock()
	p.producers.forgetQuiet(time.Now())
	if keep.Ms >= 0 && !p.unmarkedSince.IsZero() && time.Since(p.unmarkedSince).Milliseconds() >= min(keep.Ms/4, maxUnmarked.Milliseconds()) {
		p.markEnd()
	}
	start, end, dirty := p.start, p.durable, len(p.marks) > 0 || p.unsaved >= checkpointEvery
	p.mu.Unlock()
	var unsaved error
	if dirty {
		unsaved = p.save(ctx, start)
	}
	return errors.Join(unsaved, p.expire(ctx, keep, start, end))
}

func (p *Partition) expire(ctx context.Context, keep Retention, start, end mark) error {
	now := time.Now().UnixMilli()
	expired := func(m mark) bool {
		return m.Position <= start.Position || keep.Ms >= 0 && now-m.ArrivedMs > keep.Ms || keep.Bytes >= 0 && end.Position-m.Position >= keep.Bytes
	}
	if max(keep.Ms, keep.Bytes) < 0 || !expired(p.nextToExpire) {
		return nil
	}
	_, below, above, err := p.index.search(ctx, expired)
	if err == nil && below.Position > start.Position {
		err = p.moveStart(ctx, below)
	}
	if err == nil {
		p.nextToExpire = above
	}
	return err
}

// DeleteBefore drops the records before offset, which may be the end.
func (p *Partition) DeleteBefore(ctx context.Context, offset int64) error {
	if err := p.upkeep.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.upkeep.Release(1)
	p.mu.Lock()
	start, end := p.start, p.durable
	// With every batch gone, only the index tells the next offset after a restore.
	if offset == end.Offset && end.Position > p.marked {
		p.markEnd()
	}
	p.mu.Unlock()
	if offset <= start.Offset {
		return p.Confirm(ctx)
	}
	start = mark{Offset: offset, Position: end.Position}
	if offset > end.Offset {
		return p.outOfRange(ctx, offset)
	}
	if err := p.from(ctx, offset, func(_ batch.Batch, position int64) bool { start.Position = position; return false }); err != nil {
		return err
	}
	return p.moveStart(ctx, start)
}

// moveStart truncates only behind a checkpoint, which keeps the next offset and the producers of what is dropped.
func (p *Partition) moveStart(ctx context.Context, start mark) error {
	if err := p.save(ctx, start); err != nil {
		return err
	}
	p.locked(func() { p.start = start })
	if err := p.config.Store.Truncate(ctx, p.data.Handle, start.Position, nil); err != nil {
		return err
	}
	// The last mark before the start stays, for the next one to follow.
	place, _, _, err := p.index.search(ctx, func(m mark) bool { return m.Position <= start.Position })
	if err != nil || place-1 <= p.index.first {
		return err
	}
	if err := p.ownIndex(ctx); err != nil {
		return err
	}
	p.locked(func() { p.index.first = place - 1 })
	return p.config.Store.Truncate(ctx, p.index.segment.Handle, (place-1)*markBytes, nil)
}

func (p *Partition) ownIndex(ctx context.Context) error {
	if p.index.segment.Handle.Mode == tier2.ModeWrite {
		return nil
	}
	s, err := p.own(ctx, p.config.Name+IndexSuffix)
	if err != nil {
		return err
	}
	x, err := openIndex(ctx, s)
	if err == nil {
		p.locked(func() { p.index = x })
	}
	return err
}

func (p *Partition) save(ctx context.Context, start mark) error {
	return p.saveCheckpoint(ctx, start, start != p.start)
}

// saveCheckpoint stores the marks first, so that a takeover makes again those that it does not find.
// A full cluster takes no marks and no frames. An urgent checkpoint, such as one that drops records, does without them.
func (p *Partition) saveCheckpoint(ctx context.Context, start mark, urgent bool) error {
	p.mu.Lock()
	end, marks, unsaved := p.durable, slices.Clone(p.marks), p.unsaved
	change := p.noteProducers()
	p.mu.Unlock()
	if err := p.saveMarks(ctx, marks); err != nil && !urgent {
		return err
	}
	named, held, err := p.saveProducers(ctx, change)
	if errors.Is(err, errFramesMoved) {
		// This happens only once, since the next frame begins a new range.
		return p.saveCheckpoint(ctx, start, urgent)
	} else if err != nil && (!urgent || !errors.Is(err, tier2.ErrStorageFull)) {
		return err
	}
	checkpoint := &recordsv1.PartitionCheckpoint{
		FormatVersion: segment.FormatVersion, Position: end.Position, NextOffset: end.Offset, MaxTimestamp: end.MaxTimestamp,
		StartOffset: start.Offset, StartPosition: start.Position, Producers: recordsOf(held), EarlierProducers: named.stored,
	}
	if named.stored != nil {
		checkpoint.FormatVersion = segment.Format2
	}
	update := tier2.AttributeUpdate{Key: checkpointKey, Value: segment.Encode(checkpoint)}
	if err := p.config.Store.UpdateAttributes(ctx, p.data.Handle, []tier2.AttributeUpdate{update}, nil); err != nil {
		return err
	}
	p.locked(func() { p.unsaved -= unsaved })
	return p.adoptFrames(ctx, named)
}

func (p *Partition) saveMarks(ctx context.Context, marks []mark) error {
	if len(marks) == 0 {
		return nil
	}
	if err := p.ownIndex(ctx); err != nil {
		return err
	}
	x, err := p.index.with(ctx, marks)
	p.locked(func() {
		if err == nil {
			p.index, p.marks = x, slices.Delete(p.marks, 0, len(marks))
		} else {
			// The write may have landed; opening the index again shows how far it goes.
			p.index.segment.Handle.Mode = tier2.ModeObserve
		}
	})
	return err
}
