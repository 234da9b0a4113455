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

// maxCommitMetadata bounds the bytes of metadata that a client may store with a committed offset.
const maxCommitMetadata = 4096

// committed returns a copy of a group's committed offsets. t is the term of the group's journal.
func (t *term) committed(ctx context.Context, name string) (committed group.Committed, err error) {
	err = t.offsets.View(ctx, func(groups map[string]group.Committed) { committed = maps.Clone(groups[name]) })
	return committed, err
}

// changeGroup stores a change to a group's offsets, unless allow refuses it, and returns the Kafka error
// code. allow is given the group's current offsets.
func (r *request) changeGroup(ctx context.Context, change *recordsv1.GroupChange, allow func(*term, group.Committed) *kerr.Error) int16 {
	t, refusal := r.coordinator(change.Group, writing)
	if refusal != nil {
		return refusal.Code
	}

	// The end of the term cancels the write, but the end of the connection does not. After a canceled write the
	// coordinator has to read the group journal again, which would delay all of that journal's groups.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storageTimeout)
	defer cancel()
	stop := context.AfterFunc(t.life, cancel)
	defer stop()

	err := t.offsets.Change(ctx, change, func(committed group.Committed) error {
		if refusal := allow(t, committed); refusal != nil {
			return refusal
		}
		return nil
	})
	return r.errorCode(err, kerr.NotCoordinator)
}

func (r *request) offsetCommit(ctx context.Context, asked *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	response := &kmsg.OffsetCommitResponse{}
	change := &recordsv1.GroupChange{Group: asked.Group}
	// The valid offsets are stored in one change. codes points to their error codes, which get its outcome.
	var codes []*int16
	for _, t := range asked.Topics {
		results := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		lookup := r.lookUp(ctx, t.Topic, reading)
		response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, Partitions: results})
		for i, p := range t.Partitions {
			of, err := lookup.latest(p.Partition)
			metadata := *cmp.Or(p.Metadata, new(""))
			if err == nil && len(metadata) > maxCommitMetadata {
				err = kerr.OffsetMetadataTooLarge
			}
			results[i].Partition = p.Partition
			results[i].ErrorCode = r.errorCode(err, kerr.NotCoordinator)
			if err == nil {
				codes = append(codes, &results[i].ErrorCode)
				change.Offsets = append(change.Offsets, &recordsv1.CommittedOffset{
					Topic: of.Name, TopicId: of.Id, Partition: p.Partition, Offset: p.Offset, Metadata: []byte(metadata),
				})
			}
		}
	}

	if len(codes) > 0 {
		code := r.changeGroup(ctx, change, func(t *term, _ group.Committed) *kerr.Error { return t.members.MayCommit(time.Now(), asked) })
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
		response.ErrorCode = r.errorCode(err, kerr.NotCoordinator)
	}

	isDeleted := group.OncePerTopic(ctx, r.leaders.isTopicDeleted)
	maps.DeleteFunc(committed, func(_ group.Key, offset *recordsv1.CommittedOffset) bool { return isDeleted(offset) })
	if asked.Topics == nil {
		asked.Topics = r.topicsIn(committed)
	}

	for _, wanted := range asked.Topics {
		result := kmsg.OffsetFetchResponseTopic{Topic: wanted.Topic}
		topicCode := r.errorCode(r.checkTopic(wanted.Topic, reading), nil)
		// An error of the group is repeated for each partition, because version 1 has no other field for it.
		code := cmp.Or(response.ErrorCode, topicCode)
		for _, number := range wanted.Partitions {
			// A LeaderEpoch of -1 makes consumers skip their check for truncation. No change of leader
			// truncates the log.
			one := kmsg.OffsetFetchResponseTopicPartition{Partition: number, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
			key := group.Key{Topic: wanted.Topic, Partition: number}
			if offset := committed[key]; offset != nil && code == 0 {
				one.Offset = offset.Offset
				one.Metadata = new(string(offset.Metadata))
				// Send the metadata only once. Otherwise a request could name a partition many times to get a
				// huge response.
				committed[key] = &recordsv1.CommittedOffset{Offset: offset.Offset}
			}
			result.Partitions = append(result.Partitions, one)
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

// topicsIn returns, in order, the partitions that have a committed offset and whose topics the caller may read.
func (r *request) topicsIn(committed group.Committed) (topics []kmsg.OffsetFetchRequestTopic) {
	numbers := map[string][]int32{}
	for key := range committed {
		numbers[key.Topic] = append(numbers[key.Topic], key.Partition)
	}
	for _, name := range slices.Sorted(maps.Keys(numbers)) {
		slices.Sort(numbers[name])
		if r.rights.Has(topic.Prefix(name), reading) {
			topics = append(topics, kmsg.OffsetFetchRequestTopic{Topic: name, Partitions: numbers[name]})
		}
	}
	return topics
}

// ifIdle returns a check for changeGroup that allows the change only if the group has offsets and no members.
func ifIdle(name string) func(*term, group.Committed) *kerr.Error {
	return func(t *term, committed group.Committed) *kerr.Error {
		if t.members.Has(name) {
			return kerr.NonEmptyGroup
		}
		if len(committed) == 0 {
			return kerr.GroupIDNotFound
		}
		return nil
	}
}

func (r *request) deleteGroups(ctx context.Context, asked *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	response := &kmsg.DeleteGroupsResponse{}
	for _, name := range asked.Groups {
		code := r.changeGroup(ctx, &recordsv1.GroupChange{Group: name, Deleted: true}, ifIdle(name))
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: code})
	}
	return response
}

func (r *request) offsetDelete(ctx context.Context, asked *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	response := &kmsg.OffsetDeleteResponse{}
	change := &recordsv1.GroupChange{Group: asked.Group}
	for _, t := range asked.Topics {
		result := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		lookup := r.lookUp(ctx, t.Topic, reading)
		for _, p := range t.Partitions {
			_, err := lookup.topic(p.Partition)
			code := r.errorCode(err, kerr.NotCoordinator)
			result.Partitions = append(result.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
			if err == nil {
				// An offset without a topic id removes the committed offset.
				change.Offsets = append(change.Offsets, &recordsv1.CommittedOffset{Topic: t.Topic, Partition: p.Partition})
			}
		}
		response.Topics = append(response.Topics, result)
	}
	response.ErrorCode = r.changeGroup(ctx, change, ifIdle(asked.Group))
	return response
}
