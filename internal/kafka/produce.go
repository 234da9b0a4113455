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

// holdForPartitions counts them before they are decoded, since each takes far more in memory than on the wire.
func (r *request) holdForPartitions(ctx context.Context, version int16, body []byte) error {
	wire := kbin.Reader{Src: body}
	if version >= 3 {
		wire.Span(max(0, int(wire.Int16())))
	}
	wire.Span(2 + 4)
	count := 0
	for topics := wire.ArrayLen(); topics > 0 && wire.Ok(); topics-- {
		wire.Span(int(wire.Int16()))
		partitions := wire.ArrayLen()
		if count += 1 + max(0, int(partitions)); count > maxItems {
			return errManyItems
		}
		for ; partitions > 0 && wire.Ok(); partitions-- {
			wire.Int32()
			wire.NullableBytes()
		}
	}
	if err := wire.Complete(); err != nil {
		return err
	}
	return r.hold(ctx, r.placing, count*itemCost)
}

// produce submits each batch at once, so that a connection's batches keep their order and overlap on their
// way to the bookies.
func (r *request) produce(connected context.Context, asked *kmsg.ProduceRequest) answer {
	began := time.Now()
	opening, cancel := context.WithTimeout(connected, openingPatience)
	defer cancel()
	// A client that sent acks=0 may be gone already.
	ctx, release := context.WithTimeout(context.WithoutCancel(connected), storageTimeout)
	r.held = append(r.held, release)
	response := &kmsg.ProduceResponse{Topics: make([]kmsg.ProduceResponseTopic, len(asked.Topics))}
	var waits []func()
	var failure error
	for i, t := range asked.Topics {
		results, topics := make([]kmsg.ProduceResponseTopicPartition, len(t.Partitions)), r.lookUp(opening, t.Topic, writing)
		response.Topics[i].Topic, response.Topics[i].Partitions = t.Topic, results
		for j, sent := range t.Partitions {
			var offset, count int64
			arrived, followsAnother := r.connection.sequences.note(t.Topic, sent.Partition, sent.Records)
			p, err := topics.partition(opening, sent.Partition, -1)
			if err == nil {
				offset, count, err = submit(ctx, asked, p, sent.Records, followsAnother)
			}
			waits = append(waits, func() {
				if err == nil {
					err = p.Await(ctx, offset+count-1)
				}
				arrived.stored.Store(err == nil)
				if results[j] = r.produced(sent.Partition, p, offset, err); err != nil {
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
		// After a failure, a batch may still be on its way to storage.
		if failure == nil && r.pooled != nil {
			r.recycle(r.pooled)
		}
		if asked.Acks == 0 {
			// Closing the connection is the only way to make such a client look for the leader.
			return nil, failure
		}
		return response, nil
	}
}

func submit(ctx context.Context, asked *kmsg.ProduceRequest, p led, records []byte, followsAnother bool) (offset, count int64, _ error) {
	switch limit := p.topic.Get(topic.MaxBatchBytes); {
	case asked.Acks < -1 || asked.Acks > 1:
		return 0, 0, kerr.InvalidRequiredAcks
	case asked.TransactionID != nil:
		return 0, 0, errTransactions
	case int64(len(records)) > limit:
		return 0, 0, fmt.Errorf("%w: the batch has %d bytes, and the topic's max.message.bytes is %d", kerr.MessageTooLarge, len(records), limit)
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

func (r *request) produced(number int32, p led, offset int64, err error) kmsg.ProduceResponseTopicPartition {
	result, otherwise := kmsg.NewProduceResponseTopicPartition(), kerr.NotLeaderForPartition
	if errors.Is(err, tier2.ErrStorageFull) {
		otherwise = kerr.KafkaStorageError
	} else if errors.Is(err, tier2.ErrTooFewBookies) {
		otherwise = kerr.NotEnoughReplicasAfterAppend
	}
	result.Partition, result.BaseOffset = number, offset
	if result.ErrorCode, result.ErrorMessage = r.verdict(err, otherwise); err != nil {
		result.BaseOffset = -1
	}
	if p.Partition != nil {
		result.LogStartOffset, _ = p.Bounds()
	}
	return result
}

// initProducerID draws an id at random, so that none has to be stored and a restore cannot repeat one.
func (r *request) initProducerID(_ context.Context, asked *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	if asked.TransactionalID != nil {
		return &kmsg.InitProducerIDResponse{ErrorCode: r.code(errTransactions, nil), ProducerID: -1, ProducerEpoch: -1}
	}
	return &kmsg.InitProducerIDResponse{ProducerID: rand.Int64()}
}
