package kafka

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/daybook-storage/daybook/internal/kafka/partition"
	"github.com/daybook-storage/daybook/internal/kafka/topic"
)

// openTimeout is how long a Produce or Fetch request waits for partitions that are still being opened. After
// that, the client gets an error that makes it retry.
const openTimeout = 2 * time.Second

// topicLookup finds the partitions that a request names under one topic. It rereads the topic's definition at
// most once, and is safe for concurrent use.
type topicLookup struct {
	*request
	name string
	// refusal is set if the name is invalid or the caller lacks the right. Every method then returns it.
	refusal error
	// reload reads the definition from storage on its first call, and returns the same result afterwards.
	reload func() (*topic.Topic, error)
}

// lookUp checks the caller's right to read or write a topic, and returns a lookup for the topic's partitions.
func (r *request) lookUp(ctx context.Context, name string, write bool) *topicLookup {
	return &topicLookup{
		request: r,
		name:    name,
		refusal: r.checkTopic(name, write),
		reload:  sync.OnceValues(func() (*topic.Topic, error) { return r.catalog.Reload(ctx, name) }),
	}
}

// topic returns the topic, provided that it has the partition with this number. Before it reports a topic or
// partition as unknown it rereads the definition, because another broker may just have created it.
func (l *topicLookup) topic(number int32) (*topic.Topic, error) {
	if l.refusal != nil {
		return nil, l.refusal
	}
	t := l.catalog.Cached(l.name)
	if t == nil || number >= t.Partitions {
		var err error
		t, err = l.reload()
		if err != nil {
			return nil, err
		}
	}
	if number < 0 || number >= t.Partitions {
		return nil, fmt.Errorf("%w: topic %s has %d partitions", kerr.UnknownTopicOrPartition, l.name, t.Partitions)
	}
	return t, nil
}

// latest is like topic, but always rereads the definition. An offset commit needs that: it is stored with the
// topic's id, and would be lost if the cached id were that of a deleted topic with the same name.
func (l *topicLookup) latest(number int32) (*topic.Topic, error) {
	if l.refusal == nil {
		if _, err := l.reload(); err != nil {
			return nil, err
		}
	}
	return l.topic(number)
}

// ledPartition is an open partition that this broker leads, with its topic and its leader epoch.
type ledPartition struct {
	*partition.Partition
	topic *topic.Topic
	epoch int32
}

// partition returns the partition with this number if this broker leads it. epoch is the leader epoch that
// the client knows, or -1 to skip that check.
func (l *topicLookup) partition(ctx context.Context, number, epoch int32) (p ledPartition, err error) {
	p.topic, err = l.topic(number)
	if err == nil {
		p.Partition, p.epoch, err = l.leaders.partition(ctx, p.topic, number, epoch)
	}
	return p, err
}
