package kafka

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/kafka/group"
	"github.com/daybook-storage/daybook/internal/kafka/topic"
)

const maxCommitMetadata = 4096

func (t *term) committed(ctx context.Context, name string) (committed group.Committed, err error) {
	err = t.offsets.View(ctx, func(groups map[string]group.Committed) { committed = maps.Clone(groups[name]) })
	return committed, err
}

// change returns Kafka's code for the outcome.
func (r *request) change(ctx context.Context, change *recordsv1.GroupChange, allow func(*term, group.Committed) *kerr.Error) int16 {
	t, refusal := r.coordinator(change.Group, writing)
	if refusal != nil {
		return refusal.Code
	}
	// A write that is cut short would cost every group of the journal a new reading of it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storageTimeout)
	defer cancel()
	defer context.AfterFunc(t.life, cancel)()
	return r.code(t.offsets.Change(ctx, change, func(committed group.Committed) error {
		if refusal := allow(t, committed); refusal != nil {
			return refusal
		}
		return nil
	}), kerr.NotCoordinator)
}

func (r *request) offsetCommit(ctx context.Context, asked *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	response, change := &kmsg.OffsetCommitResponse{}, &recordsv1.GroupChange{Group: asked.Group}
	var codes []*int16
	for _, t := range asked.Topics {
		results, topics := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions)), r.lookUp(ctx, t.Topic, reading)
		response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, Partitions: results})
		for i, p := range t.Partitions {
			of, err := topics.latest(p.Partition)
			note := *cmp.Or(p.Metadata, new(""))
			if err == nil && len(note) > maxCommitMetadata {
				err = kerr.OffsetMetadataTooLarge
			}
			if results[i].Partition, results[i].ErrorCode = p.Partition, r.code(err, kerr.NotCoordinator); err == nil {
				codes = append(codes, &results[i].ErrorCode)
				change.Offsets = append(change.Offsets, &recordsv1.CommittedOffset{
					Topic: of.Name, TopicId: of.Id, Partition: p.Partition, Offset: p.Offset, Metadata: []byte(note),
				})
			}
		}
	}
	if len(codes) > 0 {
		code := r.change(ctx, change, func(t *term, _ group.Committed) *kerr.Error { return t.members.MayCommit(time.Now(), asked) })
		for _, result := range codes {
			*result = code
		}
	}
	return response
}

func (r *request) offsetFetch(ctx context.Context, asked *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	var committed group.Committed
	t, refusal := r.coordinator(asked.Group, reading)
	response := &kmsg.OffsetFetchResponse{ErrorCode: codeOf(refusal)}
	if refusal == nil {
		var err error
		committed, err = t.committed(ctx, asked.Group)
		response.ErrorCode = r.code(err, kerr.NotCoordinator)
	}
	gone := group.OncePerTopic(ctx, r.leaders.isGone)
	maps.DeleteFunc(committed, func(_ group.Key, offset *recordsv1.CommittedOffset) bool { return gone(offset) })
	if asked.Topics == nil {
		asked.Topics = r.topicsIn(committed)
	}
	// The error is repeated for each partition, where version 1 has it.
	for _, wanted := range asked.Topics {
		result, code := kmsg.OffsetFetchResponseTopic{Topic: wanted.Topic}, cmp.Or(response.ErrorCode, r.code(r.checkTopic(wanted.Topic, reading), nil))
		for _, number := range wanted.Partitions {
			// Without an epoch, consumers do not ask whether the offset has been cut off, which it cannot be.
			one := kmsg.OffsetFetchResponseTopicPartition{Partition: number, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
			if offset := committed[group.Key{Topic: wanted.Topic, Partition: number}]; offset != nil && code == 0 {
				// A note goes out once, however often its partition is named.
				one.Offset, one.Metadata = offset.Offset, new(string(offset.Metadata))
				committed[group.Key{Topic: wanted.Topic, Partition: number}] = &recordsv1.CommittedOffset{Offset: offset.Offset}
			}
			result.Partitions = append(result.Partitions, one)
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (r *request) topicsIn(committed group.Committed) (topics []kmsg.OffsetFetchRequestTopic) {
	numbers := map[string][]int32{}
	for key := range committed {
		numbers[key.Topic] = append(numbers[key.Topic], key.Partition)
	}
	for _, name := range slices.Sorted(maps.Keys(numbers)) {
		if slices.Sort(numbers[name]); r.rights.Has(topic.Prefix(name), reading) {
			topics = append(topics, kmsg.OffsetFetchRequestTopic{Topic: name, Partitions: numbers[name]})
		}
	}
	return topics
}

// ifIdle allows a change to a group that has offsets and no members.
func ifIdle(name string) func(*term, group.Committed) *kerr.Error {
	return func(t *term, committed group.Committed) *kerr.Error {
		if t.members.Has(name) {
			return kerr.NonEmptyGroup
		} else if len(committed) == 0 {
			return kerr.GroupIDNotFound
		}
		return nil
	}
}

func (r *request) deleteGroups(ctx context.Context, asked *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	response := &kmsg.DeleteGroupsResponse{}
	for _, name := range asked.Groups {
		code := r.change(ctx, &recordsv1.GroupChange{Group: name, Deleted: true}, ifIdle(name))
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: code})
	}
	return response
}

func (r *request) offsetDelete(ctx context.Context, asked *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	response, change := &kmsg.OffsetDeleteResponse{}, &recordsv1.GroupChange{Group: asked.Group}
	for _, t := range asked.Topics {
		result, topics := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}, r.lookUp(ctx, t.Topic, reading)
		for _, p := range t.Partitions {
			_, err := topics.topic(p.Partition)
			result.Partitions = append(result.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: r.code(err, kerr.NotCoordinator)})
			if err == nil {
				change.Offsets = append(change.Offsets, &recordsv1.CommittedOffset{Topic: t.Topic, Partition: p.Partition})
			}
		}
		response.Topics = append(response.Topics, result)
	}
	response.ErrorCode = r.change(ctx, change, ifIdle(asked.Group))
	return response
}
