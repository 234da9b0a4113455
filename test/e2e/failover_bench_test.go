package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

// BenchmarkFailover strikes one of three servers under load, and reports how long appends wait. Any error fails it.
func BenchmarkFailover(b *testing.B) {
	b.Run("frozen-gateway", func(b *testing.B) { strikeGateway(b, 6, 20*time.Millisecond, syscall.SIGSTOP) })
	b.Run("killed-gateway", func(b *testing.B) { strikeGateway(b, 3000, time.Second, syscall.SIGKILL) })
	b.Run("killed-kafka-leader", killKafkaLeader)
	b.Run("frozen-bookie", func(b *testing.B) { hinderBookie(b, 0) })
	b.Run("slow-bookie", func(b *testing.B) { hinderBookie(b, 5*time.Millisecond) })
	b.Run("slightly-slow-bookie", func(b *testing.B) { hinderBookie(b, 15*time.Millisecond) })
}

// longest keeps the longest of the times that it is told. It is safe for concurrent use.
type longest struct {
	mu   sync.Mutex
	time time.Duration
}

func (l *longest) note(began time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.time = max(l.time, time.Since(began))
}

func dialSegments(b *testing.B, server *harness.Bookie) *tier2.Client {
	client, err := tier2.Dial(b.Context(), []string{server.Address}, tier2.Options{})
	require.NoError(b, err)
	b.Cleanup(client.Close)
	return client
}

// openSegments creates segments, and appends to each so that it has a tail.
func openSegments(b *testing.B, client *tier2.Client, count int) []tier2.Handle {
	handles := make([]tier2.Handle, count)
	var group errgroup.Group
	group.SetLimit(64)
	for i := range handles {
		group.Go(func() (err error) {
			handles[i], err = client.Create(b.Context(), fmt.Sprint("segment", i), tier2.CreateOptions{})
			if err == nil {
				_, err = client.Append(b.Context(), handles[i], []byte("first"))
			}
			return err
		})
	}
	require.NoError(b, group.Wait())
	return handles
}

// trickle calls step for each segment once in every interval, for a length of time.
func trickle(b *testing.B, handles []tier2.Handle, interval, length time.Duration, step func(tier2.Handle) error) {
	ctx, cancel := context.WithTimeout(b.Context(), length)
	defer cancel()
	var group errgroup.Group
	for _, handle := range handles {
		group.Go(func() error {
			for pause := rand.N(interval); background.Pause(ctx, pause) == nil; pause = interval {
				if err := step(handle); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(b, group.Wait())
}

// strikeGateway sends a signal to the gateway that holds the tails of all segments.
func strikeGateway(b *testing.B, segments int, interval time.Duration, signal syscall.Signal) {
	gateway := harness.StartCluster(b, 3).Bookies[0]
	client := dialSegments(b, gateway)
	handles := openSegments(b, client, segments)

	time.AfterFunc(2*time.Second, func() { assert.NoError(b, gateway.Cmd.Process.Signal(signal)) })
	var wait longest
	trickle(b, handles, interval, 15*time.Second, func(handle tier2.Handle) error {
		defer wait.note(time.Now())
		_, err := client.Append(b.Context(), handle, []byte("more"))
		return err
	})
	b.ReportMetric(wait.time.Seconds(), "s-longest-append")
}

// startBrokers starts a cluster of three servers that are all brokers, and returns their Kafka addresses.
func startBrokers(t testing.TB, flags ...string) (*harness.Cluster, []string) {
	c := &harness.Cluster{ZooKeeper: harness.StartZooKeeper(t)}
	var brokers []string
	for i := range 3 {
		brokers = append(brokers, harness.Address(t))
		c.Bookies = append(c.Bookies, harness.NewBookie(t, "serve", append([]string{"--metadata", c.ZooKeeper.URL("daybook"), "--kafka", brokers[i]}, flags...)...))
	}
	harness.StartBookies(t, c.Bookies...)
	admin := kadm.NewClient(harness.KafkaClient(t, brokers))
	harness.Await(t, "the brokers are up", func() bool {
		up, _ := admin.ListBrokers(t.Context())
		return len(up) == len(brokers)
	})
	return c, brokers
}

// killKafkaLeader produces to each of twelve partitions in turn, and kills the leader of four of them.
func killKafkaLeader(b *testing.B) {
	const partitions = 12
	c, brokers := startBrokers(b)
	client := harness.KafkaClient(b, brokers, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	_, err := kadm.NewClient(client).CreateTopic(b.Context(), partitions, -1, nil, "topic")
	require.NoError(b, err)
	produceFor := func(length time.Duration) time.Duration {
		var wait longest
		for end, n := time.Now().Add(length), int32(0); time.Now().Before(end); n++ {
			began := time.Now()
			require.NoError(b, client.ProduceSync(b.Context(), &kgo.Record{Topic: "topic", Partition: n % partitions}).FirstErr())
			wait.note(began)
		}
		return wait.time
	}
	produceFor(2 * time.Second)
	c.Bookies[0].Kill()
	b.ReportMetric(produceFor(5*time.Second).Seconds(), "s-longest-produce")
}

// hinderBookie writes at full speed through one server, first with all healthy, and then with another server
// running for only runTime in each 50 ms.
func hinderBookie(b *testing.B, runTime time.Duration) {
	c := harness.StartCluster(b, 3)
	client, victim := dialSegments(b, c.Bookies[0]), c.Bookies[2].Cmd.Process
	handles := openSegments(b, client, 8)
	data := harness.RandomBytes(1, 1<<20)
	measure := func(length time.Duration) (rate float64, wait time.Duration) {
		var written atomic.Int64
		var appends longest
		began := time.Now()
		trickle(b, handles, time.Microsecond, length, func(handle tier2.Handle) error {
			defer appends.note(time.Now())
			written.Add(1)
			_, err := client.Append(b.Context(), handle, data)
			return err
		})
		return float64(written.Load()) / time.Since(began).Seconds(), appends.time
	}
	healthyRate, healthyWait := measure(10 * time.Second)

	ctx, stop := context.WithCancel(b.Context())
	var hindering sync.WaitGroup
	hindering.Go(func() {
		for victim.Signal(syscall.SIGSTOP) == nil && runTime > 0 && background.Pause(ctx, 50*time.Millisecond-runTime) == nil {
			_ = victim.Signal(syscall.SIGCONT)
			_ = background.Pause(ctx, runTime)
		}
	})
	rate, wait := measure(25 * time.Second)
	stop()
	hindering.Wait()

	b.ReportMetric(healthyRate, "MiB/s-healthy")
	b.ReportMetric(healthyWait.Seconds(), "s-longest-healthy")
	b.ReportMetric(rate/healthyRate, "of-healthy")
	b.ReportMetric(wait.Seconds(), "s-longest-append")
}
