package group_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/kafka/group"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestAbandonedGroupsMakeRoomForLiveOnes(t *testing.T) {
	ctx, now := harness.Context(t), time.Now()
	ledgers, _ := inproc.Start(t, 3).Ledgers(ledger.Options{})
	store := storageledger.New(storageledger.Config{Ledgers: ledgers})
	t.Cleanup(func() { store.Close(t.Context()) })
	members := &group.Members{}
	join := func(name string) {
		request := &kmsg.JoinGroupRequest{Group: name, SessionTimeoutMillis: 10_000, ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}}}
		members.Join(now, now, group.Client{}, request)
	}
	for n := range 3 {
		join(fmt.Sprint("live", n))
	}
	var o *group.Offsets
	takeOver := func() {
		o = group.NewOffsets(members, func(ctx context.Context) (segment.Segment, error) {
			return segment.Own(ctx, store, "offsets", tier2.CreateOptions{})
		}, func(context.Context, *recordsv1.CommittedOffset) bool { return false })
		o.SetClock(func() time.Time { return now })
	}
	// Each group takes just under 4 MiB.
	commit := func(name string, at int64) error {
		now = now.Add(time.Second)
		offset := &recordsv1.CommittedOffset{Topic: "t", TopicId: []byte("id"), Offset: at, Metadata: make([]byte, 4<<20-200)}
		return o.Change(ctx, &recordsv1.GroupChange{Group: name, Offsets: []*recordsv1.CommittedOffset{offset}}, func(group.Committed) error { return nil })
	}
	requireGroups := func(want ...string) {
		require.NoError(t, o.View(ctx, func(groups map[string]group.Committed) { require.Equal(t, want, slices.Sorted(maps.Keys(groups))) }))
	}

	takeOver()
	require.NoError(t, commit("live0", 0))
	for n := range 3 {
		require.NoError(t, commit(fmt.Sprint("old", n), 0))
	}
	require.ErrorIs(t, commit("new", 0), kerr.InvalidCommitOffsetSize)
	now = now.Add(group.AbandonedAge)
	require.NoError(t, commit("new", 0))
	requireGroups("live0", "new", "old1", "old2")

	require.NoError(t, commit("live1", 0))
	require.NoError(t, commit("live2", 0))
	require.NoError(t, commit("old1", 1<<60), "a commit that adds nothing always fits")
	join("live3")
	takeOver()
	require.ErrorIs(t, commit("live3", 0), kerr.CoordinatorLoadInProgress)
	now = now.Add(group.EvictionDelay)
	require.NoError(t, commit("live3", 0))
	requireGroups("live0", "live1", "live2", "live3", "new", "old1")
}
