package kafka

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/daybook-storage/daybook/internal/kafka/batch"
	"github.com/daybook-storage/daybook/internal/kafka/topic"
	"github.com/daybook-storage/daybook/tier2"
)

var errTransactions = fmt.Errorf("%w: Daybook does not support transactions; remove transactional.id", kerr.InvalidRequest)

// reserveProduceItems counts the topics and partitions in the body of a Produce request, and reserves memory
// for them. It runs before decoding, because an item takes far more space decoded than on the wire.
func (r *request) reserveProduceItems(ctx context.Context, version int16, body []byte) error {
	wire := kbin.Reader{Src: body}
	if version >= 3 {
		wire.Span(max(0, int(wire.Int16()))) // the transactional id
	}
	wire.Span(2 + 4) // acks and the timeout

	count := 0
	for topics := wire.ArrayLen(); topics > 0 && wire.Ok(); topics-- {
		wire.Span(int(wire.Int16())) // the topic's name
		partitions := wire.ArrayLen()
		count += 1 + max(0, int(partitions))
		if count > maxItems {
			return errManyItems
		}
		for ; partitions > 0 && wire.Ok(); partitions-- {
			wire.Int32()         // the partition's number
			wire.NullableBytes() // its records
		}
	}
	if err := wire.Complete(); err != nil {
		return err
	}
	return r.reserve(ctx, r.produceItems, count*itemCost)
}

// produce submits every batch of the request at once, and returns an answer that waits until they are
// durable. So the batches of a connection keep their order, and several can be on their way to the bookies
// together.
func (r *request) produce(connected context.Context, asked *kmsg.ProduceRequest) answer {
	began := time.Now()
	opening, cancel := context.WithTimeout(connected, openTimeout)
	defer cancel()
	// The writes must outlive the connection, because a client that sent acks=0 may be gone already.
	ctx, release := context.WithTimeout(context.WithoutCancel(connected), storageTimeout)
	r.releases = append(r.releases, release)

	response := &kmsg.ProduceResponse{Topics: make([]kmsg.ProduceResponseTopic, len(asked.Topics))}
	var waits []func()
	var failure error
	for i, t := range asked.Topics {
		results := make([]kmsg.ProduceResponseTopicPartition, len(t.Partitions))
		lookup := r.lookUp(opening, t.Topic, writing)
		response.Topics[i].Topic = t.Topic
		response.Topics[i].Partitions = results
		for j, sent := range t.Partitions {
			var offset, count int64
			arrived, followsAnother := r.connection.sequences.note(t.Topic, sent.Partition, sent.Records)
			p, err := lookup.partition(opening, sent.Partition, -1)
			if err == nil {
				offset, count, err = submit(ctx, asked, p, sent.Records, followsAnother)
			}
			waits = append(waits, func() {
				if err == nil {
					err = p.Await(ctx, offset+count-1)
				}
				arrived.stored.Store(err == nil)
				results[j] = r.produceResult(sent.Partition, p, offset, err)
				if err != nil {
					failure = err
				} else if r.Written != nil {
					r.Written(len(sent.Records), time.Since(began))
				}
			})
		}
	}

	return func(context.Context) (kmsg.Response, error) {
		for _, wait := range waits {
			wait()
		}
		// After a failure the body must not be reused: a batch in it may still be on its way to storage.
		if failure == nil && r.pooled != nil {
			r.recycle(r.pooled)
		}
		if asked.Acks == 0 {
			// This client reads no response. A failure closes its connection, which makes it look for the
			// leader again.
			return nil, failure
		}
		return response, nil
	}
}

// submit validates one partition's batch and appends it. It returns the batch's base offset and its number of
// records, without waiting until the batch is durable.
func submit(
	ctx context.Context, asked *kmsg.ProduceRequest, p ledPartition, records []byte, followsAnother bool,
) (offset, count int64, err error) {
	limit := p.topic.Get(topic.MaxBatchBytes)
	switch {
	case asked.Acks < -1 || asked.Acks > 1:
		return 0, 0, kerr.InvalidRequiredAcks
	case asked.TransactionID != nil:
		return 0, 0, errTransactions
	case int64(len(records)) > limit:
		return 0, 0, fmt.Errorf("%w: the batch has %d bytes, and the topic's max.message.bytes is %d",
			kerr.MessageTooLarge, len(records), limit)
	}

	b, err := batch.Check(records)
	if err == nil {
		err = b.CheckRecords(ctx)
	}
	if err != nil {
		return 0, 0, err
	}
	offset, err = p.Append(ctx, b, followsAnother)
	return offset, b.Count(), err
}

// produceResult returns one partition's part of a Produce response.
func (r *request) produceResult(number int32, p ledPartition, offset int64, err error) kmsg.ProduceResponseTopicPartition {
	fallback := kerr.NotLeaderForPartition
	if errors.Is(err, tier2.ErrStorageFull) {
		fallback = kerr.KafkaStorageError
	} else if errors.Is(err, tier2.ErrTooFewBookies) {
		fallback = kerr.NotEnoughReplicasAfterAppend
	}

	result := kmsg.NewProduceResponseTopicPartition()
	result.Partition = number
	result.BaseOffset = offset
	result.ErrorCode, result.ErrorMessage = r.codeAndMessage(err, fallback)
	if err != nil {
		result.BaseOffset = -1
	}
	if p.Partition != nil {
		result.LogStartOffset, _ = p.Bounds()
	}
	return result
}

// initProducerID gives an idempotent producer a random id. So no counter has to be stored, and restoring a
// backup cannot make the broker hand out an id twice.
func (r *request) initProducerID(_ context.Context, asked *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	if asked.TransactionalID != nil {
		return &kmsg.InitProducerIDResponse{ErrorCode: r.errorCode(errTransactions, nil), ProducerID: -1, ProducerEpoch: -1}
	}
	return &kmsg.InitProducerIDResponse{ProducerID: rand.Int64()}
}
