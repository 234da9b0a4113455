package stream

import (
	"fmt"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/daybook-storage/daybook/stream/internal/batch"
)

const (
	maxRefusals = 1024
	// refusalAge outlasts the requests that a client had sent before it heard of a refusal.
	refusalAge = 2 * storageTimeout
)

// refusals keeps a connection's idempotent producers in order. A partition takes any sequence from a producer that it
// does not know. So if a producer's first batch is refused, as while the partition is being opened, the batch that
// is already on its way behind it would be stored first. Only the connection's reader uses it.
type refusals struct {
	latest *simplelru.LRU[sender, refusal]
}

// sender is one epoch of a producer on one partition.
type sender struct {
	topic     string
	partition int32
	producer  int64
	epoch     int16
}

type refusal struct {
	sequence int32
	at       time.Time
}

// senderOf reports whether records begin with the header of an idempotent producer.
func senderOf(topic string, partition int32, records []byte) (_ sender, sequence int32, ok bool) {
	if len(records) < batch.HeaderBytes {
		return sender{}, 0, false
	}
	id, epoch, sequence := batch.Batch(records).Producer()
	return sender{topic, partition, id, epoch}, sequence, id >= 0
}

// check returns what to answer if the partition does not know the batch's producer, or nil if it may be stored even then.
func (r *refusals) check(topic string, partition int32, records []byte) error {
	from, sequence, ok := senderOf(topic, partition, records)
	if !ok || r.latest == nil {
		return nil
	}
	if earlier, found := r.latest.Peek(from); found && earlier.sequence < sequence && time.Since(earlier.at) < refusalAge {
		return fmt.Errorf("%w: sequence %d of producer %d was refused, and comes before %d", kerr.OutOfOrderSequenceNumber, earlier.sequence, from.producer, sequence)
	}
	return nil
}

// note remembers the earliest batch of a sender that has been refused, until one is taken.
func (r *refusals) note(topic string, partition int32, records []byte, refused bool) {
	from, sequence, ok := senderOf(topic, partition, records)
	switch {
	case !ok:
	case !refused && r.latest != nil:
		r.latest.Remove(from)
	case refused && r.check(topic, partition, records) == nil:
		if r.latest == nil {
			r.latest, _ = simplelru.NewLRU[sender, refusal](maxRefusals, nil) // the size is valid
		}
		r.latest.Add(from, refusal{sequence, time.Now()})
	}
}
