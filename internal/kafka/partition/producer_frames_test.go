package partition_test

import (
	"math/rand/v2"
	"testing"

	"github.com/daybook-storage/daybook/internal/kafka/partition"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/tier2"
)

const frames = "p" + partition.ProducersSuffix

// crowd is a fixture with many producers. It remembers the sequence number and the offset of each producer's
// latest batch.
type crowd struct {
	*fixture
	latest map[int64][2]int64
}

func newCrowd(t *testing.T) *crowd { return &crowd{newFixture(t), map[int64][2]int64{}} }

// send stores one more batch for each of count producers, whose ids start at first.
func (c *crowd) send(p *partition.Partition, first, count int64) {
	var offset int64
	for id := first; id < first+count; id++ {
		var sequence int64
		if latest, known := c.latest[id]; known {
			sequence = latest[0] + 2
		}
		var err error
		offset, err = p.Append(c.ctx, from(id, 0, int32(sequence)), false)
		c.NoError(err)
		c.latest[id] = [2]int64{sequence, offset}
	}
	c.NoError(p.Await(c.ctx, offset))
}

func (c *crowd) requireRemembered(p *partition.Partition) {
	for id, latest := range c.latest {
		offset, err := p.Append(c.ctx, from(id, 0, int32(latest[0])), false)
		c.NoError(err)
		c.Equal(latest[1], offset, "producer %d", id)
	}
}

func TestProducersAreRememberedAcrossTakeovers(t *testing.T) {
	c, random := newCrowd(t), rand.New(rand.NewPCG(1, 0))
	p := c.lead()
	for range 24 {
		c.send(p, random.Int64N(800), 1+random.Int64N(500))
		c.NoError(p.Checkpoint(c.ctx))
		if random.IntN(2) == 0 {
			p = c.lead()
			c.requireRemembered(p)
		}
	}
	info, err := c.stores[0].Info(c.ctx, frames, 0)
	c.NoError(err)
	c.Positive(info.StartOffset, "frames that are replaced are freed")
}

func TestFramesThatNoCheckpointNamesAreReplaced(t *testing.T) {
	c := newCrowd(t)
	p := c.lead()
	c.send(p, 0, 500)
	c.NoError(p.Checkpoint(c.ctx))
	s, err := segment.Own(c.ctx, c.stores[0], frames, tier2.CreateOptions{Epoch: c.epoch + 1})
	c.NoError(err)
	c.NoError(s.Write(c.ctx, s.Info.Length, []byte("no frame")))
	c.epoch++
	p = c.lead()
	c.send(p, 500, 500)
	c.NoError(p.Checkpoint(c.ctx))
	c.requireRemembered(c.lead())
}

func TestDeletedFramesStopNoProducer(t *testing.T) {
	c := newCrowd(t)
	p := c.lead()
	c.send(p, 0, 500)
	c.NoError(p.Checkpoint(c.ctx))
	c.remove(frames)
	p = c.lead()
	c.send(p, 0, 500)
	c.NoError(p.Checkpoint(c.ctx))
	c.requireRemembered(c.lead())
}

func TestAFullClusterDropsRecordsAndKeepsNoStaleSequence(t *testing.T) {
	c := newCrowd(t)
	p := c.lead()
	c.send(p, 0, 500)
	c.NoError(p.Checkpoint(c.ctx))
	c.send(p, 0, 500)
	c.cluster.SetFull(true)
	c.NoError(p.DeleteBefore(c.ctx, 1999))
	c.cluster.SetFull(false)
	c.send(c.lead(), 0, 500)
}

func TestAtFormat1ACheckpointHasOnlyTheLatestProducers(t *testing.T) {
	c := newCrowd(t)
	c.format = segment.FormatVersion
	p := c.lead()
	c.send(p, 0, partition.CheckpointProducers+1)
	c.NoError(p.Checkpoint(c.ctx))
	c.requireRemembered(p)
	_, err := c.stores[0].Info(c.ctx, frames, 0)
	c.ErrorIs(err, tier2.ErrNotFound)
	delete(c.latest, 0)
	c.requireRemembered(c.lead())
}

// The sample has producer 7 with sequences 0 and 1, in the first segment of a cluster.
func TestTheSampleOfFormat2Opens(t *testing.T) {
	const frame, checkpoint = "\x0c\x08\x02\x12\x08\x08\x07\x1a\x04\x00\x02\x00\x05", "\x08\x02\x18\x02\x28\x02\x42\x04\x08\x01\x18\x0d"
	f := newFixture(t)
	s, err := segment.Own(f.ctx, f.stores[0], frames, tier2.CreateOptions{})
	f.NoError(err)
	f.NoError(s.Write(f.ctx, 0, []byte(frame)))
	_, err = f.stores[0].Create(f.ctx, "p", tier2.CreateOptions{Attributes: map[string][]byte{"checkpoint": []byte(checkpoint)}})
	f.NoError(err)
	p := f.lead()
	_, err = f.store(p, from(7, 0, 4))
	f.ErrorContains(err, "expected sequence 2 of producer 7")
	f.EqualValues(2, f.mustStore(p, from(7, 0, 2)))
}

func TestASalvagedPartitionOpensOnAFullCluster(t *testing.T) {
	c := newCrowd(t)
	p := c.lead()
	c.send(p, 0, 500)
	c.mustStore(p, large())
	c.send(p, 0, 1)
	c.NoError(p.Checkpoint(c.ctx))
	whole, err := segment.Observe(c.ctx, c.stores[0], "p")
	c.NoError(err)
	left, err := whole.Read(c.ctx, 0, whole.Info.Length-int64(len(from(0, 0, 0))))
	c.NoError(err)
	c.remove("p")
	short, err := segment.Own(c.ctx, c.stores[0], "p", tier2.CreateOptions{Epoch: c.epoch, Attributes: whole.Info.Attributes})
	c.NoError(err)
	c.NoError(short.Write(c.ctx, 0, left))
	c.cluster.SetFull(true)
	_, end := c.lead().Bounds()
	c.EqualValues(1001, end)
}
