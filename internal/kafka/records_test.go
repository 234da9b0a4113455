package kafka_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/daybook-storage/daybook/internal/kafka"
	"github.com/daybook-storage/daybook/internal/kafka/batchtest"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

func TestRecordsComeBackAsSentAndAreFoundByTime(t *testing.T) {
	f := newFixture(t, 1)
	f.create("t", 1)
	consumer, began := f.client(kgo.ConsumeTopics("t")), time.UnixMilli(1_700_000_000_000)
	for n, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		acks := []kgo.Acks{kgo.NoAck(), kgo.LeaderAck(), kgo.AllISRAcks()}[n%3]
		producer := f.client(kgo.ProducerBatchCompression(codec), kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite(), kgo.ManualFlushing())
		var sent []*kgo.Record
		for i := range 3 {
			sent = append(sent, &kgo.Record{
				Topic: "t", Key: fmt.Append(nil, i), Value: bytes.Repeat([]byte("v"), 999), Timestamp: began.Add(time.Duration(3*n+i) * time.Second),
				Headers: []kgo.RecordHeader{{Key: "h", Value: []byte{0, 255}}},
			})
			producer.Produce(f.ctx, sent[i], nil)
		}
		f.NoError(producer.Flush(f.ctx))
		for i, got := range f.poll(consumer, 3) {
			f.Equal([]any{sent[i].Key, sent[i].Value, sent[i].Headers, sent[i].Timestamp.UnixMilli(), int64(3*n + i), uint8(n)},
				[]any{got.Key, got.Value, got.Headers, got.Timestamp.UnixMilli(), got.Offset, got.Attrs.CompressionType()})
		}
		found, err := f.admin.ListOffsetsAfterMilli(f.ctx, sent[1].Timestamp.UnixMilli()-1, "t")
		f.NoError(err)
		f.Equal([]int64{int64(3*n + 1), sent[1].Timestamp.UnixMilli()}, []int64{found["t"][0].Offset, found["t"][0].Timestamp})
	}
}

func TestPartitionersLandRecordsWhereTheyExpect(t *testing.T) {
	f := newFixture(t, 3)
	for topic, partitioner := range map[string]kgo.Partitioner{
		"keyed": kgo.StickyKeyPartitioner(nil), "round-robin": kgo.RoundRobinPartitioner(), "explicit": kgo.ManualPartitioner(),
	} {
		f.create(topic, 6)
		sent := numbered(topic, 60)
		for n, record := range sent {
			record.Key, record.Partition = fmt.Append(nil, n%12), int32(n%5)
		}
		f.produce(f.client(kgo.RecordPartitioner(partitioner)), sent...)
		for _, got := range f.poll(f.client(kgo.ConsumeTopics(topic)), len(sent)) {
			n := slices.IndexFunc(sent, func(r *kgo.Record) bool { return bytes.Equal(r.Value, got.Value) })
			want := map[string]int{"keyed": kgo.StickyKeyPartitioner(nil).ForTopic(topic).Partition(got, 6), "round-robin": n % 6, "explicit": n % 5}[topic]
			f.Equal([]int64{int64(want), sent[n].Offset}, []int64{int64(got.Partition), got.Offset}, topic)
		}
	}
	described, err := f.admin.ListTopics(f.ctx, "keyed")
	f.NoError(err)
	leaders := map[int32]int{}
	described.EachPartition(func(p kadm.PartitionDetail) { leaders[p.Leader]++ })
	f.Equal(map[int32]int{1: 2, 2: 2, 3: 2}, leaders)
}

func produceRequest(topic string, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}}}}
}

func (f *fixture) send(client *kgo.Client, batch []byte) kmsg.ProduceResponseTopicPartition {
	response, err := produceRequest("t", batch).RequestWith(f.ctx, client.SeedBrokers()[0])
	f.NoError(err)
	return response.Topics[0].Partitions[0]
}

func TestBadBatchesAreRefusedAndLeaveNoTrace(t *testing.T) {
	f := newFixture(t, 1)
	f.create("t", 1)
	client := f.client()
	changed := func(at int, value byte) []byte {
		b := batchtest.New(batchtest.Anonymous, []byte("v"))
		b[at] = value
		return b
	}
	for _, c := range []struct {
		batch []byte
		want  *kerr.Error
	}{
		{changed(62, 9), kerr.CorruptMessage},
		{changed(16, 1), kerr.UnsupportedForMessageFormat},
		{batchtest.Sign(changed(22, 0x10)), kerr.InvalidRecord},
		{batchtest.Sign(changed(22, 5)), kerr.UnsupportedCompressionType},
		{batchtest.Sign(changed(60, 2)), kerr.InvalidRecord},
		{slices.Concat(changed(0, 0), changed(0, 0)), kerr.InvalidRecord},
		{nil, kerr.InvalidRecord},
		{batchtest.Sign(changed(64, 2)), kerr.InvalidRecord},
		{batchtest.Sign(changed(22, 1)), kerr.InvalidRecord},
		{batchtest.New(batchtest.Anonymous, make([]byte, 1<<20)), kerr.MessageTooLarge},
	} {
		f.Equal(c.want, kerr.TypedErrorForCode(f.send(client, c.batch).ErrorCode))
	}
	f.Zero(f.send(client, changed(0, 0)).BaseOffset)

	transactional := f.client(kgo.TransactionalID("x"))
	_, _, err := transactional.ProducerID(f.ctx)
	f.ErrorIs(err, kerr.InvalidRequest)
}

func TestFetchWaitsAndKeepsToItsLimits(t *testing.T) {
	f := newFixture(t, 1)
	f.create("t", 1)
	client, one := f.client(), batchtest.New(batchtest.Anonymous, make([]byte, 1000))
	fetch := func(offset int64, wait, partitionLimit, limit int) kmsg.FetchResponseTopicPartition {
		request, wanted := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		wanted.FetchOffset, wanted.PartitionMaxBytes = offset, int32(partitionLimit)
		request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(wait), 1, int32(limit)
		request.Topics = []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
		response, err := request.RequestWith(f.ctx, client.SeedBrokers()[0])
		f.NoError(err)
		return response.Topics[0].Partitions[0]
	}
	f.Empty(fetch(0, 10, 1<<20, 1<<20).RecordBatches)
	waited := make(chan int, 1)
	go func() { waited <- len(fetch(0, 20_000, 1, 1).RecordBatches) }()
	for range 5 {
		f.Zero(f.send(client, slices.Clone(one)).ErrorCode)
	}
	f.Equal(len(one), harness.Receive(t, "the fetch", waited))
	f.Len(fetch(1, 0, 3*len(one)-1, 1<<20).RecordBatches, 2*len(one))
	f.Len(fetch(1, 0, 1<<20, 3*len(one)).RecordBatches, 3*len(one))
	f.EqualValues(5, fetch(5, 0, 1, 1).HighWatermark)
	f.Equal(kerr.OffsetOutOfRange.Code, fetch(6, 20_000, 1, 1).ErrorCode)

	deleted, err := f.admin.DeleteRecords(f.ctx, kadm.Offsets{"t": {0: {At: 2}}})
	f.NoError(err)
	f.EqualValues(2, deleted["t"][0].LowWatermark)
	f.Equal(kerr.OffsetOutOfRange.Code, fetch(1, 0, 1, 1).ErrorCode)
	f.EqualValues(2*len(one), f.segments(kafka.TopicPrefix("t"))[0].StartOffset)
}

func TestAFullClusterRefusesRecordsAndServesThoseItHas(t *testing.T) {
	f := newFixture(t, 1)
	f.create("t", 1)
	client := f.client()
	f.produce(client, numbered("t", 3)...)
	f.cluster.SetFull(true)
	harness.Await(t, "a batch is refused for want of space", func() bool {
		code := f.send(client, batchtest.New(batchtest.Anonymous, []byte("v"))).ErrorCode
		f.NotZero(code)
		return code == kerr.KafkaStorageError.Code
	})
	f.poll(f.client(kgo.ConsumeTopics("t")), 3)
	f.cluster.SetFull(false)
	f.produce(client, numbered("t", 1)...)
}

func TestLeadersRaiseTheirEpochAboveWhoeverTakesTheirSegment(t *testing.T) {
	f := newFixture(t, 2)
	f.create("t", 1)
	client := f.client()
	f.produce(client, numbered("t", 2)...)
	_, err := f.brokers[0].Segments.Open(f.ctx, f.segments(kafka.TopicPrefix("t"))[0].Name, storageledger.OpenOptions{Mode: tier2.ModeWrite, Epoch: 100})
	f.NoError(err)
	f.produce(client, numbered("t", 1)...)
	f.EqualValues(101, f.poll(f.client(kgo.ConsumeTopics("t")), 3)[2].LeaderEpoch)
	f.EqualValues(101, f.segments(kafka.TopicPrefix("t"))[0].Epoch.Number)
}

// A restore can leave an index without its batches, at an epoch far above the new view's.
func TestLeadersRaiseTheirEpochAboveAnIndexInOneStep(t *testing.T) {
	f := newFixture(t, 1)
	f.create("t", 1)
	f.produce(f.client(), numbered("t", 2)...)
	_, err := f.admin.DeleteRecords(f.ctx, kadm.Offsets{"t": {0: {At: 2}}})
	f.NoError(err)
	f.stop[0]()
	store, segments := f.brokers[0].Segments, f.segments(kafka.TopicPrefix("t"))
	for i, info := range segments {
		handle, err := store.Open(f.ctx, info.Name, storageledger.OpenOptions{Mode: tier2.ModeWrite, Epoch: 1_000_000})
		if f.NoError(err); i == 0 {
			f.NoError(store.Delete(f.ctx, handle))
		}
	}
	f.start(0)
	record := numbered("t", 1)[0]
	f.produce(f.client(), record)
	f.EqualValues(2, record.Offset)
}

func TestASeekFindsRecordsWhoseClientLeftTheLatestTimestampUnset(t *testing.T) {
	f := newFixture(t, 1)
	f.create("t", 1)
	client := f.client()
	f.produce(client, &kgo.Record{Topic: "t", Timestamp: time.UnixMilli(1)})
	for n := range int64(3) {
		header := kmsg.RecordBatch{ProducerID: -1, FirstTimestamp: 1000 * (n + 1)}
		f.Zero(f.send(client, batchtest.WithMaxTimestamp(batchtest.New(header, []byte("v")), -1)).ErrorCode)
	}
	found, err := f.admin.ListOffsetsAfterMilli(f.ctx, 1500, "t")
	f.NoError(err)
	f.EqualValues(2, found["t"][0].Offset)
	f.EqualValues(3000, f.poll(f.client(kgo.ConsumeTopics("t")), 4)[3].Timestamp.UnixMilli(), "the corrected batches match their checksums")
}

func TestABatchDoesNotOvertakeItsProducersRefusedFirstOne(t *testing.T) {
	f := newFixture(t, 1)
	f.create("t", 1)
	client := f.client()
	f.produce(client, numbered("t", 1)...)
	send := func(sequence int32, size int) *kerr.Error {
		sent := batchtest.New(kmsg.RecordBatch{ProducerID: 7, FirstSequence: sequence}, make([]byte, size))
		return kerr.TypedErrorForCode(f.send(client, sent).ErrorCode)
	}
	f.Equal(kerr.MessageTooLarge, send(0, 1<<20))
	f.Equal(kerr.OutOfOrderSequenceNumber, send(1, 1))
	f.Equal(kerr.OutOfOrderSequenceNumber, send(2, 1))
	for sequence := range int32(3) {
		f.Nil(send(sequence, 1))
	}

	// A new topic of the same name does not know the producer, whose earlier batches have not failed.
	_, err := f.admin.DeleteTopic(f.ctx, "t")
	f.NoError(err)
	f.create("t", 1)
	f.produce(f.client(), numbered("t", 1)...)
	f.Nil(send(3, 1))
}
