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

// maxUnindexed is the longest that records go without an index entry after them while retention by time is
// on. Retention drops records only up to an index entry, so a quiet partition needs entries too.
const maxUnindexed = 10 * time.Minute

// Retention says what a partition must keep: records for Ms milliseconds after their arrival, and the latest
// Bytes bytes. A record may be dropped once it is past either limit. A negative value means no limit.
type Retention struct{ Ms, Bytes int64 }

// CheckpointDue is signaled when so much has been appended that Maintain should be called at once.
func (p *Partition) CheckpointDue() <-chan struct{} { return p.checkpointDue }

// Done is closed when the partition has ended.
func (p *Partition) Done() <-chan struct{} { return p.life.Done() }

// Maintain stores the pending index entries and a checkpoint, if there are such entries or a checkpoint is
// due, and then applies retention. The leader calls it every few seconds. It does no I/O if there is nothing
// to do.
func (p *Partition) Maintain(ctx context.Context, keep Retention) error {
	if err := p.maintainLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.maintainLock.Release(1)
	p.mu.Lock()
	p.producers.forgetQuiet(time.Now())
	if keep.Ms >= 0 && !p.unindexedSince.IsZero() {
		if time.Since(p.unindexedSince).Milliseconds() >= min(keep.Ms/4, maxUnindexed.Milliseconds()) {
			p.addIndexEntry()
		}
	}
	start, end := p.logStart, p.highWatermark
	dirty := len(p.pendingEntries) > 0 || p.unsavedCost >= checkpointInterval
	p.mu.Unlock()

	var saveErr error
	if dirty {
		saveErr = p.save(ctx, start)
	}
	// Retention runs even if saving failed, because it is what frees space in a full cluster.
	expireErr := p.expire(ctx, keep, start, end)
	return errors.Join(saveErr, expireErr)
}

// expire moves the log start to the last index entry before which retention lets every record go. start
// and end are the log start and the high watermark. The caller holds maintainLock.
func (p *Partition) expire(ctx context.Context, keep Retention, start, end boundary) error {
	now := time.Now().UnixMilli()
	expired := func(entry boundary) bool {
		tooOld := keep.Ms >= 0 && now-entry.ArrivedMs > keep.Ms
		tooMuch := keep.Bytes >= 0 && end.Position-entry.Position >= keep.Bytes
		return entry.Position <= start.Position || tooOld || tooMuch
	}
	if max(keep.Ms, keep.Bytes) < 0 || !expired(p.nextToExpire) {
		return nil
	}

	_, below, above, err := p.index.search(ctx, expired)
	if err == nil && below.Position > start.Position {
		err = p.moveLogStart(ctx, below)
	}
	if err == nil {
		p.nextToExpire = above
	}
	return err
}

// DeleteBefore raises the log start offset to offset, which may be as high as the high watermark, and drops
// the records before it.
func (p *Partition) DeleteBefore(ctx context.Context, offset int64) error {
	if err := p.maintainLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.maintainLock.Release(1)
	p.mu.Lock()
	start, end := p.logStart, p.highWatermark
	// If every batch is deleted, only an index entry can tell the next offset after a restore.
	if offset == end.Offset && end.Position > p.indexedPosition {
		p.addIndexEntry()
	}
	p.mu.Unlock()

	if offset <= start.Offset {
		return p.Confirm(ctx)
	}
	if offset > end.Offset {
		return p.outOfRange(ctx, offset)
	}

	// The new start is at the batch that contains offset, or at the end if there is no such batch.
	start = boundary{Offset: offset, Position: end.Position}
	err := p.scanFromOffset(ctx, offset, func(_ batch.Batch, position int64) bool {
		start.Position = position
		return false
	})
	if err != nil {
		return err
	}
	return p.moveLogStart(ctx, start)
}

// moveLogStart sets the log start, and truncates the data segment and the index up to it. It stores a
// checkpoint first, which preserves the next offset and the producer state of the batches that are dropped.
// The caller holds maintainLock.
func (p *Partition) moveLogStart(ctx context.Context, start boundary) error {
	if err := p.save(ctx, start); err != nil {
		return err
	}
	p.locked(func() { p.logStart = start })
	if err := p.config.Store.Truncate(ctx, p.data.Handle, start.Position, nil); err != nil {
		return err
	}

	// Keep the last index entry at or before the start, so that truncation never leaves the index empty.
	number, _, _, err := p.index.search(ctx, func(entry boundary) bool { return entry.Position <= start.Position })
	first := number - 1
	if err != nil || first <= p.index.first {
		return err
	}
	if err := p.ownIndex(ctx); err != nil {
		return err
	}
	p.locked(func() { p.index.first = first })
	return p.config.Store.Truncate(ctx, p.index.segment.Handle, first*indexEntryBytes, nil)
}

// ownIndex takes over the index segment, or creates it, unless this leader owns it already.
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

// save stores a checkpoint with start as its log start. The checkpoint is urgent if it moves the log start.
func (p *Partition) save(ctx context.Context, start boundary) error {
	return p.saveCheckpoint(ctx, start, start != p.logStart)
}

// saveCheckpoint stores the pending index entries, the producer state, and then a checkpoint at the high
// watermark. The entries go first because a new leader recreates only the entries after the checkpoint. The
// caller holds maintainLock, or is still opening the partition.
//
// A full cluster refuses index entries and producer frames, but still takes a checkpoint, which is metadata.
// An urgent checkpoint, such as one that lets records be dropped, is then stored without them.
func (p *Partition) saveCheckpoint(ctx context.Context, start boundary, urgent bool) error {
	p.mu.Lock()
	end := p.highWatermark
	entries := slices.Clone(p.pendingEntries)
	cost := p.unsavedCost
	change := p.changedProducers()
	p.mu.Unlock()
	if err := p.saveIndexEntries(ctx, entries); err != nil && !urgent {
		return err
	}
	named, inline, err := p.saveProducers(ctx, change)
	if errors.Is(err, errFramesMoved) {
		// The retry cannot fail in the same way, because it begins a new range of frames.
		return p.saveCheckpoint(ctx, start, urgent)
	}
	if err != nil && (!urgent || !errors.Is(err, tier2.ErrStorageFull)) {
		return err
	}

	checkpoint := &recordsv1.PartitionCheckpoint{
		FormatVersion:    segment.FormatVersion,
		Position:         end.Position,
		NextOffset:       end.Offset,
		MaxTimestamp:     end.MaxTimestamp,
		StartOffset:      start.Offset,
		StartPosition:    start.Position,
		Producers:        recordsOf(inline),
		EarlierProducers: named.stored,
	}
	if named.stored != nil {
		checkpoint.FormatVersion = segment.Format2
	}
	update := tier2.AttributeUpdate{Key: checkpointKey, Value: segment.Encode(checkpoint)}
	if err := p.config.Store.UpdateAttributes(ctx, p.data.Handle, []tier2.AttributeUpdate{update}, nil); err != nil {
		return err
	}

	p.locked(func() { p.unsavedCost -= cost })
	return p.adoptFrames(ctx, named)
}

// saveIndexEntries appends entries, which are the first of the pending entries, to the index.
func (p *Partition) saveIndexEntries(ctx context.Context, entries []boundary) error {
	if len(entries) == 0 {
		return nil
	}
	if err := p.ownIndex(ctx); err != nil {
		return err
	}
	x, err := p.index.appendEntries(ctx, entries)
	p.locked(func() {
		if err == nil {
			p.index = x
			p.pendingEntries = slices.Delete(p.pendingEntries, 0, len(entries))
		} else {
			// The write may have been stored all the same. This makes ownIndex open the index again, and so
			// find its real end.
			p.index.segment.Handle.Mode = tier2.ModeObserve
		}
	})
	return err
}
