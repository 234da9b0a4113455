package kafka_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/kafka"
	"github.com/daybook-storage/daybook/test/harness"
)

func TestATopicsLife(t *testing.T) {
	f := newFixture(t, 2)
	_, err := f.admin.CreateTopic(f.ctx, 1, 3, map[string]*string{"min.insync.replicas": new("3"), "cleanup.policy": new("delete")}, "t")
	f.NoError(err)
	f.produce(f.client(), numbered("t", 3)...)
	f.Equal(fencing.Quorum{Ensemble: 3, Write: 3, Ack: 3}, f.segments(kafka.TopicPrefix("t"))[0].Quorum)
	grown, err := f.admin.UpdatePartitions(f.ctx, 4, "t")
	f.NoError(errors.Join(err, grown.Error()))
	f.produce(f.client(kgo.RecordPartitioner(kgo.ManualPartitioner())), &kgo.Record{Topic: "t", Partition: 0})

	altered, err := f.admin.AlterTopicConfigs(f.ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("1")}}, "t")
	f.NoError(errors.Join(err, altered[0].Err))
	harness.Await(t, "retention has dropped every record", func() bool {
		starts, _ := f.admin.ListStartOffsets(f.ctx, "t")
		return starts["t"][0].Offset == 4 && len(starts["t"]) == 4
	})

	_, err = f.admin.DeleteTopic(f.ctx, "t")
	f.NoError(err)
	harness.Await(t, "its segments are gone", func() bool { return len(f.segments("kafka/")) == 0 })
	again := numbered("t", 1)
	f.produce(f.client(kgo.AllowAutoTopicCreation()), again...)
	f.Zero(again[0].Offset)
}

func TestBadTopicsAreRefusedByName(t *testing.T) {
	f := newFixture(t, 1)
	f.create("taken", 1)
	for _, c := range []struct {
		name       string
		partitions int32
		copies     int16
		key, value string
		want       error
		message    string
	}{
		{"taken", 1, 1, "", "", kerr.TopicAlreadyExists, "taken"},
		{"a/b", 1, 1, "", "", kerr.InvalidTopicException, "a-z"},
		{"t", 0, 1, "", "", kerr.InvalidPartitions, "at least one"},
		{"t", 20_000, 1, "", "", kerr.InvalidPartitions, "20000"},
		{"t", 1, 4, "", "", kerr.InvalidReplicationFactor, "bookies"},
		{"t", 1, -7, "", "", kerr.InvalidReplicationFactor, "give 1"},
		{"t", 1, 1, "cleanup.policy", "compact", kerr.InvalidConfig, "cleanup.policy=compact"},
		{"t", 1, 1, "segment.ms", "1", kerr.InvalidConfig, "segment.ms"},
		{"t", 1, 1, "retention.ms", "7d", kerr.InvalidConfig, "retention.ms"},
		{"t", 1, 2, "min.insync.replicas", "3", kerr.InvalidConfig, "min.insync.replicas"},
	} {
		configs := map[string]*string{c.key: &c.value}
		delete(configs, "")
		response, err := f.admin.CreateTopic(f.ctx, c.partitions, c.copies, configs, c.name)
		f.ErrorIs(err, c.want)
		f.Contains(response.ErrMessage, c.message)
	}
	f.Empty(f.segments(kafka.TopicPrefix("t")))
	described, err := f.admin.ListTopics(f.ctx, "t")
	f.NoError(err)
	f.ErrorIs(described["t"].Err, kerr.UnknownTopicOrPartition)
}

func TestClientsThatRaceToCreateATopicShareIt(t *testing.T) {
	f := newFixture(t, 3)
	var producers sync.WaitGroup
	for _, b := range f.brokers {
		producers.Go(func() {
			f.produce(f.client(kgo.SeedBrokers(b.Address), kgo.AllowAutoTopicCreation()), numbered("t", 5)...)
		})
	}
	producers.Wait()
	f.poll(f.client(kgo.ConsumeTopics("t")), 15)
}
