package kafka_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/daybook-storage/daybook/internal/kafka"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func (f *fixture) member() *kgo.Client {
	return f.client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.HeartbeatInterval(100*time.Millisecond))
}

func (f *fixture) coordinator() int {
	address := fmt.Sprint("127.0.0.1:", f.admin.FindGroupCoordinators(f.ctx, "g")["g"].Port)
	return slices.IndexFunc(f.brokers, func(b kafka.Config) bool { return b.Address == address })
}

func (f *fixture) awaitShares(want ...int) {
	harness.Await(f.t, fmt.Sprint("the members have ", want), func() bool {
		groups, _ := f.admin.DescribeGroups(f.ctx, "g")
		var shares []int
		for _, m := range groups["g"].Members {
			if assigned, ok := m.Assigned.AsConsumer(); ok && len(assigned.Topics) > 0 {
				shares = append(shares, len(assigned.Topics[0].Partitions))
			} else {
				shares = append(shares, 0)
			}
		}
		return groups["g"].State == "Stable" && slices.Equal(slices.Sorted(slices.Values(shares)), want)
	})
}

func TestExtraMembersAreIdleUntilOthersLeave(t *testing.T) {
	f := newFixture(t, 2)
	f.create("t", 2)
	var members []*kgo.Client
	for range 4 {
		members = append(members, f.member())
	}
	f.awaitShares(0, 0, 1, 1)
	_, err := f.admin.DeleteGroup(f.ctx, "g")
	f.ErrorIs(err, kerr.NonEmptyGroup)
	for _, m := range members[:3] {
		m.Close()
	}
	f.awaitShares(2)
	f.produce(f.client(kgo.RecordPartitioner(kgo.RoundRobinPartitioner())), numbered("t", 4)...)
	f.poll(members[3], 4)
}

// A consumer that commits after its work sees uncommitted records again, and one that commits before it never does.
func TestAGroupResumesFromItsCommitsOnAnotherCoordinator(t *testing.T) {
	f := newFixture(t, 2)
	f.create("t", 1)
	f.produce(f.client(), numbered("t", 10)...)
	first := f.member()
	f.NoError(first.CommitRecords(f.ctx, f.poll(first, 4)...))
	f.poll(first, 3)
	first.Close()
	second := f.member()
	again := f.poll(second, 3)
	f.EqualValues(4, again[0].Offset)
	f.NoError(second.CommitRecords(f.ctx, again...))
	second.Close()

	stopped := f.coordinator()
	f.stop[stopped]()
	third := f.member()
	f.EqualValues(7, f.poll(third, 1)[0].Offset)
	third.Close()
	// The client does not repeat an administrative call whose seed refuses the connection.
	f.admin = kadm.NewClient(f.client(kgo.SeedBrokers(f.brokers[1-stopped].Address)))
	_, err := f.admin.DeleteGroup(f.ctx, "g")
	f.NoError(err)
	groups, err := f.admin.ListGroups(f.ctx)
	f.NoError(err)
	f.Empty(groups)
}

func TestACoordinatorThatMissedATopicsReplacementKeepsItsCommitsApart(t *testing.T) {
	f := newFixture(t, 2)
	f.create("t", 1)
	commit := func(at int64) {
		f.NoError(f.admin.CommitAllOffsets(f.ctx, "g", kadm.Offsets{"t": {0: {At: at}}}))
	}
	fetch := func() kadm.OffsetResponses {
		fetched, err := f.admin.FetchOffsets(f.ctx, "g")
		f.NoError(err)
		return fetched
	}
	// The coordinator is not notified of the changes to the topic, and does not make them itself.
	other := f.brokers[1-f.coordinator()]
	other.Metadata.(*inproc.Store).SetHook(func(ops []metadata.Op, apply func() error) error {
		if ops[0].Path == "/kafka/topics-changed" {
			return metadata.ErrTooLarge
		}
		return apply()
	})
	replace := func() {
		for _, request := range []kmsg.Request{
			&kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}},
			&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "t", NumPartitions: 1, ReplicationFactor: -1}}},
		} {
			_, err := f.client(kgo.SeedBrokers(other.Address)).SeedBrokers()[0].Request(f.ctx, request)
			f.NoError(err)
		}
	}
	commit(5)
	replace()
	f.Empty(fetch())
	replace()
	commit(7)
	f.EqualValues(7, fetch()["t"][0].At)
}

func TestRightsOnAGroupCoverNoOther(t *testing.T) {
	require.Equal(t, []string{"kafka/groups/a%2Fb/", "kafka/groups/a%252Fb/"}, []string{kafka.GroupPrefix("a/b"), kafka.GroupPrefix("a%2Fb")})
}

func TestCommitsTakeBoundedSpaceAndEndWithTheirTopic(t *testing.T) {
	f := newFixture(t, 1)
	f.create("t", 8)
	commit := func(group string, at int64, note string) error {
		offsets := kadm.Offsets{}
		for p := range int32(8) {
			offsets.Add(kadm.Offset{Topic: "t", Partition: p, At: at, Metadata: note})
		}
		return f.admin.CommitAllOffsets(f.ctx, group, offsets)
	}
	note := strings.Repeat("n", 4096)
	f.ErrorIs(commit("g", 0, note+"n"), kerr.OffsetMetadataTooLarge)
	for at := range int64(40) {
		f.NoError(commit("g", at, note))
	}
	journal := f.segments("kafka/offsets/")[0]
	f.Less(journal.Length-journal.StartOffset, int64(400<<10))

	// Taking the group journal over makes the coordinator read it again, at a higher epoch.
	_, err := f.brokers[0].Segments.Open(f.ctx, journal.Name, storageledger.OpenOptions{Mode: tier2.ModeWrite, Epoch: 50})
	f.NoError(err)
	fetched, err := f.admin.FetchOffsets(f.ctx, "g")
	f.NoError(errors.Join(err, fetched.Error()))
	f.Equal([]any{int64(39), note, int64(51)}, []any{fetched["t"][7].At, fetched["t"][7].Metadata, f.segments("kafka/offsets/")[0].Epoch.Number})

	_, err = f.admin.DeleteTopic(f.ctx, "t")
	f.NoError(err)
	f.create("t", 8)
	fetched, err = f.admin.FetchOffsets(f.ctx, "g")
	f.NoError(err)
	f.Empty(fetched)
}
