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

// A checkpoint holds the latest producers itself. Once they are too many for an attribute, they move to a frame at
// the end of a third segment, and the checkpoint names the range of frames. So a partition with few has no such
// segment, and one with many writes only those that have changed.
const (
	// ProducersSuffix follows a partition's name in that of the segment of frames.
	ProducersSuffix = ".producers"
	// checkpointProducers keeps a checkpoint within a segment's attributes.
	checkpointProducers = 400
)

var (
	errNoFramesYet = errors.New("the cluster's format has no frames of producers")
	// errFramesMoved means that a frame was stored without its checkpoint, or that the segment was replaced.
	errFramesMoved = errors.New("the frames of its producers do not end where its checkpoint says")
)

// frames is a range that a checkpoint can name. The zero value has no producer.
type frames struct {
	stored *recordsv1.ProducerFrames
	// before is the offset below which the range has every producer's latest batch.
	before int64
	// count includes the producers that a later frame replaces.
	count int
}

// producerChange is the table at the moment of a checkpoint.
type producerChange struct {
	// onto is the frames that changed adds to. If it is empty, changed is the whole table.
	onto    frames
	changed []*producer
	// end is the checkpoint's next offset.
	end int64
}

// noteProducers needs mu and upkeep. It takes the whole table once the frames have grown to twice its size.
func (p *Partition) noteProducers() producerChange {
	onto := p.frames
	if onto.count > 2*len(p.producers.byID) {
		onto = frames{}
	}
	return producerChange{onto, p.producers.since(onto.before), p.durable.Offset}
}

// saveProducers returns the frames that a checkpoint is to name, and the producers that it is to hold.
// If a frame cannot be stored it also returns that error, and leaves out all frames: they have older sequences
// of some producers, whose next batches a new leader would then refuse.
func (p *Partition) saveProducers(ctx context.Context, change producerChange) (frames, []*producer, error) {
	if len(change.changed) <= checkpointProducers {
		return change.onto, change.changed, nil
	}
	extended, err := p.appendFrame(ctx, change)
	if err == nil {
		return extended, nil, nil
	}
	// The write may have landed, so the next frame begins a new range.
	p.frames = frames{}
	if errors.Is(err, errNoFramesYet) {
		err = nil
	}
	return frames{}, change.changed[len(change.changed)-checkpointProducers:], err
}

func (p *Partition) appendFrame(ctx context.Context, change producerChange) (frames, error) {
	if format, err := p.config.Format(ctx); err != nil || format < segment.Format2 {
		return frames{}, cmp.Or(err, errNoFramesYet)
	}
	s, err := p.own(ctx, p.config.Name+ProducersSuffix)
	if err != nil {
		return frames{}, err
	}
	stored := &recordsv1.ProducerFrames{Incarnation: s.Handle.Incarnation, Start: s.Info.Length}
	if onto := change.onto.stored; onto != nil {
		if onto.Incarnation != s.Handle.Incarnation || onto.End != s.Info.Length {
			return frames{}, errFramesMoved
		}
		stored.Start = onto.Start
	}
	stored.End, err = s.Append(ctx, s.Info.Length, &recordsv1.Producers{FormatVersion: segment.Format2, Producers: recordsOf(change.changed)})
	return frames{stored, change.end, change.onto.count + len(change.changed)}, err
}

// adoptFrames is for the frames that a stored checkpoint names. It frees those before them.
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

// loadProducers fills the table from a checkpoint and its frames.
func (p *Partition) loadProducers(ctx context.Context, checkpoint *recordsv1.PartitionCheckpoint) error {
	now := time.Now()
	var records []*recordsv1.Producer
	if stored := checkpoint.EarlierProducers; stored != nil {
		s, err := segment.Observe(ctx, p.config.Store, p.config.Name+ProducersSuffix)
		if err != nil && !errors.Is(err, tier2.ErrNotFound) {
			return err
		}
		if err != nil || s.Info.Incarnation != stored.Incarnation || s.Info.StartOffset > stored.Start || s.Info.Length < stored.End {
			slog.Warn("a partition has forgotten its idler producers, since their segment was deleted or replaced", "partition", p.config.Name)
		} else {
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
		if i >= len(records) {
			p.frames.before = min(p.frames.before, loaded.latestOffset())
		}
	}
	p.producers.forgetQuiet(now)
	return nil
}

func recordsOf(ps []*producer) (records []*recordsv1.Producer) {
	for _, p := range ps {
		record := &recordsv1.Producer{Id: p.id, Epoch: int32(p.epoch), HeardUnixMs: p.heardMs}
		for _, b := range p.batches {
			record.Batches = append(record.Batches, b.sequence, b.count, b.offset, b.checksum)
		}
		records = append(records, record)
	}
	return records
}

// producerOf counts the age of a record that has no time from now.
func producerOf(record *recordsv1.Producer, now time.Time) *producer {
	p := &producer{id: record.Id, epoch: int16(record.Epoch), heardMs: cmp.Or(record.HeardUnixMs, now.UnixMilli())}
	for numbers := record.Batches; len(numbers) >= 4; numbers = numbers[4:] {
		p.batches = append(p.batches, sent{numbers[0], numbers[1], numbers[2], numbers[3]})
	}
	return p
}
