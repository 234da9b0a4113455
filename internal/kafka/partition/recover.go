package partition

import (
	"context"
	"log/slog"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/kafka/batch"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
)

func (p *Partition) recover(ctx context.Context) (err error) {
	info, checkpoint := p.data.Info, &recordsv1.PartitionCheckpoint{}
	if stored, ok := info.Attributes[checkpointKey]; ok {
		if err := segment.Decode(stored, checkpoint); err != nil {
			return p.data.Corrupt("%v", err)
		}
	}
	if p.index, err = observeIndex(ctx, p.config.Store, p.config.Name+IndexSuffix); err != nil {
		return err
	}
	p.start, p.marked = mark{Offset: checkpoint.StartOffset, Position: checkpoint.StartPosition}, p.index.last.Position
	p.durable = mark{checkpoint.NextOffset, checkpoint.Position, checkpoint.MaxTimestamp, 0}
	if err := p.loadProducers(ctx, checkpoint); err != nil {
		return err
	}
	if info.Length == 0 && p.marked > 0 && checkpoint.Position == 0 {
		return p.succeedIndex(ctx)
	} else if max(checkpoint.Position, p.marked) > info.Length {
		if err := p.rewind(ctx); err != nil {
			return err
		}
	}
	if p.start.Position < info.StartOffset {
		if err := p.findStart(ctx); err != nil {
			return err
		}
	}
	if p.durable.Position > p.marked {
		p.unmarkedSince = time.Now()
	}
	return p.scan(ctx, p.durable.Position, info.Length, func(b batch.Batch, _ int64) (bool, error) {
		if _, err := batch.Check(b); err != nil || b.Offset() != p.durable.Offset {
			return false, p.data.Corrupt("byte %d does not begin a batch at offset %d", p.durable.Position, p.durable.Offset)
		}
		// After a restore the checkpoint can be far behind, and the next attempt must not start over.
		if p.advance(b); p.unsaved >= 2*checkpointEvery {
			p.unsaved = 0
			_ = p.save(ctx, p.start)
		}
		return true, nil
	})
}

// findStart is for a checkpoint that is older than a truncation, as after a restore.
func (p *Partition) findStart(ctx context.Context) error {
	info := p.data.Info
	p.start = mark{Offset: -1, Position: info.StartOffset}
	for _, known := range []mark{p.durable, p.index.last} {
		if known.Position == info.StartOffset {
			p.start.Offset = known.Offset
		}
	}
	err := p.scan(ctx, info.StartOffset, info.Length, func(b batch.Batch, _ int64) (bool, error) {
		p.start.Offset = b.Offset()
		return false, nil
	})
	if err == nil && p.start.Offset < 0 {
		return p.data.Corrupt("it is truncated to its end, and nothing tells its next offset")
	}
	if p.durable.Position < info.StartOffset {
		p.durable = mark{p.start.Offset, p.start.Position, max(p.durable.MaxTimestamp, p.index.last.MaxTimestamp), 0}
	}
	return err
}

// succeedIndex is for an index that has outlived its batches, as when a restore leaves out a segment whose
// records have all expired. Offsets go on from its last mark; its positions mean nothing now.
func (p *Partition) succeedIndex(ctx context.Context) error {
	p.start.Offset = max(p.start.Offset, p.index.last.Offset)
	p.durable.Offset = p.start.Offset
	if err := p.save(ctx, p.start); err != nil {
		return err
	}
	return p.dropIndex(ctx)
}

// rewind is for a segment that a salvage has cut short of its checkpoint or its index. The partition goes on from
// the last place that is left of either.
func (p *Partition) rewind(ctx context.Context) error {
	length := p.data.Info.Length
	slog.Warn("a partition has lost its latest records to a salvage, and new ones take their offsets", "partition", p.config.Name)
	if p.durable.Position > length {
		_, left, _, err := p.index.search(ctx, func(m mark) bool { return m.Position <= length })
		if err != nil {
			return err
		}
		if p.start.Position = min(p.start.Position, length); left.Position <= p.start.Position {
			left = p.start
			// The first record that may be read need not be the first of its batch.
			err = p.scan(ctx, left.Position, length, func(b batch.Batch, _ int64) (bool, error) {
				left.Offset = b.Offset()
				return false, nil
			})
		}
		if err != nil {
			return err
		}
		p.durable.Offset, p.durable.Position = left.Offset, left.Position
		p.producers.forgetFrom(left.Offset)
		p.frames = frames{}
		if err := p.saveCheckpoint(ctx, p.start, true); err != nil {
			return err
		}
	}
	if p.marked <= length {
		return nil
	}
	return p.dropIndex(ctx)
}

func (p *Partition) dropIndex(ctx context.Context) error {
	if err := p.ownIndex(ctx); err != nil {
		return err
	}
	stale := p.index.segment.Handle
	p.index, p.marked = index{}, 0
	return p.config.Store.Delete(ctx, stale)
}
