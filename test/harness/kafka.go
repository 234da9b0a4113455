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

// KafkaClient returns a franz-go client. Its settings are the defaults and options, except that it looks for
// a partition's new leader after 100 ms and not five seconds.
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

// CommittedOffset returns the offset that a group has committed in a topic's partition 0. It waits until the
// group's coordinator answers.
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

// Kafka returns a java command with Apache Kafka's broker, clients and tools on its class path. args are any
// options for the JVM, the main class, and its arguments.
func Kafka(t testing.TB, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), "java", append([]string{"-cp", filepath.Join(jars(t, "kafka"), "*")}, args...)...)
}
