package harness

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// KafkaClient is franz-go, told only to look for a new leader without its usual five seconds' pause.
func KafkaClient(t testing.TB, seeds []string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(seeds...), kgo.MetadataMinAge(100 * time.Millisecond)}, options...)...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// ReadTopic returns the first count values of a topic with one partition.
func ReadTopic(t testing.TB, seeds []string, topic string, count int) (values []string) {
	t.Helper()
	ctx, consumer := Context(t), KafkaClient(t, seeds, kgo.ConsumeTopics(topic))
	defer consumer.Close()
	for len(values) < count {
		fetches := consumer.PollRecords(ctx, count-len(values))
		require.NoError(t, fetches.Err(), "after %d of %d records", len(values), count)
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values
}

// CommittedOffset is what a group has committed for a topic's first partition. It waits until the group has a coordinator.
func CommittedOffset(t testing.TB, seeds []string, group, topic string) int64 {
	t.Helper()
	ctx, client := Context(t), KafkaClient(t, seeds)
	defer client.Close()
	var committed kadm.OffsetResponses
	Await(t, "the group's coordinator answers", func() bool {
		var err error
		committed, err = kadm.NewClient(client).FetchOffsets(ctx, group)
		return err == nil
	})
	return committed[topic][0].At
}

// Kafka runs a main class of Apache Kafka's broker, clients or tools. Options for the JVM come first in args.
func Kafka(t testing.TB, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), "java", append([]string{"-cp", filepath.Join(jars(t, "kafka"), "*")}, args...)...)
}
