package kafka

import (
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/daybook-storage/daybook/internal/kafka/batch"
)

const (
	maxSenders = 1024
	// sequenceAge outlasts the requests that a client had sent before it heard of a failure.
	sequenceAge = 2 * storageTimeout
)

// sequences keeps a connection's idempotent producers in order. A partition takes any sequence from a producer that it
// does not know. So if a producer's first batch fails, as while the partition is being opened, the batch that
// is already on its way behind it would be stored first. Only the connection's reader calls note.
type sequences struct {
	earliest *simplelru.LRU[sender, *arrival]
}

// sender is one epoch of a producer on one partition.
type sender struct {
	topic     string
	partition int32
	producer  int64
	epoch     int16
}

type arrival struct {
	sequence int32
	at       time.Time
	// stored is set by whoever answers the batch.
	stored atomic.Bool
}

// note reports whether the connection has lately brought an earlier batch of the same sender that is not known to be stored.
// If the partition does not know that sender, the earlier batch has failed, and this one must wait for its repeat.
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
	if earlier, found := s.earliest.Get(from); found && !earlier.stored.Load() && earlier.sequence < sequence && noted.at.Sub(earlier.at) < sequenceAge {
		return noted, true
	}
	noted.sequence = sequence
	s.earliest.Add(from, noted)
	return noted, false
}
