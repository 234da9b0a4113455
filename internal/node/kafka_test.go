package node_test

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/node"
	"github.com/daybook-storage/daybook/test/harness"
)

func withKafka(settings *node.Settings) {
	settings.Kafka = node.KafkaSettings{Listen: "127.0.0.1:0", AutoCreate: 1}
}

func (s *secured) kafka(files auth.Files, options ...kgo.Opt) *kgo.Client {
	credentials := s.load(files)
	if credentials.Token != nil {
		options = append(options, kgo.SASL(plain.Auth{User: "anyone", Pass: credentials.Token()}.AsMechanism()))
	}
	return harness.KafkaClient(s.t, []string{s.Kafka}, append(options, kgo.DialTLSConfig(credentials.TLS()), kgo.RequestRetries(0), kgo.AllowAutoTopicCreation())...)
}

// useTopic gives group "mine" a lag of 1 in a topic.
func (s *secured) useTopic(topic string) {
	client := s.kafka(s.token("operator"))
	s.NoError(client.ProduceSync(s.ctx, &kgo.Record{Topic: topic}).FirstErr())
	s.NoError(kadm.NewClient(client).CommitAllOffsets(s.ctx, "mine", kadm.Offsets{topic: {0: {}}}))
}

func TestKafkaCallersHaveTheirRights(t *testing.T) {
	s := prepare(t)
	harness.WriteFile(t, s.access.Identities, strings.NewReplacer("read: mine/", "read: [kafka/topics/mine/, kafka/groups/mine/]",
		"write: [mine/*]", "write: [kafka/topics/mine, kafka/groups/mine]").Replace(harness.ReadFile(t, s.access.Identities)))
	s.start(withKafka)
	s.useTopic("mine")
	s.useTopic("theirs")
	for what, files := range s.strangers() {
		_, err := kadm.NewClient(s.kafka(files)).ListTopics(s.ctx)
		s.Error(err, what)
	}
	calls := func(client *kgo.Client, name string) (reads, writes []error) {
		admin, at := kadm.NewClient(client), kadm.Offsets{name: {0: {}}}
		_, listed := admin.ListEndOffsets(s.ctx, name)
		_, fetched := admin.FetchOffsets(s.ctx, name)
		_, configs := admin.DescribeTopicConfigs(s.ctx, name)
		_, created := admin.CreateTopic(s.ctx, 1, -1, nil, name+"2")
		_, deleted := admin.DeleteTopic(s.ctx, name+"2")
		dropped, dropping := admin.DeleteRecords(s.ctx, at)
		return []error{listed, fetched, configs}, []error{
			created, deleted, errors.Join(dropping, dropped.Error()), admin.CommitAllOffsets(s.ctx, name, kadm.Offsets{"mine": {0: {}}}),
			client.ProduceSync(s.ctx, &kgo.Record{Topic: name}).FirstErr(),
		}
	}
	for _, c := range []struct {
		who, name   string
		read, write bool
	}{{"reader", "mine", true, false}, {"writer", "mine", true, true}, {"writer", "theirs", false, false}} {
		for _, files := range []auth.Files{s.token(c.who), s.ca.Issue(c.who)} {
			reads, writes := calls(s.kafka(files), c.name)
			for i, err := range append(reads, writes...) {
				if i < len(reads) && c.read || c.write {
					s.NoError(err, "%v: call %d", c, i)
				} else {
					s.Regexp("AUTHORIZATION_FAILED", err, "%v: call %d", c, i)
				}
			}
		}
	}
	reader := s.kafka(s.token("reader"), kgo.ConsumeTopics("mine"))
	s.NoError(reader.PollFetches(s.ctx).Err())
	s.ErrorIs(s.kafka(s.token("reader"), kgo.ConsumeTopics("mine"), kgo.ConsumerGroup("mine")).PollFetches(s.ctx).Err(), kerr.GroupAuthorizationFailed)
	topics, err := kadm.NewClient(reader).ListTopics(s.ctx)
	s.NoError(err)
	s.Equal([]string{"mine"}, topics.Names())
	for _, path := range []string{"/", "/metrics"} {
		_, seen := s.get(s.token("operator"), path)
		_, unseen := s.get(s.token("monitor"), path)
		s.True(strings.Contains(seen, "theirs") && !strings.Contains(unseen, "theirs") && !strings.Contains(unseen, `"mine"`), path)
	}

	harness.WriteFile(t, filepath.Join(s.dir, "reader"), strings.Repeat("revoked", 5))
	harness.Await(t, "an open connection loses its rights", func() bool { return reader.Ping(s.ctx) != nil })
}
