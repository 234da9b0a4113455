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
	// Groups are spread over so many journals, which are led like the partitions of a topic. Both are part of the stored format.
	journals     = 16
	journalNames = "kafka/offsets/"

	tendInterval = 2 * time.Second
	tickInterval = 100 * time.Millisecond
	// rejoinTime is how long a new coordinator waits for the members of the last, who hear of it at their next heartbeat.
	rejoinTime = 4 * time.Second
)

// place is a partition, or with no topic id a journal.
type place struct {
	topic, topicID string
	number         int32
}

// term is this broker's leadership of a place at one epoch.
type term struct {
	place
	epoch int64
	began time.Time
	life  context.Context
	end   context.CancelFunc

	// Of a partition: tried is closed after the first attempt to open it.
	tried     chan struct{}
	partition atomic.Pointer[partition.Partition]

	// Of a journal.
	members *group.Members
	offsets *group.Offsets
}

// leaders keeps a term for each place that the view gives this broker. The view only directs clients: what makes
// a leader safe is that each term fences those of lower epochs.
type leaders struct {
	*server
	life context.Context
	// Each bounds the partitions that are at it together.
	opening, tending *semaphore.Weighted

	mu    sync.Mutex
	terms map[place]*term
}

func newLeaders(life context.Context, s *server) *leaders {
	return &leaders{
		server: s, life: life, terms: map[place]*term{}, opening: semaphore.NewWeighted(parallelCalls), tending: semaphore.NewWeighted(parallelCalls),
	}
}

func journalOf(group string) int32 { return int32(crc32.ChecksumIEEE([]byte(group)) % journals) }

// termOf returns nil unless this broker leads. It needs mu.
func (l *leaders) termOf(p place) *term {
	v, self := l.keeper.Current()
	role, t := v.Role(p.topic, p.number), l.terms[p]
	leads := self != nil && role.Brokers[0].Id == self.Id && l.life.Err() == nil
	if p.topicID != "" {
		known := l.catalog.Known(p.topic)
		leads = leads && known != nil && string(known.Id) == p.topicID
	}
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

func (l *leaders) begin(p place, epoch int64) *term {
	t := &term{place: p, epoch: epoch, began: time.Now(), tried: make(chan struct{})}
	t.life, t.end = context.WithCancel(l.life)
	if l.terms[p] = t; p.topicID != "" {
		l.running.Go(func() { l.lead(t) })
		return t
	}
	t.members = &group.Members{}
	t.offsets = group.NewOffsets(t.members, func(ctx context.Context) (segment.Segment, error) {
		name := fmt.Sprint(journalNames, p.number)
		s, err := segment.Own(ctx, l.Segments, name, tier2.CreateOptions{Epoch: epoch})
		return s, l.outrank(ctx, t, name, err)
	}, l.isKnownGone)
	l.running.Go(func() {
		for ticks := time.Tick(tickInterval); t.life.Err() == nil; {
			t.members.Tick(<-ticks)
		}
	})
	return t
}

// isKnownGone is isGone that may miss a recent deletion, and does no I/O for a topic that is in use.
func (l *leaders) isKnownGone(ctx context.Context, offset *recordsv1.CommittedOffset) bool {
	t := l.catalog.Known(offset.Topic)
	return (t == nil || string(t.Id) != string(offset.TopicId)) && l.isGone(ctx, offset)
}

func (l *leaders) isGone(ctx context.Context, offset *recordsv1.CommittedOffset) bool {
	t, err := l.catalog.Reload(ctx, offset.Topic)
	return errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && string(t.Id) != string(offset.TopicId)
}

// reconcile ends the terms that are over, and begins the others without waiting for a client, since retention needs them.
func (l *leaders) reconcile() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for p := range l.terms {
		l.termOf(p)
	}
	for _, t := range l.catalog.All() {
		for number := range t.Partitions {
			l.termOf(place{t.Name, string(t.Id), number})
		}
	}
}

func (l *leaders) find(p place) *term {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.termOf(p)
}

// coordinator returns nil unless this broker coordinates the journal.
func (l *leaders) coordinator(journal int32) *term {
	return l.find(place{topic: journalNames, number: journal})
}

// partition checks the epoch that a client knows, unless that is negative.
func (l *leaders) partition(ctx context.Context, of *topic.Topic, number, epoch int32) (*partition.Partition, int32, error) {
	t := l.find(place{of.Name, string(of.Id), number})
	if t == nil {
		return nil, -1, kerr.NotLeaderForPartition
	}
	switch own := partition.Epoch(t.epoch); {
	case min(epoch, own) >= 0 && epoch < own:
		return nil, own, kerr.FencedLeaderEpoch
	case min(epoch, own) >= 0 && epoch > own:
		return nil, own, kerr.UnknownLeaderEpoch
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
	return p, partition.Epoch(t.epoch), nil
}

// lead opens the partition, and again after each failure.
func (l *leaders) lead(t *term) {
	tried := sync.OnceFunc(func() { close(t.tried) })
	for ; t.life.Err() == nil; _ = background.Pause(t.life, segment.RetryPause) {
		var p *partition.Partition
		err := bounded(t.life, l.opening, storageTimeout, func(ctx context.Context) (err error) {
			p, err = l.open(ctx, t)
			return err
		})
		t.partition.Store(p)
		if tried(); err == nil {
			err = l.tend(t, p)
		}
		if t.life.Err() == nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			l.warn("a partition is unavailable", err, "topic", t.topic, "partition", t.number)
		}
	}
}

func bounded(ctx context.Context, turns *semaphore.Weighted, timeout time.Duration, work func(context.Context) error) error {
	if err := turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer turns.Release(1)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return work(ctx)
}

func (l *leaders) open(ctx context.Context, t *term) (*partition.Partition, error) {
	of := l.catalog.Known(t.topic)
	if of == nil || string(of.Id) != t.topicID {
		return nil, kerr.UnknownTopicOrPartition
	}
	p, err := partition.Open(ctx, t.life, partition.Config{
		Store: l.Segments, Name: of.Segment(t.number), Options: tier2.CreateOptions{Epoch: t.epoch, Quorum: of.Copies()},
		Created: func(ctx context.Context, s segment.Segment) error { return l.catalog.Discard(ctx, of, s) },
		Format:  l.Segments.ClusterFormat,
	})
	return p, l.outrank(ctx, t, of.Segment(t.number), err)
}

// outrank returns err, and if that is a refusal of the term's epoch by any of its segments, asks for a higher one.
func (l *leaders) outrank(ctx context.Context, t *term, name string, err error) error {
	if !errors.Is(err, tier2.ErrNotOwner) {
		return err
	}
	info, failure := l.Segments.Info(ctx, name, 0)
	// A partition may have neither of these.
	index, _ := l.Segments.Info(ctx, name+partition.IndexSuffix, 0)
	producers, _ := l.Segments.Info(ctx, name+partition.ProducersSuffix, 0)
	// A topic is marked as deleted before its segments are taken over to be deleted.
	if failure == nil && (t.topicID == "" || !l.isGone(ctx, &recordsv1.CommittedOffset{Topic: t.topic, TopicId: []byte(t.topicID)})) {
		failure = l.keeper.Outrank(ctx, t.topic, t.number, t.epoch, max(info.Epoch.Number, index.Epoch.Number, producers.Epoch.Number))
	}
	return errors.Join(err, failure)
}

// tend returns when the partition ends.
func (l *leaders) tend(t *term, p *partition.Partition) error {
	for ticks := time.Tick(tendInterval); ; {
		select {
		case <-p.Done():
			return p.Err()
		case <-p.Due():
		case <-ticks:
		}
		of := l.catalog.Known(t.topic)
		if of == nil || string(of.Id) != t.topicID {
			continue
		}
		err := bounded(t.life, l.tending, storageTimeout, func(ctx context.Context) error {
			err := p.Tend(ctx, partition.Retention{Ms: of.Get(topic.RetentionMs), Bytes: of.Get(topic.RetentionBytes)})
			// Confirm ends a partition that has been taken over. Otherwise only its other segments can have been.
			if err != nil && p.Confirm(ctx) == nil {
				return l.outrank(ctx, t, of.Segment(t.number), err)
			}
			return err
		})
		if err != nil && p.Err() == nil {
			l.warn("a partition's checkpoint or retention has failed", err, "topic", t.topic, "partition", t.number)
		}
	}
}
