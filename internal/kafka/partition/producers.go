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
	// producerAge is how long a partition keeps the state of a producer that sends nothing, as in Kafka.
	producerAge = 24 * time.Hour
	// maxProducers bounds a partition's producers. Beyond it, the producer that has been idle longest is
	// forgotten.
	maxProducers = 1 << 17
	// rememberedBatches is how many of a producer's latest batches are recognized if they are sent again.
	// Kafka lets an idempotent producer have that many requests in flight.
	rememberedBatches = 5
)

// sentBatch describes one of a producer's batches: its first sequence number, its number of records, its base
// offset and its checksum. The checksum tells a retry from a different batch, since a client that has given
// up on a batch may reuse its sequence number.
type sentBatch struct{ sequence, count, offset, checksum int64 }

// producer is the state of one idempotent producer on a partition. A nil *producer stands for a producer that
// the partition does not know. A value is never changed, so a checkpoint can encode it without a lock.
type producer struct {
	id    int64
	epoch int16
	// lastBatchMs is the Unix time at which the producer's latest batch became durable, or was replayed by a
	// new leader. It decides when an idle producer is forgotten.
	lastBatchMs int64
	// batches are the producer's latest batches, oldest first. There is at least one.
	batches []sentBatch
}

func (p *producer) latestOffset() int64 { return p.batches[len(p.batches)-1].offset }

// check validates the producer epoch and the sequence number of b. It returns -1 if b is the producer's next
// batch, and the offset of the earlier copy if b is a retry. An unknown producer may begin at any sequence
// number, since the partition may have forgotten its state.
func (p *producer) check(b batch.Batch) (int64, error) {
	id, epoch, sequence := b.Producer()
	switch {
	case p == nil:
		return -1, nil
	case epoch < p.epoch:
		return 0, fmt.Errorf("%w: producer %d is at epoch %d", kerr.InvalidProducerEpoch, id, p.epoch)
	}

	expected := int64(0) // a new producer epoch starts at sequence 0
	if epoch == p.epoch {
		for _, earlier := range p.batches {
			if earlier.sequence == int64(sequence) && b.HadChecksum(uint32(earlier.checksum)) {
				return earlier.offset, nil
			}
			expected = (earlier.sequence + earlier.count) & math.MaxInt32
		}
	}
	if int64(sequence) != expected {
		return 0, fmt.Errorf("%w: expected sequence %d of producer %d, not %d",
			kerr.OutOfOrderSequenceNumber, expected, id, sequence)
	}
	return -1, nil
}

// with returns the producer's state after b. The batch must already have its offset.
func (p *producer) with(b batch.Batch, now time.Time) *producer {
	id, epoch, sequence := b.Producer()
	var earlier []sentBatch
	if p != nil && p.epoch == epoch {
		earlier = p.batches[max(0, len(p.batches)+1-rememberedBatches):]
	}
	latest := sentBatch{int64(sequence), b.Count(), b.Offset(), int64(b.Checksum())}
	return &producer{id, epoch, now.UnixMilli(), slices.Concat(earlier, []sentBatch{latest})}
}

// producers is a partition's producer state, ordered by each producer's latest batch. The zero value is empty.
type producers struct {
	byID map[int64]*list.Element
	// order has a *producer for each entry of byID, starting with the producer that has been idle longest.
	order list.List
}

func (ps *producers) get(id int64) *producer {
	if element := ps.byID[id]; element != nil {
		return element.Value.(*producer)
	}
	return nil
}

// put adds or replaces a producer's state, as that of the most recently active producer.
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

// forgetQuiet drops the producers that have sent nothing for producerAge.
func (ps *producers) forgetQuiet(now time.Time) {
	oldest := now.Add(-producerAge).UnixMilli()
	for len(ps.byID) > 0 && ps.order.Front().Value.(*producer).lastBatchMs < oldest {
		ps.forgetIdlest()
	}
}

// forgetFrom forgets every batch that has a record at or after offset, and every producer that is left
// without a batch.
func (ps *producers) forgetFrom(offset int64) {
	var kept []*producer
	for _, p := range ps.since(0) {
		earlier := *p
		earlier.batches = slices.DeleteFunc(slices.Clone(p.batches), func(b sentBatch) bool { return b.offset+b.count > offset })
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

// since returns the producers whose latest batch begins at or after offset, longest idle first.
func (ps *producers) since(offset int64) (found []*producer) {
	for element := ps.order.Back(); element != nil; element = element.Prev() {
		p := element.Value.(*producer)
		if p.latestOffset() < offset {
			break
		}
		found = append(found, p)
	}
	slices.Reverse(found)
	return found
}
