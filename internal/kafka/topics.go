package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/kafka/topic"
)

var errAssignment = fmt.Errorf("%w: Daybook places partitions itself; give only their number", kerr.InvalidReplicaAssignment)

func (r *request) createTopics(ctx context.Context, asked *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	response := &kmsg.CreateTopicsResponse{}
	for _, wanted := range asked.Topics {
		result := kmsg.NewCreateTopicsResponseTopic()
		t, err := r.createTopic(ctx, wanted, asked.ValidateOnly)
		result.Topic = wanted.Topic
		result.ErrorCode, result.ErrorMessage = r.codeAndMessage(err, kerr.RequestTimedOut)
		if err == nil {
			copy(result.TopicID[:], t.Id)
			result.NumPartitions = t.Partitions
			result.ReplicationFactor = int16(t.Replication().Write)
			for _, c := range configsOf(t) {
				result.Configs = append(result.Configs,
					kmsg.CreateTopicsResponseTopicConfig{Name: c.Name, Value: c.Value, ReadOnly: c.ReadOnly, Source: int8(c.Source)})
			}
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (r *request) createTopic(ctx context.Context, wanted kmsg.CreateTopicsRequestTopic, validateOnly bool) (*topic.Topic, error) {
	if err := r.checkTopic(wanted.Topic, writing); err != nil {
		return nil, err
	}

	// For the partitions and the replication factor, -1 asks for the default.
	record := &recordsv1.Topic{Partitions: wanted.NumPartitions}
	copies := uint32(wanted.ReplicationFactor)
	if record.Partitions == -1 {
		record.Partitions = max(1, r.AutoCreate)
	}
	switch {
	case len(wanted.ReplicaAssignment) > 0:
		return nil, errAssignment
	case wanted.ReplicationFactor == -1:
		// Create fills in the cluster's quorum.
	case copies < 1 || copies > fencing.MaxEnsemble:
		return nil, fmt.Errorf("%w: give 1 to %d", kerr.InvalidReplicationFactor, fencing.MaxEnsemble)
	default:
		record.Quorum = &recordsv1.Quorum{Ensemble: copies, Write: copies, Ack: copies/2 + 1}
	}

	minAcks := int64(0)
	for _, c := range wanted.Configs {
		var err error
		if c.Name == minInsync {
			minAcks, err = parseSetting(topic.Setting{Name: minInsync, Min: 1, Max: fencing.MaxEnsemble}, c.Value)
		} else {
			err = configure(record, c.Name, c.Value)
		}
		if err != nil {
			return nil, err
		}
	}

	if validateOnly {
		return &topic.Topic{Topic: record}, r.catalog.CheckNew(ctx, wanted.Topic, record.Partitions)
	}
	return r.catalog.Create(ctx, wanted.Topic, record, uint32(minAcks))
}

// topicToChange checks that the caller may write a topic, and returns the topic's latest definition from
// storage.
func (r *request) topicToChange(ctx context.Context, name string) (*topic.Topic, error) {
	if err := r.checkTopic(name, writing); err != nil {
		return nil, err
	}
	return r.catalog.Reload(ctx, name)
}

func (r *request) deleteTopics(ctx context.Context, asked *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	response := &kmsg.DeleteTopicsResponse{}
	for _, name := range asked.TopicNames {
		t, err := r.topicToChange(ctx, name)
		if err == nil {
			err = r.catalog.Delete(ctx, t)
		}
		result := kmsg.DeleteTopicsResponseTopic{Topic: &name}
		result.ErrorCode, result.ErrorMessage = r.codeAndMessage(err, kerr.RequestTimedOut)
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (r *request) createPartitions(ctx context.Context, asked *kmsg.CreatePartitionsRequest) *kmsg.CreatePartitionsResponse {
	response := &kmsg.CreatePartitionsResponse{}
	for _, wanted := range asked.Topics {
		t, err := r.topicToChange(ctx, wanted.Topic)
		switch {
		case err != nil:
		case len(wanted.Assignment) > 0:
			err = errAssignment
		case wanted.Count <= t.Partitions:
			err = fmt.Errorf("%w: topic %s has %d partitions already", kerr.InvalidPartitions, t.Name, t.Partitions)
		default:
			err = r.catalog.CheckRoom(wanted.Count - t.Partitions)
		}
		if err == nil && !asked.ValidateOnly {
			err = r.catalog.Update(ctx, t, func(record *recordsv1.Topic) { record.Partitions = max(record.Partitions, wanted.Count) })
		}
		result := kmsg.CreatePartitionsResponseTopic{Topic: wanted.Topic}
		result.ErrorCode, result.ErrorMessage = r.codeAndMessage(err, kerr.RequestTimedOut)
		response.Topics = append(response.Topics, result)
	}
	return response
}
