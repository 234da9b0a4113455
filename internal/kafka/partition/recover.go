package partition

import (
	"context"
	"log/slog"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/kafka/batch"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
)

// recover rebuilds the partition's state from its checkpoint, its index and the batches after the checkpoint.
// A restore or a salvage can leave these three in disagreement, which recover mends. It runs before the
// Partition is shared, so it takes no locks.
func (p *Partition) recover(ctx context.Context) (err error) {
	info := p.data.Info
	checkpoint := &recordsv1.PartitionCheckpoint{}
	if stored, ok := info.Attributes[checkpointKey]; ok {
		if err := segment.Decode(stored, checkpoint); err != nil {
			return p.data.Corrupt("%v", err)
		}
	}
	p.index, err = observeIndex(ctx, p.config.Store, p.config.Name+IndexSuffix)
	if err != nil {
		return err
	}
	p.indexedPosition = p.index.last.Position
	p.logStart = boundary{Offset: checkpoint.StartOffset, Position: checkpoint.StartPosition}
	p.highWatermark = boundary{Offset: checkpoint.NextOffset, Position: checkpoint.Position, MaxTimestamp: checkpoint.MaxTimestamp}
	if err := p.loadProducers(ctx, checkpoint); err != nil {
		return err
	}

	if info.Length == 0 && p.indexedPosition > 0 && checkpoint.Position == 0 {
		return p.continueFromIndex(ctx)
	}
	if max(checkpoint.Position, p.indexedPosition) > info.Length {
		if err := p.rewind(ctx); err != nil {
			return err
		}
	}
	if p.logStart.Position < info.StartOffset {
		if err := p.findLogStart(ctx); err != nil {
			return err
		}
	}

	if p.highWatermark.Position > p.indexedPosition {
		p.unindexedSince = time.Now()
	}
	return p.scan(ctx, p.highWatermark.Position, info.Length, func(b batch.Batch, _ int64) (bool, error) {
		if _, err := batch.Check(b); err != nil || b.Offset() != p.highWatermark.Offset {
			return false, p.data.Corrupt("byte %d does not begin a batch at offset %d", p.highWatermark.Position, p.highWatermark.Offset)
		}
		p.advance(b)
		// After a restore the checkpoint can be so far behind that this scan times out. Save the progress, so
		// that the next attempt does not start over.
		if p.unsavedCost >= 2*checkpointInterval {
			p.unsavedCost = 0
			_ = p.save(ctx, p.logStart)
		}
		return true, nil
	})
}

// alignOffset sets at.Offset to the base offset of the batch at at.Position. If the data segment ends at that
// position, the offset stays as it is.
func (p *Partition) alignOffset(ctx context.Context, at *boundary) error {
	return p.scan(ctx, at.Position, p.data.Info.Length, func(b batch.Batch, _ int64) (bool, error) {
		at.Offset = b.Offset()
		return false, nil
	})
}

// findLogStart moves the log start to the data segment's first byte. It is needed when the checkpoint is
// older than the segment's latest truncation, as after a restore.
func (p *Partition) findLogStart(ctx context.Context) error {
	info := p.data.Info
	p.logStart = boundary{Offset: -1, Position: info.StartOffset}
	// If no batch is left, only the checkpoint or the last index entry can tell the offset.
	for _, known := range []boundary{p.highWatermark, p.index.last} {
		if known.Position == info.StartOffset {
			p.logStart.Offset = known.Offset
		}
	}
	err := p.alignOffset(ctx, &p.logStart)
	if err == nil && p.logStart.Offset < 0 {
		return p.data.Corrupt("it is truncated to its end, and nothing tells its next offset")
	}

	if p.highWatermark.Position < info.StartOffset {
		p.highWatermark = boundary{
			Offset:       p.logStart.Offset,
			Position:     p.logStart.Position,
			MaxTimestamp: max(p.highWatermark.MaxTimestamp, p.index.last.MaxTimestamp),
		}
	}
	return err
}

// continueFromIndex handles an index whose data segment is gone, as when a restore leaves out a segment whose
// records had all expired. New records take their offsets from the last index entry on, so that no offset is
// used twice. The index is then deleted, since its positions refer to the old segment.
func (p *Partition) continueFromIndex(ctx context.Context) error {
	p.logStart.Offset = max(p.logStart.Offset, p.index.last.Offset)
	p.highWatermark.Offset = p.logStart.Offset
	if err := p.save(ctx, p.logStart); err != nil {
		return err
	}
	return p.dropIndex(ctx)
}

// rewind handles a data segment that a salvage has left shorter than the checkpoint or the index says. If the
// checkpoint lies past the end, rewind moves it back to the last index entry that is still within the
// segment, or else to the log start. If the index reaches past the end, rewind deletes it.
func (p *Partition) rewind(ctx context.Context) error {
	length := p.data.Info.Length
	slog.Warn("a partition has lost its latest records to a salvage, and new ones take their offsets", "partition", p.config.Name)

	if p.highWatermark.Position > length {
		_, resume, _, err := p.index.search(ctx, func(entry boundary) bool { return entry.Position <= length })
		if err != nil {
			return err
		}
		p.logStart.Position = min(p.logStart.Position, length)
		if resume.Position <= p.logStart.Position {
			resume = p.logStart
			// The log start offset may lie inside its batch, and the high watermark must be at the batch's
			// start.
			if err := p.alignOffset(ctx, &resume); err != nil {
				return err
			}
		}

		p.highWatermark.Offset = resume.Offset
		p.highWatermark.Position = resume.Position
		p.producers.forgetFrom(resume.Offset)
		p.frames = frames{}
		if err := p.saveCheckpoint(ctx, p.logStart, true); err != nil {
			return err
		}
	}

	if p.indexedPosition <= length {
		return nil
	}
	return p.dropIndex(ctx)
}

func (p *Partition) dropIndex(ctx context.Context) error {
	if err := p.ownIndex(ctx); err != nil {
		return err
	}
	stale := p.index.segment.Handle
	p.index = index{}
	p.indexedPosition = 0
	return p.config.Store.Delete(ctx, stale)
}
