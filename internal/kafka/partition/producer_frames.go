package partition

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/tier2"
)

// A checkpoint is a segment attribute, so it has room for the state of only a few producers. When more than
// that have changed, their state is appended to the producers segment as one frame (a length-prefixed
// protobuf message), and the checkpoint refers to a range of frames. A later frame overrides an earlier
// frame, and the producers in the checkpoint itself override both.
//
// So a partition with few producers has no producers segment, and a partition with many writes only those
// that have changed.

const (
	// ProducersSuffix is added to the name of a partition's data segment to name its producers segment.
	ProducersSuffix = ".producers"
	// checkpointProducers is the most producers that a checkpoint holds itself, within the size limit of
	// attributes.
	checkpointProducers = 400
)

var (
	// errNoFramesYet means that the cluster is still at format 1, whose servers cannot read a producers
	// segment.
	errNoFramesYet = errors.New("the cluster's format has no frames of producers")
	// errFramesMoved means that a range of frames cannot be extended: a frame was stored after the range
	// without a checkpoint that refers to it, or the producers segment was replaced.
	errFramesMoved = errors.New("the frames of its producers do not end where its checkpoint says")
)

// frames is a range of the producers segment that a checkpoint can refer to. The zero value is an empty range.
type frames struct {
	stored *recordsv1.ProducerFrames
	// before is an offset: the range has the current state of every producer whose latest batch begins below
	// it.
	before int64
	// count is the number of producer states in the range, including those that a later frame overrides.
	count int
}

// producerChange is the producer state that one checkpoint has to store.
type producerChange struct {
	// base is the range of frames that changed is added to.
	base frames
	// changed has the producers whose current state is not in base, longest idle first. If base is empty,
	// that is all of them.
	changed []*producer
	// end is the high watermark of the checkpoint.
	end int64
}

// changedProducers returns the producer state that the next checkpoint has to store. Once the frames hold
// over twice as many states as there are producers, it starts afresh with all producers, so that the old
// frames can be freed. The caller holds mu and maintainLock.
func (p *Partition) changedProducers() producerChange {
	base := p.frames
	if base.count > 2*len(p.producers.byID) {
		base = frames{}
	}
	return producerChange{base, p.producers.since(base.before), p.highWatermark.Offset}
}

// saveProducers appends a frame if the changed producers do not fit in a checkpoint. It returns the frames
// that the checkpoint must refer to, and the producers that the checkpoint must hold itself.
//
// If the frame cannot be stored, saveProducers returns the error (none at format 1), no frames, and the most
// recent producers that fit. The older frames must be left out: they have outdated sequence numbers of some
// producers, whose next batches a new leader would refuse.
func (p *Partition) saveProducers(ctx context.Context, change producerChange) (frames, []*producer, error) {
	if len(change.changed) <= checkpointProducers {
		return change.base, change.changed, nil
	}

	extended, err := p.appendFrame(ctx, change)
	if err == nil {
		return extended, nil, nil
	}
	// The frame may have been stored all the same, so the next frame must begin a new range.
	p.frames = frames{}
	if errors.Is(err, errNoFramesYet) {
		err = nil
	}
	return frames{}, change.changed[len(change.changed)-checkpointProducers:], err
}

// appendFrame appends the changed producers to the producers segment, and returns change.base extended by
// that frame.
func (p *Partition) appendFrame(ctx context.Context, change producerChange) (frames, error) {
	format, err := p.config.Format(ctx)
	if err != nil {
		return frames{}, err
	}
	if format < segment.Format2 {
		return frames{}, errNoFramesYet
	}
	s, err := p.own(ctx, p.config.Name+ProducersSuffix)
	if err != nil {
		return frames{}, err
	}

	stored := &recordsv1.ProducerFrames{Incarnation: s.Handle.Incarnation, Start: s.Info.Length}
	if base := change.base.stored; base != nil {
		if base.Incarnation != s.Handle.Incarnation || base.End != s.Info.Length {
			return frames{}, errFramesMoved
		}
		stored.Start = base.Start
	}

	frame := &recordsv1.Producers{FormatVersion: segment.Format2, Producers: recordsOf(change.changed)}
	stored.End, err = s.Append(ctx, s.Info.Length, frame)
	return frames{stored, change.end, change.base.count + len(change.changed)}, err
}

// adoptFrames records the frames that a newly stored checkpoint refers to. If they are a new range, it
// truncates the older frames.
func (p *Partition) adoptFrames(ctx context.Context, named frames) error {
	isNewRange := named.stored != nil && named.stored.Start > p.frames.stored.GetStart()
	p.frames = named
	if !isNewRange {
		return nil
	}
	s, err := p.own(ctx, p.config.Name+ProducersSuffix)
	if err != nil || s.Handle.Incarnation != named.stored.Incarnation {
		return err
	}
	return p.config.Store.Truncate(ctx, s.Handle, named.stored.Start, nil)
}

// loadProducers rebuilds the producer state from a checkpoint and the frames that it refers to. If those
// frames are gone, it warns and loads only the checkpoint's own producers.
func (p *Partition) loadProducers(ctx context.Context, checkpoint *recordsv1.PartitionCheckpoint) error {
	now := time.Now()
	var records []*recordsv1.Producer
	if stored := checkpoint.EarlierProducers; stored != nil {
		s, err := segment.Observe(ctx, p.config.Store, p.config.Name+ProducersSuffix)
		if err != nil && !errors.Is(err, tier2.ErrNotFound) {
			return err
		}
		gone := err != nil || s.Info.Incarnation != stored.Incarnation
		if gone || s.Info.StartOffset > stored.Start || s.Info.Length < stored.End {
			slog.Warn("a partition has forgotten its idler producers, since their segment was deleted or replaced",
				"partition", p.config.Name)
		} else {
			// Narrow Info, so that Replay reads only the checkpoint's range.
			s.Info.StartOffset, s.Info.Length = stored.Start, stored.End
			frame := &recordsv1.Producers{}
			if err := s.Replay(ctx, frame, func() { records = append(records, frame.Producers...) }); err != nil {
				return err
			}
			p.frames = frames{stored, checkpoint.NextOffset, len(records)}
		}
	}

	for i, record := range slices.Concat(records, checkpoint.Producers) {
		loaded := producerOf(record, now)
		if len(loaded.batches) == 0 {
			return p.data.Corrupt("its checkpoint has no batch of producer %d", loaded.id)
		}
		p.producers.put(loaded)
		// The checkpoint's own producers are not in the frames, so the next checkpoint must count them as
		// changed.
		if i >= len(records) {
			p.frames.before = min(p.frames.before, loaded.latestOffset())
		}
	}
	p.producers.forgetQuiet(now)
	return nil
}

func recordsOf(ps []*producer) (records []*recordsv1.Producer) {
	for _, p := range ps {
		record := &recordsv1.Producer{Id: p.id, Epoch: int32(p.epoch), HeardUnixMs: p.lastBatchMs}
		for _, b := range p.batches {
			record.Batches = append(record.Batches, b.sequence, b.count, b.offset, b.checksum)
		}
		records = append(records, record)
	}
	return records
}

// producerOf decodes a stored producer. If the record does not say when its latest batch arrived, now is
// assumed.
func producerOf(record *recordsv1.Producer, now time.Time) *producer {
	p := &producer{id: record.Id, epoch: int16(record.Epoch), lastBatchMs: cmp.Or(record.HeardUnixMs, now.UnixMilli())}
	for numbers := record.Batches; len(numbers) >= 4; numbers = numbers[4:] {
		p.batches = append(p.batches, sentBatch{numbers[0], numbers[1], numbers[2], numbers[3]})
	}
	return p
}
