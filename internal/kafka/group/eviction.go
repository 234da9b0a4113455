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
	// maxOffsetBytes bounds what one journal's groups have committed. A group that has members or has committed before may take it on to
	// maxLiveOffsetBytes, so that what others have left behind does not stop it.
	maxOffsetBytes     = 16 << 20
	maxLiveOffsetBytes = 24 << 20
	// abandonedAge is how long Kafka keeps the offsets of a group without members.
	abandonedAge = 7 * 24 * time.Hour
	// settleTime is how long members may take to find a new coordinator. Until then any group may be live.
	settleTime = time.Minute
)

// makeRoom needs the turn. If a change does not fit, it drops the offsets of deleted topics, and then those of groups
// without members, the idlest first. Only a group with members displaces one that has committed within abandonedAge.
func (o *Offsets) makeRoom(ctx context.Context, change *recordsv1.GroupChange) error {
	limit, idleBefore := int64(maxOffsetBytes), o.now().Add(-abandonedAge).UnixMilli()
	if o.members.Has(change.Group) {
		limit, idleBefore = maxLiveOffsetBytes, o.now().UnixMilli()
	} else if o.groups[change.Group] != nil {
		limit = maxLiveOffsetBytes
	}
	if o.excess(change, limit) > 0 && o.hasGone(ctx) {
		if err := o.compact(ctx); err != nil {
			return err
		}
	}
	excess := o.excess(change, limit)
	if excess <= 0 {
		return nil
	}
	evictions := &recordsv1.GroupChanges{}
	for _, name := range slices.SortedFunc(maps.Keys(o.groups), func(a, b string) int { return cmp.Compare(o.changedMs[a], o.changedMs[b]) }) {
		if excess > 0 && name != change.Group && o.changedMs[name] <= idleBefore && !o.members.Has(name) {
			evictions.Changes = append(evictions.Changes, &recordsv1.GroupChange{Group: name, Deleted: true})
			excess -= o.groups[name].cost(name)
		}
	}
	if excess > 0 {
		return fmt.Errorf("%w: this coordinator keeps %d bytes of offsets at most; delete unused groups", kerr.InvalidCommitOffsetSize, limit)
	}
	if o.now().Sub(o.began) < settleTime {
		return fmt.Errorf("%w: this coordinator is full, and cannot tell yet which groups have members", kerr.CoordinatorLoadInProgress)
	}
	if err := o.store(ctx, evictions); err != nil {
		return err
	}
	slog.Warn("a coordinator is full, and has deleted its idlest groups without members",
		"groups", len(evictions.Changes), "idlest", evictions.Changes[0].Group, "for", change.Group)
	return nil
}

// excess is how far a change would take the journal past limit. One that adds nothing always fits.
func (o *Offsets) excess(change *recordsv1.GroupChange, limit int64) int64 {
	var growth int64
	for _, offset := range change.Offsets {
		growth += max(0, cost(change.Group, offset)-cost(change.Group, o.groups[change.Group][Key{offset.Topic, offset.Partition}]))
	}
	if growth == 0 {
		return 0
	}
	return o.bytes + growth - limit
}

// cost leaves the offset's value out, or a full journal would refuse a commit that needs one more byte for it.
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
