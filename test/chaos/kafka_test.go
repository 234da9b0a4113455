package chaos

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/daybook-storage/daybook/test/harness"
)

// topic is a Kafka topic with an idempotent producer, which sends the numbers from 0 on to the partitions in
// rotation. So each offset of each partition has a known value.
type topic struct {
	t            *testing.T
	name         string
	seeds        []string
	partitions   int
	producer     *kgo.Client
	sent         int
	acknowledged atomic.Int64
	stop         func()
}

func startTopic(t *testing.T, seeds []string, name string, partitions int) *topic {
	s := &topic{t: t, name: name, seeds: seeds, partitions: partitions}
	s.producer = harness.KafkaClient(t, seeds, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedRecords(500), kgo.StopProducerOnDataLossDetected(),
		kgo.ProduceRequestTimeout(time.Second), kgo.RequestTimeoutOverhead(2*time.Second), kgo.UnknownTopicRetries(-1))
	harness.Await(t, "the topic is created", func() bool {
		_, err := kadm.NewClient(s.producer).CreateTopic(t.Context(), int32(partitions), 3, nil, name)
		// An attempt whose answer was lost may have made it.
		return err == nil || errors.Is(err, kerr.TopicAlreadyExists)
	})
	ctx, cancel := context.WithCancel(t.Context())
	var sending sync.WaitGroup
	sending.Go(func() {
		for pace := time.Tick(2 * time.Millisecond); ctx.Err() == nil; s.sent++ {
			<-pace
			n := s.sent
			s.producer.Produce(t.Context(), &kgo.Record{Topic: name, Partition: int32(n % partitions), Value: fmt.Append(nil, n)}, func(r *kgo.Record, err error) {
				if t.Context().Err() == nil && assert.NoError(t, err) && assert.EqualValues(t, n/partitions, r.Offset) {
					s.acknowledged.Add(1)
				}
			})
		}
	})
	s.stop = func() {
		cancel()
		sending.Wait()
	}
	t.Cleanup(s.stop)
	return s
}

func (s *topic) awaitWrites() {
	wanted := s.acknowledged.Load() + 100
	harness.Await(s.t, "records are acknowledged", func() bool { return s.acknowledged.Load() > wanted })
}

// consume checks that each record is where the producer was told, and that each partition goes on from next without a gap or a repeat.
func (s *topic) consume(client *kgo.Client, next []int64, count int) (records []*kgo.Record) {
	for ctx := harness.Context(s.t); len(records) < count; {
		fetches := client.PollRecords(ctx, count-len(records))
		require.NoError(s.t, ctx.Err())
		fetches.EachError(func(_ string, _ int32, err error) {
			// The client reports a coordinator that it cannot reach, and tries again.
			require.ErrorAs(s.t, err, new(*kgo.ErrGroupSession))
		})
		for _, r := range fetches.Records() {
			require.Equal(s.t, []any{next[r.Partition], strconv.Itoa(int(r.Offset)*s.partitions + int(r.Partition))}, []any{r.Offset, string(r.Value)})
			next[r.Partition]++
			records = append(records, r)
		}
	}
	return records
}

func (s *topic) finish() {
	s.stop()
	require.NoError(s.t, s.producer.Flush(harness.Context(s.t)))
	require.EqualValues(s.t, s.sent, s.acknowledged.Load())
}

func (s *topic) verify() {
	consumer := harness.KafkaClient(s.t, s.seeds, kgo.ConsumeTopics(s.name))
	defer consumer.Close()
	next := make([]int64, s.partitions)
	s.consume(consumer, next, s.sent)
	harness.Await(s.t, "each partition ends with its last acknowledged record", func() bool {
		ends, _ := kadm.NewClient(consumer).ListEndOffsets(s.t.Context(), s.name)
		var got []int64
		for p := range int32(s.partitions) {
			got = append(got, ends[s.name][p].Offset)
		}
		return slices.Equal(got, next)
	})
}

// greet returns a connection whose first request the broker has read.
func greet(t *testing.T, address string) net.Conn {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, sendErr := conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, &kmsg.ApiVersionsRequest{}, 1))
	require.NoError(t, errors.Join(sendErr, conn.SetDeadline(time.Now().Add(harness.Patience))))
	_, err = conn.Read(make([]byte, 1))
	require.NoError(t, err)
	return conn
}

func TestKafkaLeadersAndCoordinatorsFail(t *testing.T) {
	t.Parallel()
	url, byAddress := harness.SharedZooKeeper(t).URL(rand.Text()), map[string]*harness.Bookie{}
	var seeds []string
	for range 3 {
		address := harness.Address(t)
		byAddress[address], seeds = harness.NewBookie(t, "serve", "--metadata", url, "--session-timeout", "4s", "--kafka", address), append(seeds, address)
		harness.StartBookies(t, byAddress[address])
	}
	ctx, admin := harness.Context(t), kadm.NewClient(harness.KafkaClient(t, seeds))
	leader := func() (address string) {
		harness.Await(t, "all three brokers are up", func() bool {
			cluster, err := admin.Metadata(ctx, "t")
			for _, b := range cluster.Brokers {
				if b.NodeID == cluster.Topics["t"].Partitions[0].Leader {
					address = fmt.Sprint(b.Host, ":", b.Port)
				}
			}
			return err == nil && len(cluster.Brokers) == 3
		})
		return address
	}
	s := startTopic(t, seeds, "t", 1)
	follower, followed := harness.KafkaClient(t, seeds, kgo.ConsumeTopics("t"), kgo.FetchMaxWait(time.Second), kgo.RequestTimeoutOverhead(2*time.Second)), []int64{0}
	s.awaitWrites()
	s.consume(follower, followed, 50)

	address := leader()
	killed, conn := byAddress[address], greet(t, address)
	killed.Kill()
	_, err := io.ReadAll(conn)
	require.ErrorIs(t, err, syscall.ECONNRESET, "a client may give up on an orderly close")
	s.awaitWrites()
	harness.StartBookies(t, killed)
	s.awaitWrites()

	// The paused leader's sockets hold batches that it will read when it resumes. By then the producer has
	// sent them to the new leader too.
	paused := byAddress[leader()]
	resume := freeze(paused.Process)
	s.awaitWrites()
	s.awaitWrites()
	resume()
	leader()
	s.awaitWrites()

	member := func() *kgo.Client {
		return harness.KafkaClient(t, seeds, kgo.ConsumeTopics("t"), kgo.ConsumerGroup("g"), kgo.DisableAutoCommit())
	}
	first, next := member(), []int64{0}
	require.NoError(t, first.CommitRecords(ctx, s.consume(first, next, 200)...))
	first.Close()
	coordinator := admin.FindGroupCoordinators(ctx, "g")["g"]
	byAddress[fmt.Sprint(coordinator.Host, ":", coordinator.Port)].Kill()
	s.finish()
	s.consume(member(), next, s.sent-200)
	s.consume(follower, followed, s.sent-50)
	s.verify()
}
