package group

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
)

const (
	// maxChangeBytes bounds the encoded size of one change, such as a commit.
	maxChangeBytes = 8 << 20
	// compactionSlack is how far a group journal may grow past twice the size of its offsets before it is
	// compacted.
	compactionSlack = 256 << 10
)

// Key names a partition.
type Key struct {
	Topic     string
	Partition int32
}

// Committed holds the committed offsets of one group.
type Committed map[Key]*recordsv1.CommittedOffset

// Offsets keeps the committed offsets of one coordinator's groups. It appends every change to the group
// journal, which is a segment, and holds the result in memory. It is safe for concurrent use.
type Offsets struct {
	members *Members
	now     func() time.Time
	// began is when this broker became the coordinator.
	began time.Time
	// own takes over the group journal's segment, which fences the previous coordinator.
	own func(context.Context) (segment.Segment, error)
	// isTopicDeleted reports whether an offset's topic is certainly deleted.
	isTopicDeleted func(context.Context, *recordsv1.CommittedOffset) bool

	// lock guards the fields below. It is held from checking that a commit is allowed until the commit is
	// durable. So a consumer that is given the partition in a later generation is sure to read that commit.
	lock *semaphore.Weighted
	// groups is nil until the group journal has been read. A failure sets it to nil again, so that the next
	// call rereads the group journal.
	groups map[string]Committed
	// changedMs has the Unix time of each group's latest change.
	changedMs map[string]int64
	// untimed is set if the group journal has changes without a time, as older servers wrote them. They count
	// as made when they were loaded. The next change compacts the group journal, so that this time is stored
	// and the groups can age.
	untimed bool
	// bytes is the total cost of the offsets in groups.
	bytes   int64
	journal segment.Segment
	// start and end are the byte range of the group journal that has not been truncated.
	start, end int64
}

// NewOffsets does no I/O. The first use of the result calls own to take over the group journal, and reads it.
// isTopicDeleted tells which offsets compaction may drop.
func NewOffsets(
	members *Members,
	own func(context.Context) (segment.Segment, error),
	isTopicDeleted func(context.Context, *recordsv1.CommittedOffset) bool,
) *Offsets {
	return &Offsets{
		members: members, now: time.Now, began: time.Now(), own: own, isTopicDeleted: isTopicDeleted, lock: semaphore.NewWeighted(1),
	}
}

// withLock runs work while it holds lock, after loading the group journal if that is needed.
func (o *Offsets) withLock(ctx context.Context, work func() error) error {
	if err := o.lock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer o.lock.Release(1)
	if o.groups == nil {
		if err := o.load(ctx); err != nil {
			o.groups = nil
			return err
		}
	}
	return work()
}

func (o *Offsets) load(ctx context.Context) (err error) {
	o.journal, err = o.own(ctx)
	if err != nil {
		return err
	}
	o.clear()
	o.start, o.end = o.journal.Info.StartOffset, o.journal.Info.Length
	record := &recordsv1.GroupChanges{}
	return o.journal.Replay(ctx, record, func() { o.apply(record) })
}

func (o *Offsets) clear() {
	o.groups = map[string]Committed{}
	o.changedMs = map[string]int64{}
	o.untimed = false
	o.bytes = 0
}

// apply updates the state in memory with one record of the group journal. An offset without a topic id is a
// removal.
func (o *Offsets) apply(record *recordsv1.GroupChanges) {
	if record.Snapshot {
		o.clear()
	}
	for _, change := range record.Changes {
		committed := o.groups[change.Group]
		if committed == nil || change.Deleted {
			o.bytes -= committed.cost(change.Group)
			committed = Committed{}
		}
		for _, offset := range change.Offsets {
			key := Key{offset.Topic, offset.Partition}
			o.bytes += cost(change.Group, offset) - cost(change.Group, committed[key])
			committed[key] = offset
			if len(offset.TopicId) == 0 {
				delete(committed, key)
			}
		}

		o.groups[change.Group] = committed
		o.changedMs[change.Group] = cmp.Or(change.ChangedUnixMs, o.now().UnixMilli())
		if change.ChangedUnixMs == 0 && !change.Deleted {
			o.untimed = true
		}
		if len(committed) == 0 {
			delete(o.groups, change.Group)
			delete(o.changedMs, change.Group)
		}
	}
}

// View calls read with the offsets of every group, which read must neither change nor keep. It first confirms
// that this coordinator still owns the group journal, so the offsets include every commit that was
// acknowledged before the call.
func (o *Offsets) View(ctx context.Context, read func(map[string]Committed)) error {
	return o.withLock(ctx, func() error {
		if err := o.journal.Confirm(ctx); err != nil {
			o.groups = nil
			return err
		}
		read(o.groups)
		return nil
	})
}

// Change stores change, and returns once it is durable. It first calls allow with the group's current
// offsets, which allow must neither change nor keep. An error from allow refuses the change.
func (o *Offsets) Change(ctx context.Context, change *recordsv1.GroupChange, allow func(Committed) error) error {
	return o.withLock(ctx, func() error {
		if err := allow(o.groups[change.Group]); err != nil {
			return err
		}
		if proto.Size(change) > maxChangeBytes {
			return fmt.Errorf("%w: one commit takes at most %d bytes", kerr.InvalidCommitOffsetSize, maxChangeBytes)
		}

		if o.end-o.start > 2*o.bytes+compactionSlack || o.untimed {
			if err := o.compact(ctx); err != nil {
				return err
			}
		}
		if err := o.makeRoom(ctx, change); err != nil {
			return err
		}

		change.ChangedUnixMs = o.now().UnixMilli()
		return o.store(ctx, &recordsv1.GroupChanges{Changes: []*recordsv1.GroupChange{change}})
	})
}

// store appends record to the group journal, and then applies it. The caller holds lock.
func (o *Offsets) store(ctx context.Context, record *recordsv1.GroupChanges) (err error) {
	record.FormatVersion = segment.FormatVersion
	o.end, err = o.journal.Append(ctx, o.end, record)
	if err != nil {
		o.groups = nil
		return err
	}
	o.apply(record)
	return nil
}

// OncePerTopic wraps isTopicDeleted so that it is called at most once for each topic id.
func OncePerTopic(
	ctx context.Context, isTopicDeleted func(context.Context, *recordsv1.CommittedOffset) bool,
) func(*recordsv1.CommittedOffset) bool {
	answers := map[string]bool{}
	return func(offset *recordsv1.CommittedOffset) bool {
		deleted, asked := answers[string(offset.TopicId)]
		if !asked {
			deleted = isTopicDeleted(ctx, offset)
			answers[string(offset.TopicId)] = deleted
		}
		return deleted
	}
}

// hasDeletedTopics reports whether any group has an offset in a deleted topic. The caller holds lock.
func (o *Offsets) hasDeletedTopics(ctx context.Context) bool {
	deleted := OncePerTopic(ctx, o.isTopicDeleted)
	for _, committed := range o.groups {
		if slices.ContainsFunc(slices.Collect(maps.Values(committed)), deleted) {
			return true
		}
	}
	return false
}

// compact appends one record with all current offsets, apart from those of deleted topics, and truncates the
// group journal up to that record. The caller holds lock.
func (o *Offsets) compact(ctx context.Context) error {
	start := o.end
	deleted := OncePerTopic(ctx, o.isTopicDeleted)
	snapshot := &recordsv1.GroupChanges{Snapshot: true}
	for name, committed := range o.groups {
		snapshot.Changes = append(snapshot.Changes, &recordsv1.GroupChange{
			Group: name, ChangedUnixMs: o.changedMs[name], Offsets: slices.DeleteFunc(slices.Collect(maps.Values(committed)), deleted),
		})
	}

	if err := o.store(ctx, snapshot); err != nil {
		return err
	}
	if err := o.journal.Store.Truncate(ctx, o.journal.Handle, start, nil); err != nil {
		// Force a reload. Like truncation, a reload needs the metadata store, so while that store is down
		// further commits fail, and do not each append another full copy of the offsets.
		o.groups = nil
		return err
	}
	o.start = start
	return nil
}
