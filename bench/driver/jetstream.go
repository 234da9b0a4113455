//go:build linux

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
	"github.com/daybook-storage/daybook/internal/node/bench"
)

// jetStream has a stream for each ledger.
type jetStream struct {
	// clients are by server name, so that each message goes straight to its stream's leader.
	clients map[string]jetstream.JetStream
	admin   jetstream.JetStream
	created int
	// names has the streams of the last Create, and leaders the client for each.
	names   []string
	leaders []jetstream.JetStream
}

func dialJetStream(urls []string) (*jetStream, error) {
	j := &jetStream{clients: map[string]jetstream.JetStream{}}
	for _, url := range urls {
		conn, err := nats.Connect(url)
		if err != nil {
			return nil, err
		}
		if j.admin, err = jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(1<<20), jetstream.WithPublishAsyncTimeout(time.Minute)); err != nil {
			return nil, err
		}
		j.clients[conn.ConnectedServerName()] = j.admin
	}
	return j, nil
}

// create returns the client for a new stream's leader. The servers may still be electing theirs.
func (j *jetStream) create(ctx context.Context, name string) (jetstream.JetStream, error) {
	return backoff.Retry(ctx, func() (jetstream.JetStream, error) {
		stream, err := j.admin.CreateStream(ctx, jetstream.StreamConfig{Name: name, Replicas: 3, Storage: jetstream.FileStorage})
		if err != nil {
			return nil, err
		} else if leader := j.clients[stream.CachedInfo().Cluster.Leader]; leader != nil {
			return leader, nil
		}
		return nil, errors.New("the stream has no leader")
	}, backoff.WithMaxElapsedTime(time.Minute))
}

func (j *jetStream) do(ctx context.Context, o order.Order) (_ *adminv1.Measurement, err error) {
	switch o.Kind {
	case order.Create:
		j.names, j.leaders = make([]string, o.Ledgers), make([]jetstream.JetStream, o.Ledgers)
		for i := 0; i < o.Ledgers && err == nil; i++ {
			j.created++
			j.names[i] = fmt.Sprint("s", j.created)
			j.leaders[i], err = j.create(ctx, j.names[i])
		}
	case order.Append:
		return j.publish(ctx, o)
	case order.Close:
		for _, name := range j.names {
			err = errors.Join(err, j.admin.DeleteStream(ctx, name))
		}
	default:
		err = fmt.Errorf("no such order: %q", o.Kind)
	}
	return &adminv1.Measurement{}, err
}

func (j *jetStream) publish(ctx context.Context, o order.Order) (*adminv1.Measurement, error) {
	names, leaders := j.names, j.leaders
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
	return appendAll(ctx, o, bench.NewPayloads(o.Size), func(n int64, payload []byte, done func(int64, error)) error {
		i := n % int64(len(names))
		future, err := leaders[i].PublishAsync(names[i], payload)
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
}
