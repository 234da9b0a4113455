package partition

import (
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/stream/internal/batch"
)

const (
	// maxProducers keeps a checkpoint within a segment's attributes.
	maxProducers = 400
	// rememberedBatches is how many requests Kafka lets an idempotent producer have in flight.
	rememberedBatches = 5
)

// sent has a checksum, since a client that has given up on a stored batch may reuse its sequence for another.
type sent struct{ sequence, count, offset, checksum int64 }

type producer struct {
	id    int64
	epoch int16
	// batches is never changed in place.
	batches []sent
}

// producers has the idlest first.
type producers []producer

func (ps producers) find(id int64) int {
	for i, p := range slices.Backward(ps) {
		if p.id == id {
			return i
		}
	}
	return -1
}

// check returns the offset of an earlier copy of b, or -1 if b is next in its producer's order.
func (ps producers) check(b batch.Batch) (int64, error) {
	id, epoch, sequence := b.Producer()
	i := ps.find(id)
	switch {
	case id < 0, sequence == 0 && (i < 0 || epoch > ps[i].epoch):
		return -1, nil
	case i < 0:
		return 0, fmt.Errorf("%w: this partition has no batch of producer %d before sequence %d", kerr.UnknownProducerID, id, sequence)
	case epoch < ps[i].epoch:
		return 0, fmt.Errorf("%w: producer %d is at epoch %d", kerr.InvalidProducerEpoch, id, ps[i].epoch)
	}
	expected := int64(0)
	if epoch == ps[i].epoch {
		for _, earlier := range ps[i].batches {
			if earlier.sequence == int64(sequence) && earlier.checksum == int64(b.Checksum()) {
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

func (ps producers) with(b batch.Batch) producers {
	id, epoch, sequence := b.Producer()
	if id < 0 {
		return ps
	}
	var earlier []sent
	if i := ps.find(id); i >= 0 {
		if ps[i].epoch == epoch {
			earlier = ps[i].batches[max(0, len(ps[i].batches)+1-rememberedBatches):]
		}
		ps = slices.Delete(ps, i, i+1)
	} else if len(ps) == maxProducers {
		ps = slices.Delete(ps, 0, 1)
	}
	return append(ps, producer{id, epoch, append(slices.Clip(earlier), sent{int64(sequence), b.Count(), b.Offset(), int64(b.Checksum())})})
}

func (ps producers) records() (records []*recordsv1.Producer) {
	for _, p := range ps {
		record := &recordsv1.Producer{Id: p.id, Epoch: int32(p.epoch)}
		for _, b := range p.batches {
			record.Batches = append(record.Batches, b.sequence, b.count, b.offset, b.checksum)
		}
		records = append(records, record)
	}
	return records
}

func producersOf(records []*recordsv1.Producer) (ps producers) {
	for _, record := range records {
		p := producer{id: record.Id, epoch: int16(record.Epoch)}
		for numbers := record.Batches; len(numbers) >= 4; numbers = numbers[4:] {
			p.batches = append(p.batches, sent{numbers[0], numbers[1], numbers[2], numbers[3]})
		}
		ps = append(ps, p)
	}
	return ps
}
