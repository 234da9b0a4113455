package kafka

import (
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/daybook-storage/daybook/internal/kafka/batch"
)

const (
	// maxSenders bounds the senders that one connection tracks. The least recently used is forgotten first.
	maxSenders = 1024
	// sequenceAge is how long a batch that was not stored holds back its sender's later batches. It is long
	// enough to cover the requests that the client had sent before it learned of the failure.
	sequenceAge = 2 * storageTimeout
)

// sequences keeps the first batches of a connection's idempotent producers in order.
//
// A partition accepts any sequence number from a producer for which it has no state. So if a producer's first
// batch fails, for example while the partition is being opened, the batch that is already in flight behind it
// would be stored first. sequences detects that case, so that the partition can refuse the later batch.
type sequences struct {
	// earliest has each sender's earliest batch that may not be stored yet.
	earliest *simplelru.LRU[sender, *arrival]
}

// sender is one epoch of a producer on one partition.
type sender struct {
	topic     string
	partition int32
	producer  int64
	epoch     int16
}

// arrival records that a batch has arrived on the connection.
type arrival struct {
	sequence int32
	at       time.Time
	// stored is set by the connection's answering goroutine once the batch is durable.
	stored atomic.Bool
}

// note records the arrival of a batch. followsAnother reports whether the same sender has recently sent an
// earlier batch on this connection that is not known to be stored. If the partition has no state for the
// sender, that earlier batch has failed, and this batch must be refused until the earlier batch is sent
// again.
//
// Only the connection's reading goroutine calls note.
func (s *sequences) note(topic string, partition int32, records []byte) (_ *arrival, followsAnother bool) {
	noted := &arrival{at: time.Now()}
	if len(records) < batch.HeaderBytes {
		return noted, false
	}
	id, epoch, sequence := batch.Batch(records).Producer()
	if id < 0 {
		return noted, false
	}

	if s.earliest == nil {
		s.earliest, _ = simplelru.NewLRU[sender, *arrival](maxSenders, nil) // the size is valid
	}
	from := sender{topic, partition, id, epoch}
	earlier, found := s.earliest.Get(from)
	if found && !earlier.stored.Load() && earlier.sequence < sequence && noted.at.Sub(earlier.at) < sequenceAge {
		return noted, true
	}
	noted.sequence = sequence
	s.earliest.Add(from, noted)
	return noted, false
}
