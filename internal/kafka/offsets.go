package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Special values that ListOffsets accepts in place of a timestamp. DeleteRecords accepts latest as an offset.
const (
	latest   = -1 // the high watermark
	earliest = -2 // the log start offset
)

func (r *request) listOffsets(ctx context.Context, asked *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	response := &kmsg.ListOffsetsResponse{}
	parts := newParallel()
	defer parts.wait()
	for _, t := range asked.Topics {
		results := make([]kmsg.ListOffsetsResponseTopicPartition, len(t.Partitions))
		lookup := r.lookUp(ctx, t.Topic, reading)
		response.Topics = append(response.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: results})
		for i, wanted := range t.Partitions {
			parts.start(func() {
				// LeaderEpoch stays -1. Clients would take any other value for the epoch of the record that
				// was found, which they do not need.
				result := kmsg.ListOffsetsResponseTopicPartition{Partition: wanted.Partition, Offset: -1, Timestamp: -1, LeaderEpoch: -1}
				p, err := lookup.confirmedPartition(ctx, wanted.Partition, wanted.CurrentLeaderEpoch)
				switch {
				case err != nil:
				case wanted.Timestamp == earliest:
					result.Offset, _ = p.Bounds()
				case wanted.Timestamp == latest:
					_, result.Offset = p.Bounds()
				case wanted.Timestamp < 0:
					err = kerr.UnsupportedVersion
				default:
					err = withSlot(ctx, r.readSlots, readTimeout, func(ctx context.Context) (err error) {
						result.Offset, result.Timestamp, err = p.FirstSince(ctx, wanted.Timestamp)
						return err
					})
				}
				result.ErrorCode = r.errorCode(err, kerr.NotLeaderForPartition)
				results[i] = result
			})
		}
	}
	return response
}

// confirmedPartition is like partition, and also confirms that this broker still owns the partition's segment.
// ListOffsets and OffsetForLeaderEpoch use it, because a replaced leader would answer them with an old high
// watermark. Fetch does without it, and so may report such a value.
func (l *topicLookup) confirmedPartition(ctx context.Context, number, epoch int32) (ledPartition, error) {
	p, err := l.partition(ctx, number, epoch)
	if err == nil {
		err = p.Confirm(ctx)
	}
	return p, err
}

// offsetForLeaderEpoch answers a consumer that asks whether a new leader has truncated records that the
// consumer has read. A change of leader never does, so every epoch is said to end at the high watermark. A
// salvage can drop records, but this response does not reveal that.
func (r *request) offsetForLeaderEpoch(ctx context.Context, asked *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	response := &kmsg.OffsetForLeaderEpochResponse{}
	parts := newParallel()
	defer parts.wait()
	for _, t := range asked.Topics {
		results := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(t.Partitions))
		lookup := r.lookUp(ctx, t.Topic, reading)
		response.Topics = append(response.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: results})
		for i, wanted := range t.Partitions {
			parts.start(func() {
				p, err := lookup.confirmedPartition(ctx, wanted.Partition, wanted.CurrentLeaderEpoch)
				results[i].Partition = wanted.Partition
				results[i].ErrorCode = r.errorCode(err, kerr.NotLeaderForPartition)
				results[i].LeaderEpoch = -1
				results[i].EndOffset = -1
				if err == nil {
					results[i].LeaderEpoch = wanted.LeaderEpoch
					_, results[i].EndOffset = p.Bounds()
				}
			})
		}
	}
	return response
}

func (r *request) deleteRecords(ctx context.Context, asked *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	response := &kmsg.DeleteRecordsResponse{}
	parts := newParallel()
	defer parts.wait()
	for _, t := range asked.Topics {
		results := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		lookup := r.lookUp(ctx, t.Topic, writing)
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: results})
		for i, wanted := range t.Partitions {
			parts.start(func() {
				p, err := lookup.partition(ctx, wanted.Partition, -1)
				if err == nil {
					err = deleteBefore(ctx, p, wanted.Offset)
				}
				results[i].Partition = wanted.Partition
				results[i].ErrorCode = r.errorCode(err, kerr.NotLeaderForPartition)
				results[i].LowWatermark = -1
				if err == nil {
					results[i].LowWatermark, _ = p.Bounds()
				}
			})
		}
	}
	return response
}

func deleteBefore(ctx context.Context, p ledPartition, offset int64) error {
	if offset == latest {
		_, offset = p.Bounds()
	} else if offset < 0 {
		return fmt.Errorf("%w: %d", kerr.OffsetOutOfRange, offset)
	}
	return p.DeleteBefore(ctx, offset)
}
