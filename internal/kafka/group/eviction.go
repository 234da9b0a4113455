package group

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

const (
	// maxOffsetBytes bounds the committed offsets in one group journal, as counted by cost.
	maxOffsetBytes = 16 << 20
	// maxLiveOffsetBytes is the higher bound for a commit by a group that has members or has committed
	// before. So the offsets that other groups have left behind do not stop a group that is in use.
	maxLiveOffsetBytes = 24 << 20
	// abandonedAge is how long the offsets of a group without members must be unchanged before any commit may
	// evict the group to make room. Kafka keeps such offsets for this long.
	abandonedAge = 7 * 24 * time.Hour
	// evictionDelay is how long a new coordinator evicts no group. Members need time to find the coordinator,
	// and until then a group that is in use can seem to have none.
	evictionDelay = time.Minute
)

// makeRoom makes sure that a change fits in the group journal's bound, or returns an error. The caller holds
// lock.
//
// It first drops the offsets of deleted topics, and then evicts groups without members, longest idle first. A
// change by a group with members may evict any such group. Any other change may evict only groups that have
// been idle for abandonedAge.
func (o *Offsets) makeRoom(ctx context.Context, change *recordsv1.GroupChange) error {
	limit := int64(maxOffsetBytes)
	idleBefore := o.now().Add(-abandonedAge).UnixMilli()
	if o.members.Has(change.Group) {
		limit = maxLiveOffsetBytes
		idleBefore = o.now().UnixMilli()
	} else if o.groups[change.Group] != nil {
		limit = maxLiveOffsetBytes
	}

	if o.excess(change, limit) > 0 && o.hasDeletedTopics(ctx) {
		if err := o.compact(ctx); err != nil {
			return err
		}
	}
	excess := o.excess(change, limit)
	if excess <= 0 {
		return nil
	}

	evictions := &recordsv1.GroupChanges{}
	longestIdleFirst := func(a, b string) int { return cmp.Compare(o.changedMs[a], o.changedMs[b]) }
	for _, name := range slices.SortedFunc(maps.Keys(o.groups), longestIdleFirst) {
		if excess > 0 && name != change.Group && o.changedMs[name] <= idleBefore && !o.members.Has(name) {
			evictions.Changes = append(evictions.Changes, &recordsv1.GroupChange{Group: name, Deleted: true})
			excess -= o.groups[name].cost(name)
		}
	}
	if excess > 0 {
		return fmt.Errorf("%w: this coordinator keeps %d bytes of offsets at most; delete unused groups",
			kerr.InvalidCommitOffsetSize, limit)
	}
	if o.now().Sub(o.began) < evictionDelay {
		return fmt.Errorf("%w: this coordinator is full, and cannot tell yet which groups have members", kerr.CoordinatorLoadInProgress)
	}

	if err := o.store(ctx, evictions); err != nil {
		return err
	}
	slog.Warn("a coordinator is full, and has deleted its idlest groups without members",
		"groups", len(evictions.Changes), "idlest", evictions.Changes[0].Group, "for", change.Group)
	return nil
}

// excess returns by how many bytes a change would take the offsets past limit. The change fits if the result
// is not positive. A change that makes no offset larger always fits.
func (o *Offsets) excess(change *recordsv1.GroupChange, limit int64) int64 {
	var growth int64
	for _, offset := range change.Offsets {
		old := o.groups[change.Group][Key{offset.Topic, offset.Partition}]
		growth += max(0, cost(change.Group, offset)-cost(change.Group, old))
	}
	if growth == 0 {
		return 0
	}
	return o.bytes + growth - limit
}

// cost returns the bytes that a committed offset counts for, or 0 for nil or a removal. It does not depend on
// the offset's value: otherwise a full coordinator would refuse a commit just because the number takes one
// more byte to encode.
func cost(group string, offset *recordsv1.CommittedOffset) int64 {
	const offsetCost = 160
	if len(offset.GetTopicId()) == 0 {
		return 0
	}
	return int64(offsetCost + len(group) + len(offset.Topic) + len(offset.Metadata))
}

func (c Committed) cost(group string) (total int64) {
	for _, offset := range c {
		total += cost(group, offset)
	}
	return total
}
