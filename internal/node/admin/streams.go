package admin

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/kafka"
)

// streamsTimeout bounds DescribeStreams. It is below Prometheus's default scrape timeout of 10 seconds, because
// a scrape of the metrics waits for that call.
const streamsTimeout = 8 * time.Second

// DescribeStreams lists Kafka's brokers, topics and consumer groups. It asks the brokers as an ordinary Kafka
// client, since only a partition's leader knows the end offset. The response is empty if no broker is up. If
// only the groups cannot be described, the call succeeds and GroupsProblem says why.
func (s *Service) DescribeStreams(ctx context.Context, _ *adminv1.DescribeStreamsRequest) (*adminv1.DescribeStreamsResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, streamsTimeout)
	defer cancel()
	response := &adminv1.DescribeStreamsResponse{}
	brokers, err := kafka.Brokers(ctx, s.Metadata)
	if err != nil || len(brokers) == 0 {
		return response, statusOf(err)
	}

	options := []kgo.Opt{
		kgo.SeedBrokers(brokers...),
		kgo.ClientID("daybook"),
		kgo.RetryTimeout(streamsTimeout / 4),
		kgo.DialTimeout(streamsTimeout / 4),
	}
	if s.Own.TLS != nil {
		options = append(options, kgo.Dialer((&tls.Dialer{Config: s.Own.TLS()}).DialContext))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return nil, statusOf(err)
	}
	defer client.Close()

	admin := kadm.NewClient(client)
	if err := describeTopics(ctx, admin, response); err != nil {
		return nil, statusOf(err)
	}
	if err := describeGroups(ctx, admin, response); err != nil {
		response.Groups, response.GroupsProblem = nil, err.Error()
	}
	return response, nil
}

// describeTopics fills in the response's topics and brokers.
func describeTopics(ctx context.Context, admin *kadm.Client, response *adminv1.DescribeStreamsResponse) error {
	cluster, err := admin.Metadata(ctx)
	if err != nil {
		return err
	}
	// Errors are ignored here: a partition whose leader does not answer gets -1 for both offsets.
	starts, _ := admin.ListStartOffsets(ctx)
	ends, _ := admin.ListEndOffsets(ctx)

	leaders := map[int32]int32{} // the number of partitions that each broker leads
	for _, t := range cluster.Topics.Sorted() {
		described := &adminv1.KafkaTopic{Name: t.Topic}
		for _, p := range t.Partitions.Sorted() {
			partition := &adminv1.KafkaPartition{Leader: p.Leader, Epoch: p.LeaderEpoch, StartOffset: -1, EndOffset: -1}
			start, hasStart := starts.Lookup(t.Topic, p.Partition)
			end, hasEnd := ends.Lookup(t.Topic, p.Partition)
			if hasStart && hasEnd && start.Err == nil && end.Err == nil {
				partition.StartOffset, partition.EndOffset = start.Offset, end.Offset
			}
			leaders[p.Leader]++
			described.Partitions = append(described.Partitions, partition)
		}
		response.Topics = append(response.Topics, described)
	}
	for _, b := range cluster.Brokers {
		response.Brokers = append(response.Brokers, &adminv1.KafkaBroker{
			Id:      b.NodeID,
			Address: net.JoinHostPort(b.Host, fmt.Sprint(b.Port)),
			Leaders: leaders[b.NodeID],
		})
	}
	return nil
}

// describeGroups fills in the response's consumer groups. It takes the partitions' offsets from the response's
// topics, so describeTopics must have run.
func describeGroups(ctx context.Context, admin *kadm.Client, response *adminv1.DescribeStreamsResponse) error {
	groups, err := admin.DescribeGroups(ctx)
	if err != nil || len(groups) == 0 {
		return err
	}
	topics := map[string][]*adminv1.KafkaPartition{}
	for _, t := range response.Topics {
		topics[t.Name] = t.Partitions
	}
	committed := admin.FetchManyOffsets(ctx, groups.Names()...)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		if err := cmp.Or(groups[name].Err, committed[name].Err); err != nil {
			return fmt.Errorf("group %q: %w", name, err)
		}
		described := &adminv1.KafkaGroup{Name: name, State: groups[name].State, Members: int32(len(groups[name].Members))}
		for _, topic := range topicsOf(groups[name], committed[name].Fetched) {
			for number, partition := range topics[topic] {
				described.Commits = append(described.Commits, commitIn(committed[name].Fetched, topic, int32(number), partition))
			}
		}
		response.Groups = append(response.Groups, described)
	}
	return nil
}

// topicsOf returns the sorted names of the topics to which a consumer group subscribes, or in which it has
// committed.
func topicsOf(group kadm.DescribedGroup, committed kadm.OffsetResponses) []string {
	names := slices.Concat(group.JoinTopics(), slices.Collect(maps.Keys(committed)))
	slices.Sort(names)
	return slices.Compact(names)
}

// commitIn returns a group's committed offset and lag in one partition. Without a commit, the offset is -1 and
// every record counts as lag. The lag is -1 if the partition's end is unknown.
func commitIn(committed kadm.OffsetResponses, topic string, number int32, partition *adminv1.KafkaPartition) *adminv1.KafkaCommit {
	commit := &adminv1.KafkaCommit{Topic: topic, Partition: number, Offset: -1, Lag: -1}
	if offset, found := committed.Lookup(topic, number); found {
		commit.Offset = offset.At
	}
	if partition.EndOffset >= 0 {
		commit.Lag = max(0, partition.EndOffset-max(commit.Offset, partition.StartOffset))
	}
	return commit
}

// Records returns the number of records in a topic, or -1 if the offsets of any partition are unknown.
func Records(t *adminv1.KafkaTopic) (total int64) {
	for _, p := range t.Partitions {
		if p.EndOffset < 0 {
			return -1
		}
		total += p.EndOffset - p.StartOffset
	}
	return total
}

// Lag returns a consumer group's lag over all its partitions, in records, or -1 if the lag in any is unknown.
func Lag(g *adminv1.KafkaGroup) (total int64) {
	for _, commit := range g.Commits {
		if commit.Lag < 0 {
			return -1
		}
		total += commit.Lag
	}
	return total
}
