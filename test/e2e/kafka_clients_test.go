//go:build kafka

package e2e

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/daybook-storage/daybook/test/harness"
)

func output(t *testing.T, cmd *exec.Cmd, input string) (string, error) {
	var out bytes.Buffer
	cmd.Stdin, cmd.Stdout = strings.NewReader(input), &out
	process := harness.Start(t, cmd)
	if err := process.Wait(); err != nil {
		return out.String() + process.Output(), err
	}
	return out.String(), nil
}

// outsiders runs third-party Kafka clients and tools, with their default settings.
type outsiders struct {
	*require.Assertions
	t      *testing.T
	broker string
}

func (o outsiders) tryTool(input, class, args string) (string, error) {
	return output(o.t, harness.Kafka(o.t, slices.Concat(
		[]string{"-XX:TieredStopAtLevel=1", "org.apache.kafka.tools." + class, "--bootstrap-server", o.broker}, strings.Fields(args))...), input)
}

func (o outsiders) tool(input, class, args string) string {
	printed, err := o.tryTool(input, class, args)
	o.NoError(err, printed)
	return printed
}

func (o outsiders) kcat(input, args string) string {
	printed, err := output(o.t, exec.CommandContext(o.t.Context(), "kcat", append([]string{"-b", o.broker}, strings.Fields(args)...)...), input)
	o.NoError(err, printed)
	return printed
}

func TestKafkaClientsAndToolsOfOthers(t *testing.T) {
	brokers := []string{harness.Address(t), harness.Address(t), harness.Address(t)}
	startOn(t, "clients", []string{"--kafka", brokers[0]}, []string{"--kafka", brokers[1]}, []string{"--kafka", brokers[2]})
	o := outsiders{require.New(t), t, brokers[0]}
	const topics, groups = "TopicCommand", "consumer.group.ConsumerGroupCommand"
	o.tool("", topics, "--create --topic t --partitions 2 --replication-factor 3 --config retention.ms=86400000")
	o.tool("", topics, "--alter --topic t --partitions 3")
	refusal, err := o.tryTool("", topics, "--create --topic c --config cleanup.policy=compact")
	o.Error(err)
	o.Contains(refusal, "does not support cleanup.policy=compact")
	o.Equal("t\n", o.tool("", topics, "--list"))
	o.Regexp(`PartitionCount: 3\s+ReplicationFactor: 3\s+Configs: retention.ms=86400000`, o.tool("", topics, "--describe"))

	franz, err := kgo.NewClient(kgo.SeedBrokers(brokers[1]), kgo.ConsumerGroup("franz"), kgo.ConsumeTopics("t"))
	o.NoError(err)
	defer franz.Close()
	ctx, all := harness.Context(t), []string{"franz", "java1", "java2", "kcat0", "kcat1", "kcat2"}
	o.NoError(franz.ProduceSync(ctx, &kgo.Record{Topic: "t", Value: []byte("franz")}).FirstErr())
	o.tool("java1\njava2\n", "ConsoleProducer", "--topic t")
	// A consumer that stops at a count of records may not get to a partition that has none, and then commits no offset for it.
	for _, partition := range []string{"0", "1", "2"} {
		o.kcat("kcat"+partition+"\n", "-P -t t -p "+partition)
	}

	var got []string
	for len(got) < len(all) {
		fetches := franz.PollFetches(ctx)
		o.NoError(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
	}
	o.ElementsMatch(all, got)
	o.ElementsMatch(all, strings.Fields(o.tool("", "consumer.ConsoleConsumer", "--topic t --group java --from-beginning --max-messages 6")))
	o.ElementsMatch(all, strings.Fields(o.kcat("", "-G kcat -o beginning -e t")))
	o.kcat("later\n", "-P -t t")
	o.Equal("later\n", o.tool("", "consumer.ConsoleConsumer", "--topic t --group java --max-messages 1"))

	o.ElementsMatch([]string{"franz", "java", "kcat"}, strings.Fields(o.tool("", groups, "--list")))
	o.Regexp(`franz .* Stable +1`, o.tool("", groups, "--describe --group franz --state"))
	o.Len(strings.Split(o.tool("", groups, "--describe --group java"), "\njava "), 1+3)
	o.tool("", groups, "--reset-offsets --group kcat --topic t --to-earliest --execute")
	o.ElementsMatch(append(all, "later"), strings.Fields(o.kcat("", "-G kcat -e t")))
	o.Contains(o.tool("", groups, "--delete --group java"), "successful")
	o.tool("", topics, "--delete --topic t")
	harness.Await(t, "no broker has the topic", func() bool { return strings.Contains(o.kcat("", "-L"), " 0 topics") })
}

func TestKafkaClientsOfOthersUseTLSAndTokens(t *testing.T) {
	ca, dir, broker, token := harness.NewCA(t), t.TempDir(), harness.Address(t), strings.Repeat("s", 32)
	own := ca.Issue("bookie")
	harness.WriteFile(t, filepath.Join(dir, "token"), token)
	identities := harness.WriteFile(t, filepath.Join(dir, "identities.yaml"),
		"identities:\n- {name: servers, certificates: bookie, member: true}\n- {name: app, token-files: token, write: [kafka/topics/t/, kafka/groups/g/]}")
	standalone(t, "--kafka", broker, "--tls-ca", own.CA, "--tls-cert", own.Cert, "--tls-key", own.Key, "--identities", identities)
	o := outsiders{require.New(t), t, broker}
	o.kcat("secret\n", "-P -t t -X security.protocol=SASL_SSL -X sasl.mechanism=PLAIN -X sasl.username=app -X sasl.password="+token+" -X ssl.ca.location="+ca.File)
	sample := codeBlocks(t, "docs/kafka.md")
	config := harness.WriteFile(t, filepath.Join(dir, "client.properties"), strings.NewReplacer("TOKEN", token, "ca.pem", ca.File).
		Replace(sample[slices.IndexFunc(sample, func(block string) bool { return strings.Contains(block, "SASL_SSL") })]))
	o.Equal("secret\n", o.tool("", "consumer.ConsoleConsumer", "--topic t --group g --from-beginning --max-messages 1 --command-config "+config))
}
