package harness

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// KafkaClient is franz-go, told only to look for a new leader without its usual five seconds' pause.
func KafkaClient(t testing.TB, seeds []string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(seeds...), kgo.MetadataMinAge(100 * time.Millisecond)}, options...)...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// Kafka runs a main class of Apache Kafka's broker, clients or tools. Options for the JVM come first in args.
func Kafka(t testing.TB, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), "java", append([]string{"-cp", filepath.Join(jars(t, "kafka"), "*")}, args...)...)
}
