package kafka_test

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/daybook-storage/daybook/internal/kafka"
	"github.com/daybook-storage/daybook/internal/kafka/batch"
	"github.com/daybook-storage/daybook/internal/kafka/batchtest"
)

// FuzzRequests sends arbitrary bytes on a connection. Whatever they are, the connection must end and release
// its memory.
func FuzzRequests(f *testing.F) {
	fixture := startFixture(f, 1)
	fixture.create("t", 1)
	serve := fixture.restartWithoutListener(func(body []byte) { clear(body) })
	seeds := []kmsg.Request{
		produceRequest("t", batchtest.New(batchtest.Anonymous, []byte("v"))),
		&kmsg.FetchRequest{MaxBytes: 99, Topics: []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{{CurrentLeaderEpoch: -1}}}}},
		&kmsg.ListOffsetsRequest{Topics: []kmsg.ListOffsetsRequestTopic{{Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1}}}}},
		&kmsg.JoinGroupRequest{Group: "g", SessionTimeoutMillis: 1000, ProtocolType: "c", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p"}}},
		&kmsg.OffsetCommitRequest{Group: "h", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "t", Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)}}},
		&kmsg.CreateTopicsRequest{ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "u", NumPartitions: 1, ReplicationFactor: 1}}},
	}
	versions := map[int16][]int16{}
	for _, api := range kafka.Versions().ApiKeys {
		seeds, versions[api.ApiKey] = append(seeds, kmsg.RequestForKey(api.ApiKey)), []int16{api.MinVersion, api.MaxVersion}
	}
	for _, seed := range seeds {
		for _, version := range versions[seed.Key()] {
			seed.SetVersion(version)
			f.Add(kmsg.NewRequestFormatter().AppendRequest(nil, seed, 1))
		}
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		client, conn := net.Pipe()
		go func() {
			defer func() { _ = client.Close() }()
			_ = client.SetDeadline(time.Now().Add(20 * time.Millisecond))
			_, _ = client.Write(input)
			_, _ = client.Read(make([]byte, 1<<16))
		}()
		require.True(t, serve(conn))
	})
}

func FuzzBatch(f *testing.F) {
	for codec := range int16(5) {
		f.Add(batchtest.New(kmsg.RecordBatch{Attributes: codec}, []byte("a"), []byte("b")), int64(5))
	}
	f.Fuzz(func(t *testing.T, data []byte, timestamp int64) {
		if len(data) >= batch.HeaderBytes {
			batchtest.Sign(data)
		}
		if b, err := batch.Check(data); err == nil {
			b.Assign(100, 0)
			sound := b.CheckRecords(t.Context()) == nil
			offset, at, err := b.FirstSince(t.Context(), timestamp, 0)
			require.NoError(t, err)
			require.True(t, offset < 0 || offset >= 100 && offset < 100+b.Count() && at >= timestamp)
			require.True(t, !sound || (offset >= 0) == (b.MaxTimestamp() >= timestamp))
		}
	})
}
