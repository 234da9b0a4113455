//go:build upgrade

package upgrade

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

const (
	// rolloverBytes is small, so that the writers keep creating and closing ledgers.
	rolloverBytes = 16 << 10
	longestLoad   = 5 * time.Minute
)

// writer stores numbered lines through one API, such as a log or Kafka's protocol. Its client retries for
// only the default time, and no call may fail.
type writer struct {
	name  string
	pause time.Duration
	write func(ctx context.Context, line string) error
	// read returns all that is stored, which should be count lines.
	read         func(count int) string
	acknowledged atomic.Int64
}

func line(number int64) string { return fmt.Sprintln(number, strings.Repeat("x", int(number*37%500))) }

// load is a set of writers that run until finish is called.
type load struct {
	t       *testing.T
	writers []*writer
	finish  func()
}

func startLoad(t *testing.T, writers ...*writer) *load {
	ctx, cancel := context.WithTimeout(t.Context(), longestLoad)
	stop := make(chan struct{})
	var running sync.WaitGroup
	for _, w := range writers {
		running.Go(func() {
			for {
				select {
				case <-stop:
					return
				case <-time.After(w.pause):
				}
				err := w.write(ctx, line(w.acknowledged.Load()))
				if t.Context().Err() != nil || !assert.NoError(t, err, w.name) {
					return
				}
				w.acknowledged.Add(1)
			}
		})
	}
	finish := sync.OnceFunc(func() {
		close(stop)
		running.Wait()
		cancel()
	})
	t.Cleanup(finish)
	return &load{t: t, writers: writers, finish: finish}
}

// awaitProgress waits until each writer has begun and finished a write.
func (l *load) awaitProgress() {
	l.t.Helper()
	goals := make([]int64, len(l.writers))
	for i, w := range l.writers {
		goals[i] = w.acknowledged.Load() + 2
	}
	for i, w := range l.writers {
		harness.Await(l.t, w.name+" go on", func() bool { return l.t.Failed() || w.acknowledged.Load() >= goals[i] })
	}
	require.False(l.t, l.t.Failed(), "a writer has failed")
}

// check requires that each acknowledged line is stored once, and in order.
func (l *load) check() {
	for _, w := range l.writers {
		var want strings.Builder
		count := w.acknowledged.Load()
		for number := range count {
			want.WriteString(line(number))
		}
		got := w.read(int(count))
		require.True(l.t, want.String() == got, "%s: %d bytes were acknowledged, and the %d that are read differ", w.name, want.Len(), len(got))
		l.t.Logf("%d %s were read back", count, w.name)
	}
}

func createSegment(s *site, name string) (*tier2.Client, tier2.Handle) {
	client, err := tier2.Dial(harness.Context(s.t), s.addresses, tier2.Options{})
	require.NoError(s.t, err)
	s.t.Cleanup(client.Close)
	handle, err := client.Create(harness.Context(s.t), name, tier2.CreateOptions{RolloverBytes: rolloverBytes})
	require.NoError(s.t, err)
	return client, handle
}

func segmentAppends(s *site) *writer {
	client, handle := createSegment(s, "appended")
	return &writer{
		name: "appends to a segment", pause: 10 * time.Millisecond,
		write: func(ctx context.Context, line string) error {
			_, err := client.Append(ctx, handle, []byte(line))
			return err
		},
		read: func(int) string { return run(s.ledgerctl(harness.ThisTree), "segment cat appended") },
	}
}

// concats puts each line in a segment of its own, seals that, and joins it to the rest.
func concats(s *site) *writer {
	client, target := createSegment(s, "joined")
	return &writer{
		name: "concats", pause: 50 * time.Millisecond,
		write: func(ctx context.Context, line string) error {
			part, err := client.Create(ctx, "part", tier2.CreateOptions{})
			if err != nil {
				return err
			}
			return errors.Join(client.Write(ctx, part, 0, []byte(line)), client.Seal(ctx, part), client.Concat(ctx, target, part))
		},
		read: func(int) string { return run(s.ledgerctl(harness.ThisTree), "segment cat joined") },
	}
}

func logAppends(s *site) *writer {
	client, err := tier1.Dial(harness.Context(s.t), s.addresses, tier1.Options{})
	require.NoError(s.t, err)
	s.t.Cleanup(client.Close)
	log, err := client.Open(s.t.Context(), "appended", tier1.OpenOptions{RolloverBytes: rolloverBytes})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = log.Close(s.t.Context()) })
	return &writer{
		name: "appends to a log", pause: 10 * time.Millisecond,
		write: func(ctx context.Context, line string) error {
			_, err := log.Append(ctx, []byte(strings.TrimSuffix(line, "\n")))
			return err
		},
		read: func(int) string { return run(s.ledgerctl(harness.ThisTree), "log read appended") },
	}
}

// commands runs ledgerctl for each line, which takes the segment over each time.
func commands(ctl harness.Ledgerctl) *writer {
	run(ctl, "segment put commanded -")
	return &writer{
		name: "appends by ledgerctl", pause: 100 * time.Millisecond,
		write: func(_ context.Context, line string) error {
			if _, stderr, err := ctl.Try(strings.NewReader(line), "segment", "append", "commanded", "-"); err != nil {
				return fmt.Errorf("%w: %s", err, stderr)
			}
			return nil
		},
		read: func(int) string { return run(ctl, "segment cat commanded") },
	}
}

func produces(s *site) *writer {
	producer := harness.KafkaClient(s.t, s.brokers, kgo.AllowAutoTopicCreation(), kgo.StopProducerOnDataLossDetected(), kgo.UnknownTopicRetries(-1))
	return &writer{
		name: "Kafka records", pause: 10 * time.Millisecond,
		write: func(ctx context.Context, line string) error {
			return producer.ProduceSync(ctx, &kgo.Record{Topic: "produced", Value: []byte(line)}).FirstErr()
		},
		read: func(count int) string { return strings.Join(harness.ReadTopic(s.t, s.brokers, "produced", count), "") },
	}
}
