//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/bench/order"
	"github.com/daybook-storage/daybook/internal/node/bench"
)

// kafka has a partition for each ledger. Its producer is idempotent, waits for all acks and does not compress.
type kafka struct {
	broker   string
	client   *kgo.Client
	copies   int16
	settings map[string]*string

	// What was written last.
	topic    string
	written  order.Order
	records  int64
	payloads bench.Payloads
}

func dialKafka(broker, copies, batchBytes string, settings []string) (*kafka, error) {
	number, err := strconv.ParseInt(copies, 10, 16)
	if err != nil {
		return nil, err
	}
	limit, err := strconv.ParseInt(batchBytes, 10, 32)
	if err != nil {
		return nil, err
	}
	k := &kafka{broker: broker, copies: int16(number), settings: map[string]*string{}}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		k.settings[name] = &value
	}
	k.client, err = kgo.NewClient(kgo.SeedBrokers(broker), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(int32(limit)),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(1<<20), kgo.MetadataMinAge(100*time.Millisecond), kgo.UnknownTopicRetries(-1))
	return k, err
}

func (k *kafka) do(ctx context.Context, o order.Order) (*adminv1.Measurement, error) {
	switch o.Kind {
	case order.Create, order.Close:
		return &adminv1.Measurement{}, nil // produce makes its own topic
	case order.Append:
		return k.produce(ctx, o)
	case order.Read:
		return k.consume(ctx, o)
	case order.Relay:
		return k.relay(ctx, o)
	}
	return nil, fmt.Errorf("no such order: %q", o.Kind)
}

// create returns once every partition has a leader that answers. The brokers may still be starting.
func (k *kafka) create(ctx context.Context, partitions int) error {
	admin := kadm.NewClient(k.client)
	_, err := backoff.Retry(ctx, func() (kadm.CreateTopicResponse, error) {
		k.topic = rand.Text()
		return admin.CreateTopic(ctx, int32(partitions), k.copies, k.settings, k.topic)
	}, backoff.WithMaxElapsedTime(time.Minute))
	if err == nil {
		_, err = backoff.Retry(ctx, func() (any, error) {
			ends, err := admin.ListEndOffsets(ctx, k.topic)
			if err == nil && (ends.Error() != nil || len(ends[k.topic]) < partitions) {
				err = fmt.Errorf("a partition has no leader: %w", ends.Error())
			}
			return nil, err
		}, backoff.WithMaxElapsedTime(time.Minute))
	}
	return err
}

func (k *kafka) produce(ctx context.Context, o order.Order) (*adminv1.Measurement, error) {
	if err := k.create(ctx, o.Ledgers); err != nil {
		return nil, err
	}
	k.written, k.payloads = o, bench.NewPayloads(o.Size)
	return appendAll(ctx, o, k.payloads, func(n int64, payload []byte, done func(int64, error)) error {
		k.records = n + 1
		k.client.Produce(ctx, &kgo.Record{Topic: k.topic, Partition: int32(n % int64(o.Ledgers)), Value: payload}, func(_ *kgo.Record, err error) { done(n, err) })
		return nil
	})
}

func (k *kafka) consume(ctx context.Context, o order.Order) (*adminv1.Measurement, error) {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(k.broker), kgo.ConsumeTopics(k.topic))
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	run := start(o)
	for left := k.records; left > 0; {
		began, fetches := time.Now(), consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for r := range fetches.RecordsAll() {
			if left--; !bytes.Equal(r.Value, k.payloads.Get(r.Offset*int64(k.written.Ledgers)+int64(r.Partition))) {
				return nil, fmt.Errorf("offset %d of partition %d is not what was sent", r.Offset, r.Partition)
			}
			run.Record(began, len(r.Value))
		}
	}
	return run.Result(), nil
}

// relay produces without lingering, and counts a record as done when a consumer has it.
func (k *kafka) relay(ctx context.Context, o order.Order) (*adminv1.Measurement, error) {
	if err := k.create(ctx, o.Ledgers); err != nil {
		return nil, err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(k.broker), kgo.ConsumeTopics(k.topic), kgo.DefaultProduceTopic(k.topic), kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MetadataMinAge(100*time.Millisecond))
	if err != nil {
		return nil, err
	}
	defer client.Close()

	// One record goes through each partition first, so that the time to connect is not measured.
	for partition := range int32(o.Ledgers) {
		if err := client.ProduceSync(ctx, &kgo.Record{Partition: partition}).FirstErr(); err != nil {
			return nil, err
		}
		if err := client.PollRecords(ctx, 1).Err(); err != nil {
			return nil, err
		}
	}

	// awaited maps the number of each record in flight to the function that ends it.
	var awaited sync.Map
	finish := func(n int64, err error) {
		if done, found := awaited.LoadAndDelete(n); found {
			done.(func(int64, error))(n, err)
		}
	}
	go func() {
		for fetches := client.PollFetches(ctx); !fetches.IsClientClosed(); fetches = client.PollFetches(ctx) {
			for r := range fetches.RecordsAll() {
				finish((r.Offset-1)*int64(o.Ledgers)+int64(r.Partition), nil)
			}
		}
	}()
	return appendAll(ctx, o, bench.NewPayloads(o.Size), func(n int64, payload []byte, done func(int64, error)) error {
		awaited.Store(n, done)
		client.Produce(ctx, &kgo.Record{Partition: int32(n % int64(o.Ledgers)), Value: payload}, func(_ *kgo.Record, err error) {
			if err != nil {
				finish(n, err)
			}
		})
		return nil
	})
}
