package partition

import (
	"context"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/stream/internal/batch"
	"github.com/daybook-storage/daybook/stream/internal/segment"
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
	if info.Length == 0 && p.marked > 0 {
		return p.succeedIndex(ctx)
	} else if max(checkpoint.Position, p.marked) > info.Length {
		return p.data.Corrupt("it is shorter than its checkpoint or index says; after a salvage, remove its attribute %s and the segment %s",
			checkpointKey, p.config.Name+IndexSuffix)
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
	if err := p.ownIndex(ctx); err != nil {
		return err
	}
	stale := p.index.segment.Handle
	p.index, p.marked = index{}, 0
	return p.config.Store.Delete(ctx, stale)
}
