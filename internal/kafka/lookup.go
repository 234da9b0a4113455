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

// openingPatience is how long a request waits for partitions that are being opened, before it has the client ask again.
const openingPatience = 2 * time.Second

// lookup finds the partitions that a request names under one topic. It reads storage once at most, and is safe for concurrent use.
type lookup struct {
	*request
	name     string
	refusal  error
	reloaded func() (*topic.Topic, error)
}

func (r *request) lookUp(ctx context.Context, name string, write bool) *lookup {
	return &lookup{r, name, r.checkTopic(name, write), sync.OnceValues(func() (*topic.Topic, error) { return r.catalog.Reload(ctx, name) })}
}

// topic never refuses from memory, which may lag behind other brokers.
func (l *lookup) topic(number int32) (t *topic.Topic, err error) {
	if l.refusal != nil {
		return nil, l.refusal
	}
	if t = l.catalog.Known(l.name); t == nil || number >= t.Partitions {
		if t, err = l.reloaded(); err != nil {
			return nil, err
		}
	}
	if number < 0 || number >= t.Partitions {
		return nil, fmt.Errorf("%w: topic %s has %d partitions", kerr.UnknownTopicOrPartition, l.name, t.Partitions)
	}
	return t, nil
}

// latest is topic for what is stored with a topic's id, and would be lost with that of a deleted one.
func (l *lookup) latest(number int32) (*topic.Topic, error) {
	if l.refusal == nil {
		if _, err := l.reloaded(); err != nil {
			return nil, err
		}
	}
	return l.topic(number)
}

// led is a partition that this broker leads.
type led struct {
	*partition.Partition
	topic *topic.Topic
	epoch int32
}

func (l *lookup) partition(ctx context.Context, number, epoch int32) (p led, err error) {
	if p.topic, err = l.topic(number); err == nil {
		p.Partition, p.epoch, err = l.leaders.partition(ctx, p.topic, number, epoch)
	}
	return p, err
}
