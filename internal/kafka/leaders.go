package kafka

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/kafka/group"
	"github.com/daybook-storage/daybook/internal/kafka/partition"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/internal/kafka/topic"
	"github.com/daybook-storage/daybook/tier2"
)

const (
	// A group journal is a segment that holds committed offsets, like a partition of Kafka's
	// __consumer_offsets. Groups are spread over groupJournals of them, and each is assigned a leader like a
	// partition of a topic named groupJournalPrefix. That leader is the group coordinator. Both constants are
	// part of the stored format.
	groupJournals      = 16
	groupJournalPrefix = "kafka/offsets/"

	// maintainInterval is how often a leader checks whether a partition needs a checkpoint or retention.
	maintainInterval = 2 * time.Second
	// tickInterval is how often a group coordinator applies its members' timeouts.
	tickInterval = 100 * time.Millisecond
	// rejoinTime is how long a new group coordinator holds back the first rebalance of a group that has
	// offsets. The group's members need that time to join again, since they learn of the change only at their
	// next heartbeat.
	rejoinTime = 4 * time.Second
)

// partitionKey identifies something that has a leader: a partition, or a group journal if topicID is empty.
type partitionKey struct {
	topic, topicID string
	number         int32
}

// term is this broker's leadership of one partition or group journal, at one leader epoch.
type term struct {
	partitionKey
	epoch int64
	began time.Time
	// life is a context that lasts as long as the term. Calling end cancels it, and so ends the term.
	life context.Context
	end  context.CancelFunc

	// Only a partition's term uses these two. tried is closed after the first attempt to open the partition,
	// and partition is the result of the latest attempt: nil if that attempt failed.
	tried     chan struct{}
	partition atomic.Pointer[partition.Partition]

	// Only a group journal's term has these two.
	members *group.Members
	offsets *group.Offsets
}

// leaders keeps a term for each partition and group journal that the view assigns to this broker. A group
// journal's term begins only when a request needs it. Safety does not depend on the view being current: a term
// opens its segment at its leader epoch, which fences all terms with lower epochs.
type leaders struct {
	*server
	life context.Context
	// openSlots and maintainSlots bound how many partitions are being opened, and maintained, at the same time.
	openSlots, maintainSlots *semaphore.Weighted
	readAhead                *semaphore.Weighted

	mu    sync.Mutex
	terms map[partitionKey]*term
}

func newLeaders(life context.Context, s *server) *leaders {
	return &leaders{
		server:        s,
		life:          life,
		openSlots:     semaphore.NewWeighted(parallelCalls),
		maintainSlots: semaphore.NewWeighted(parallelCalls),
		readAhead:     partition.NewReadAheadBudget(),
		terms:         map[partitionKey]*term{},
	}
}

// groupJournalOf returns the number of the group journal that holds a group's offsets.
func groupJournalOf(group string) int32 {
	return int32(crc32.ChecksumIEEE([]byte(group)) % groupJournals)
}

// updateTerm brings the term of p into line with the view and the catalog: it ends a term that is out of
// date, and begins a term if this broker leads p. It returns the current term, or nil if this broker does not
// lead p. The caller holds mu.
func (l *leaders) updateTerm(p partitionKey) *term {
	v, self := l.keeper.Current()
	role := v.Role(p.topic, p.number)
	leads := self != nil && role.Brokers[0].Id == self.Id && l.life.Err() == nil
	if p.topicID != "" {
		known := l.catalog.Cached(p.topic)
		leads = leads && known != nil && string(known.Id) == p.topicID
	}

	t := l.terms[p]
	if t != nil && (!leads || t.epoch != role.Epoch) {
		t.end()
		delete(l.terms, p)
		t = nil
	}
	if t == nil && leads {
		t = l.begin(p, role.Epoch)
	}
	return t
}

// begin starts a term and its goroutine. The caller holds mu.
func (l *leaders) begin(p partitionKey, epoch int64) *term {
	t := &term{partitionKey: p, epoch: epoch, began: time.Now(), tried: make(chan struct{})}
	t.life, t.end = context.WithCancel(l.life)
	l.terms[p] = t
	if p.topicID != "" {
		l.running.Go(func() { l.lead(t) })
		return t
	}

	ownJournal := func(ctx context.Context) (segment.Segment, error) {
		name := fmt.Sprint(groupJournalPrefix, p.number)
		s, err := segment.Own(ctx, l.Segments, name, tier2.CreateOptions{Epoch: epoch})
		return s, l.raiseEpochIfFenced(ctx, t, name, err)
	}
	t.members = &group.Members{}
	t.offsets = group.NewOffsets(t.members, ownJournal, l.isTopicDeletedCached)
	l.running.Go(func() {
		ticks := time.Tick(tickInterval)
		for t.life.Err() == nil {
			t.members.Tick(<-ticks)
		}
	})
	return t
}

// isTopicDeletedCached is like isTopicDeleted, but does no I/O if the catalog has the topic in memory. So it
// may miss a recent deletion.
func (l *leaders) isTopicDeletedCached(ctx context.Context, offset *recordsv1.CommittedOffset) bool {
	t := l.catalog.Cached(offset.Topic)
	return (t == nil || string(t.Id) != string(offset.TopicId)) && l.isTopicDeleted(ctx, offset)
}

// isTopicDeleted reports whether the topic of a committed offset is certainly deleted, even if a new topic
// has taken its name. It returns false if the topic's definition cannot be read.
func (l *leaders) isTopicDeleted(ctx context.Context, offset *recordsv1.CommittedOffset) bool {
	t, err := l.catalog.Reload(ctx, offset.Topic)
	return errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && string(t.Id) != string(offset.TopicId)
}

// reconcile ends the terms that are out of date, and begins a term for every partition that this broker
// leads. It does not wait for a client to use a partition, because retention runs only during a term.
func (l *leaders) reconcile() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for p := range l.terms {
		l.updateTerm(p)
	}
	for _, t := range l.catalog.All() {
		for number := range t.Partitions {
			l.updateTerm(partitionKey{t.Name, string(t.Id), number})
		}
	}
}

// find returns the current term of p, which it begins if need be, or nil if this broker does not lead p.
func (l *leaders) find(p partitionKey) *term {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.updateTerm(p)
}

// coordinator returns the term of a group journal, or nil if another broker coordinates that journal's groups.
func (l *leaders) coordinator(journal int32) *term {
	return l.find(partitionKey{topic: groupJournalPrefix, number: journal})
}

// partition returns a partition that this broker leads, and its leader epoch. It waits for the first attempt
// to open the partition. clientEpoch is the leader epoch that the client knows, which must match unless it is
// negative.
func (l *leaders) partition(ctx context.Context, of *topic.Topic, number, clientEpoch int32) (*partition.Partition, int32, error) {
	t := l.find(partitionKey{of.Name, string(of.Id), number})
	if t == nil {
		return nil, -1, kerr.NotLeaderForPartition
	}

	epoch := partition.LeaderEpoch(t.epoch)
	bothKnown := clientEpoch >= 0 && epoch >= 0
	switch {
	case bothKnown && clientEpoch < epoch:
		return nil, epoch, kerr.FencedLeaderEpoch
	case bothKnown && clientEpoch > epoch:
		return nil, epoch, kerr.UnknownLeaderEpoch
	}

	if t.partition.Load() == nil {
		select {
		case <-t.tried:
		case <-t.life.Done():
		case <-ctx.Done():
		}
	}
	p := t.partition.Load()
	if p == nil || p.Err() != nil {
		return nil, -1, kerr.NotLeaderForPartition
	}
	return p, epoch, nil
}

// lead opens a term's partition and maintains it until the term ends. It opens the partition again after each
// failure.
func (l *leaders) lead(t *term) {
	signalTried := sync.OnceFunc(func() { close(t.tried) })
	for t.life.Err() == nil {
		var p *partition.Partition
		err := withSlot(t.life, l.openSlots, storageTimeout, func(ctx context.Context) (err error) {
			p, err = l.open(ctx, t)
			return err
		})
		t.partition.Store(p)
		signalTried()

		if err == nil {
			err = l.maintain(t, p)
		}
		if t.life.Err() == nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			l.warn("a partition is unavailable", err, "topic", t.topic, "partition", t.number)
		}
		_ = background.Pause(t.life, segment.RetryPause)
	}
}

// withSlot runs work while it holds one of slots. The timeout starts once it has the slot.
func withSlot(ctx context.Context, slots *semaphore.Weighted, timeout time.Duration, work func(context.Context) error) error {
	if err := slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer slots.Release(1)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return work(ctx)
}

func (l *leaders) open(ctx context.Context, t *term) (*partition.Partition, error) {
	of := l.catalog.Cached(t.topic)
	if of == nil || string(of.Id) != t.topicID {
		return nil, kerr.UnknownTopicOrPartition
	}
	p, err := partition.Open(ctx, t.life, partition.Config{
		Store:     l.Segments,
		Name:      of.Segment(t.number),
		Options:   tier2.CreateOptions{Epoch: t.epoch, Quorum: of.Replication()},
		Created:   func(ctx context.Context, s segment.Segment) error { return l.catalog.DiscardIfDeleted(ctx, of, s) },
		Format:    l.Segments.ClusterFormat,
		ReadAhead: l.readAhead,
	})
	return p, l.raiseEpochIfFenced(ctx, t, of.Segment(t.number), err)
}

// raiseEpochIfFenced handles an error from the segment with the given name, or from its index or producers
// segment. If err says that the segment has another owner, it asks the view for a leader epoch above the
// epochs of all three. It returns err, joined with any failure of its own.
func (l *leaders) raiseEpochIfFenced(ctx context.Context, t *term, name string, err error) error {
	if !errors.Is(err, tier2.ErrNotOwner) {
		return err
	}

	info, failure := l.Segments.Info(ctx, name, 0)
	// A partition need not have an index or a producers segment. A missing segment counts as epoch 0.
	index, _ := l.Segments.Info(ctx, name+partition.IndexSuffix, 0)
	producers, _ := l.Segments.Info(ctx, name+partition.ProducersSuffix, 0)
	if failure != nil {
		return errors.Join(err, failure)
	}

	// Deleting a topic takes its segments over too, which is no reason to raise the epochs. The topic's
	// definition says that it is deleted before that happens.
	if t.topicID == "" || !l.isTopicDeleted(ctx, &recordsv1.CommittedOffset{Topic: t.topic, TopicId: []byte(t.topicID)}) {
		highest := max(info.Epoch.Number, index.Epoch.Number, producers.Epoch.Number)
		failure = l.keeper.RaiseEpochs(ctx, t.topic, t.number, t.epoch, highest)
	}
	return errors.Join(err, failure)
}

// maintain stores an open partition's checkpoints and applies its retention until the partition ends, and
// returns the reason for that end.
func (l *leaders) maintain(t *term, p *partition.Partition) error {
	ticks := time.Tick(maintainInterval)
	for {
		select {
		case <-p.Done():
			return p.Err()
		case <-p.CheckpointDue():
		case <-ticks:
		}
		of := l.catalog.Cached(t.topic)
		if of == nil || string(of.Id) != t.topicID {
			continue
		}

		err := withSlot(t.life, l.maintainSlots, storageTimeout, func(ctx context.Context) error {
			err := p.Maintain(ctx, partition.Retention{Ms: of.Get(topic.RetentionMs), Bytes: of.Get(topic.RetentionBytes)})
			// If the data segment was taken over, Confirm ends the partition, and the next open deals with
			// the epoch. If Confirm succeeds, the takeover is not finished, or is of the index or producers segment.
			if err != nil && p.Confirm(ctx) == nil {
				return l.raiseEpochIfFenced(ctx, t, of.Segment(t.number), err)
			}
			return err
		})
		if err != nil && p.Err() == nil {
			l.warn("a partition's checkpoint or retention has failed", err, "topic", t.topic, "partition", t.number)
		}
	}
}
