package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// What ListOffsets and DeleteRecords take in place of a time or an offset.
const latest, earliest = -1, -2

func (r *request) listOffsets(ctx context.Context, asked *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	response, parts := &kmsg.ListOffsetsResponse{}, newCalls()
	defer parts.wait()
	for _, t := range asked.Topics {
		results, topics := make([]kmsg.ListOffsetsResponseTopicPartition, len(t.Partitions)), r.lookUp(ctx, t.Topic, reading)
		response.Topics = append(response.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: results})
		for i, wanted := range t.Partitions {
			parts.start(func() {
				// With an epoch, clients would take it for that of the record found, which they do not need to know.
				result := kmsg.ListOffsetsResponseTopicPartition{Partition: wanted.Partition, Offset: -1, Timestamp: -1, LeaderEpoch: -1}
				p, err := topics.confirmed(ctx, wanted.Partition, wanted.CurrentLeaderEpoch)
				switch {
				case err != nil:
				case wanted.Timestamp == earliest:
					result.Offset, _ = p.Bounds()
				case wanted.Timestamp == latest:
					_, result.Offset = p.Bounds()
				case wanted.Timestamp < 0:
					err = kerr.UnsupportedVersion
				default:
					err = bounded(ctx, r.reading, readTimeout, func(ctx context.Context) (err error) {
						result.Offset, result.Timestamp, err = p.FirstSince(ctx, wanted.Timestamp)
						return err
					})
				}
				result.ErrorCode = r.code(err, kerr.NotLeaderForPartition)
				results[i] = result
			})
		}
	}
	return response
}

// confirmed is partition for an answer about its end, which a leader that has been replaced would get wrong.
func (l *lookup) confirmed(ctx context.Context, number, epoch int32) (led, error) {
	p, err := l.partition(ctx, number, epoch)
	if err == nil {
		err = p.Confirm(ctx)
	}
	return p, err
}

// offsetForLeaderEpoch is how a consumer asks whether a new leader has dropped records that it has read.
// Only a salvage does, and the answer does not show that.
func (r *request) offsetForLeaderEpoch(ctx context.Context, asked *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	response, parts := &kmsg.OffsetForLeaderEpochResponse{}, newCalls()
	defer parts.wait()
	for _, t := range asked.Topics {
		results, topics := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(t.Partitions)), r.lookUp(ctx, t.Topic, reading)
		response.Topics = append(response.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: results})
		for i, wanted := range t.Partitions {
			parts.start(func() {
				p, err := topics.confirmed(ctx, wanted.Partition, wanted.CurrentLeaderEpoch)
				results[i].Partition, results[i].ErrorCode = wanted.Partition, r.code(err, kerr.NotLeaderForPartition)
				if results[i].LeaderEpoch, results[i].EndOffset = -1, -1; err == nil {
					results[i].LeaderEpoch = wanted.LeaderEpoch
					_, results[i].EndOffset = p.Bounds()
				}
			})
		}
	}
	return response
}

func (r *request) deleteRecords(ctx context.Context, asked *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	response, parts := &kmsg.DeleteRecordsResponse{}, newCalls()
	defer parts.wait()
	for _, t := range asked.Topics {
		results, topics := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions)), r.lookUp(ctx, t.Topic, writing)
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: results})
		for i, wanted := range t.Partitions {
			parts.start(func() {
				p, err := topics.partition(ctx, wanted.Partition, -1)
				if err == nil {
					err = deleteBefore(ctx, p, wanted.Offset)
				}
				results[i].Partition, results[i].ErrorCode = wanted.Partition, r.code(err, kerr.NotLeaderForPartition)
				if results[i].LowWatermark = -1; err == nil {
					results[i].LowWatermark, _ = p.Bounds()
				}
			})
		}
	}
	return response
}

func deleteBefore(ctx context.Context, p led, offset int64) error {
	if offset == latest {
		_, offset = p.Bounds()
	} else if offset < 0 {
		return fmt.Errorf("%w: %d", kerr.OffsetOutOfRange, offset)
	}
	return p.DeleteBefore(ctx, offset)
}
