package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/bench/order"
	"github.com/daybook-storage/daybook/internal/bench"
)

// jetStream has a stream for each ledger.
type jetStream struct {
	client  jetstream.JetStream
	created int
}

func dialJetStream(url string) (*jetStream, error) {
	conn, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	client, err := jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(1<<20), jetstream.WithPublishAsyncTimeout(time.Minute))
	return &jetStream{client: client}, err
}

func (j *jetStream) do(ctx context.Context, o order.Order) (*adminv1.Measurement, error) {
	if o.Kind != order.Append {
		return nil, fmt.Errorf("no such order: %q", o.Kind)
	}
	names := make([]string, o.Ledgers)
	for i := range names {
		j.created++
		names[i] = fmt.Sprint("s", j.created)
		// The servers may still be electing a leader.
		_, err := backoff.Retry(ctx, func() (jetstream.Stream, error) {
			return j.client.CreateStream(ctx, jetstream.StreamConfig{Name: names[i], Replicas: 3, Storage: jetstream.FileStorage})
		}, backoff.WithMaxElapsedTime(time.Minute))
		if err != nil {
			return nil, err
		}
	}
	// Each stream answers in order.
	queues := make([]chan func(), len(names))
	for i := range queues {
		queues[i] = make(chan func(), o.InFlight)
		defer close(queues[i])
		go func() {
			for await := range queues[i] {
				await()
			}
		}()
	}
	result, err := appendAll(ctx, o, bench.NewPayloads(o.Size), func(n int64, payload []byte, done func(int64, error)) error {
		i := n % int64(len(names))
		future, err := j.client.PublishAsync(names[i], payload)
		if err == nil {
			queues[i] <- func() {
				select {
				case <-future.Ok():
					done(n, nil)
				case err := <-future.Err():
					done(n, err)
				}
			}
		}
		return err
	})
	for _, name := range names {
		err = errors.Join(err, j.client.DeleteStream(ctx, name))
	}
	return result, err
}
