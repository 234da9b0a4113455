package partition

import (
	"cmp"
	"container/list"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/daybook-storage/daybook/internal/kafka/batch"
)

const (
	// A partition forgets a producer that has been quiet for producerAge, as Kafka does, and the idlest of over maxProducers.
	producerAge  = 24 * time.Hour
	maxProducers = 1 << 17
	// rememberedBatches is how many requests Kafka lets an idempotent producer have in flight.
	rememberedBatches = 5
)

// sent has a checksum, since a client that has given up on a stored batch may reuse its sequence for another.
type sent struct{ sequence, count, offset, checksum int64 }

// producer is never changed, so that a checkpoint can be encoded without a lock. A nil one is unknown to the partition.
type producer struct {
	id    int64
	epoch int16
	// heardMs is when its latest batch arrived.
	heardMs int64
	// batches has at least one, the oldest first.
	batches []sent
}

func (p *producer) latestOffset() int64 { return p.batches[len(p.batches)-1].offset }

// check returns the offset of an earlier copy of b, or -1 if b is next in the producer's order.
// An unknown producer may begin at any sequence, since the partition may have forgotten it.
func (p *producer) check(b batch.Batch) (int64, error) {
	id, epoch, sequence := b.Producer()
	switch {
	case p == nil:
		return -1, nil
	case epoch < p.epoch:
		return 0, fmt.Errorf("%w: producer %d is at epoch %d", kerr.InvalidProducerEpoch, id, p.epoch)
	}
	expected := int64(0)
	if epoch == p.epoch {
		for _, earlier := range p.batches {
			if earlier.sequence == int64(sequence) && b.HadChecksum(uint32(earlier.checksum)) {
				return earlier.offset, nil
			}
			expected = (earlier.sequence + earlier.count) & math.MaxInt32
		}
	}
	if int64(sequence) != expected {
		return 0, fmt.Errorf("%w: expected sequence %d of producer %d, not %d", kerr.OutOfOrderSequenceNumber, expected, id, sequence)
	}
	return -1, nil
}

// with returns the producer as it is after b, which has its offset.
func (p *producer) with(b batch.Batch, now time.Time) *producer {
	id, epoch, sequence := b.Producer()
	var earlier []sent
	if p != nil && p.epoch == epoch {
		earlier = p.batches[max(0, len(p.batches)+1-rememberedBatches):]
	}
	latest := sent{int64(sequence), b.Count(), b.Offset(), int64(b.Checksum())}
	return &producer{id, epoch, now.UnixMilli(), slices.Concat(earlier, []sent{latest})}
}

// producers is a table in the order of their latest batches. The zero value is empty.
type producers struct {
	byID map[int64]*list.Element
	// order has a *producer for each, the idlest first.
	order list.List
}

func (ps *producers) get(id int64) *producer {
	if element := ps.byID[id]; element != nil {
		return element.Value.(*producer)
	}
	return nil
}

// put makes p the latest.
func (ps *producers) put(p *producer) {
	if element := ps.byID[p.id]; element != nil {
		element.Value = p
		ps.order.MoveToBack(element)
		return
	}
	if ps.byID == nil {
		ps.byID = map[int64]*list.Element{}
	}
	ps.byID[p.id] = ps.order.PushBack(p)
	if len(ps.byID) > maxProducers {
		ps.forgetIdlest()
	}
}

func (ps *producers) forgetIdlest() {
	delete(ps.byID, ps.order.Remove(ps.order.Front()).(*producer).id)
}

func (ps *producers) forgetQuiet(now time.Time) {
	oldest := now.Add(-producerAge).UnixMilli()
	for len(ps.byID) > 0 && ps.order.Front().Value.(*producer).heardMs < oldest {
		ps.forgetIdlest()
	}
}

// forgetFrom drops the batches that have a record at or after offset, and the producers that have no other.
func (ps *producers) forgetFrom(offset int64) {
	var kept []*producer
	for _, p := range ps.since(0) {
		earlier := *p
		earlier.batches = slices.DeleteFunc(slices.Clone(p.batches), func(b sent) bool { return b.offset+b.count > offset })
		if len(earlier.batches) > 0 {
			kept = append(kept, &earlier)
		}
	}
	slices.SortFunc(kept, func(a, b *producer) int { return cmp.Compare(a.latestOffset(), b.latestOffset()) })
	*ps = producers{}
	for _, p := range kept {
		ps.put(p)
	}
}

// since returns those that have a batch at or after offset, the idlest first.
func (ps *producers) since(offset int64) (found []*producer) {
	for element := ps.order.Back(); element != nil && element.Value.(*producer).latestOffset() >= offset; element = element.Prev() {
		found = append(found, element.Value.(*producer))
	}
	slices.Reverse(found)
	return found
}
