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
	maxChangeBytes = 8 << 20
	// leastJournal is how far a journal grows past twice its content before a snapshot replaces it.
	leastJournal = 256 << 10
)

// Key names a partition.
type Key struct {
	Topic     string
	Partition int32
}

// Committed is the offsets of one group.
type Committed map[Key]*recordsv1.CommittedOffset

// Offsets is a journal of the commits of some groups.
type Offsets struct {
	members *Members
	now     func() time.Time
	began   time.Time
	own     func(context.Context) (segment.Segment, error)
	// gone reports that an offset's topic is certainly deleted.
	gone func(context.Context, *recordsv1.CommittedOffset) bool

	// turn is held from judging a commit until it is durable, so that whoever takes a partition over reads it.
	turn *semaphore.Weighted
	// groups is nil until the journal is read, and again after a failure.
	groups map[string]Committed
	// changedMs is when each of them last committed.
	changedMs map[string]int64
	// untimed is set while a change that has no time counts as made at the latest load. A snapshot makes that time last.
	untimed    bool
	bytes      int64
	journal    segment.Segment
	start, end int64
}

// NewOffsets does no I/O. own takes the journal over.
func NewOffsets(members *Members, own func(context.Context) (segment.Segment, error), gone func(context.Context, *recordsv1.CommittedOffset) bool) *Offsets {
	return &Offsets{members: members, now: time.Now, began: time.Now(), own: own, gone: gone, turn: semaphore.NewWeighted(1)}
}

func (o *Offsets) inTurn(ctx context.Context, work func() error) error {
	if err := o.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer o.turn.Release(1)
	if o.groups == nil {
		if err := o.load(ctx); err != nil {
			o.groups = nil
			return err
		}
	}
	return work()
}

func (o *Offsets) load(ctx context.Context) (err error) {
	if o.journal, err = o.own(ctx); err != nil {
		return err
	}
	o.clear()
	o.start, o.end = o.journal.Info.StartOffset, o.journal.Info.Length
	record := &recordsv1.GroupChanges{}
	return o.journal.Replay(ctx, record, func() { o.apply(record) })
}

func (o *Offsets) clear() {
	o.groups, o.changedMs, o.untimed, o.bytes = map[string]Committed{}, map[string]int64{}, false, 0
}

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
			if committed[key] = offset; len(offset.TopicId) == 0 {
				delete(committed, key)
			}
		}
		o.groups[change.Group], o.changedMs[change.Group] = committed, cmp.Or(change.ChangedUnixMs, o.now().UnixMilli())
		o.untimed = o.untimed || change.ChangedUnixMs == 0 && !change.Deleted
		if len(committed) == 0 {
			delete(o.groups, change.Group)
			delete(o.changedMs, change.Group)
		}
	}
}

// View lends read every group's offsets, with each commit that was acknowledged before the call.
func (o *Offsets) View(ctx context.Context, read func(map[string]Committed)) error {
	return o.inTurn(ctx, func() error {
		if _, err := o.journal.Confirm(ctx); err != nil {
			o.groups = nil
			return err
		}
		read(o.groups)
		return nil
	})
}

// Change returns once change is durable, unless allow, which is lent the group's offsets, refuses it.
func (o *Offsets) Change(ctx context.Context, change *recordsv1.GroupChange, allow func(Committed) error) error {
	return o.inTurn(ctx, func() error {
		if err := allow(o.groups[change.Group]); err != nil {
			return err
		}
		if proto.Size(change) > maxChangeBytes {
			return fmt.Errorf("%w: one commit takes at most %d bytes", kerr.InvalidCommitOffsetSize, maxChangeBytes)
		}
		if o.end-o.start > 2*o.bytes+leastJournal || o.untimed {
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

func (o *Offsets) store(ctx context.Context, record *recordsv1.GroupChanges) (err error) {
	record.FormatVersion = segment.FormatVersion
	if o.end, err = o.journal.Append(ctx, o.end, record); err != nil {
		o.groups = nil
		return err
	}
	o.apply(record)
	return nil
}

// OncePerTopic remembers the answers of isGone.
func OncePerTopic(ctx context.Context, isGone func(context.Context, *recordsv1.CommittedOffset) bool) func(*recordsv1.CommittedOffset) bool {
	verdicts := map[string]bool{}
	return func(offset *recordsv1.CommittedOffset) bool {
		gone, asked := verdicts[string(offset.TopicId)]
		if !asked {
			gone = isGone(ctx, offset)
			verdicts[string(offset.TopicId)] = gone
		}
		return gone
	}
}

func (o *Offsets) hasGone(ctx context.Context) bool {
	gone := OncePerTopic(ctx, o.gone)
	for _, committed := range o.groups {
		if slices.ContainsFunc(slices.Collect(maps.Values(committed)), gone) {
			return true
		}
	}
	return false
}

func (o *Offsets) compact(ctx context.Context) error {
	snapshot, start, gone := &recordsv1.GroupChanges{Snapshot: true}, o.end, OncePerTopic(ctx, o.gone)
	for name, committed := range o.groups {
		snapshot.Changes = append(snapshot.Changes, &recordsv1.GroupChange{
			Group: name, ChangedUnixMs: o.changedMs[name], Offsets: slices.DeleteFunc(slices.Collect(maps.Values(committed)), gone),
		})
	}
	if err := o.store(ctx, snapshot); err != nil {
		return err
	}
	if err := o.journal.Store.Truncate(ctx, o.journal.Handle, start, nil); err != nil {
		// Reading the journal again needs the metadata store too, so snapshots cannot pile up while that is away.
		o.groups = nil
		return err
	}
	o.start = start
	return nil
}
