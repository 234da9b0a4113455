package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/daybook-storage/daybook/internal/kafka/batch"
)

const (
	// maxFetchBytes bounds a response, but for its first batch.
	maxFetchBytes = 8 << 20
	maxFetchWait  = 20 * time.Second
	// smallFetchBytes takes its place while half of the budget waits for slow consumers.
	smallFetchBytes   = 512 << 10
	concurrentFetches = 8
	// readTimeout keeps a partition whose bookies are away from holding the others up for long.
	readTimeout = 8 * time.Second
)

// source is one partition of a fetch.
type source struct {
	led
	offset  int64
	limit   int
	result  *kmsg.FetchResponseTopicPartition
	batches []batch.Batch
	err     error
}

// ready is about how much it would add to the response.
func (s *source) ready() int {
	if s.err != nil {
		return 0
	}
	return int(min(s.Backlog(s.offset), int64(max(1, s.limit))))
}

// fetch keeps no sessions: an id of 0 tells clients to name every partition each time.
func (r *request) fetch(ctx context.Context, asked *kmsg.FetchRequest) *kmsg.FetchResponse {
	response := &kmsg.FetchResponse{Topics: make([]kmsg.FetchResponseTopic, len(asked.Topics))}
	if asked.SessionID != 0 && asked.SessionEpoch > 0 {
		return &kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code}
	}
	opening, cancel := context.WithTimeout(ctx, openingPatience)
	defer cancel()
	var sources []*source
	for i, t := range asked.Topics {
		results, topics := make([]kmsg.FetchResponseTopicPartition, len(t.Partitions)), r.lookUp(opening, t.Topic, reading)
		response.Topics[i].Topic, response.Topics[i].Partitions = t.Topic, results
		for j, wanted := range t.Partitions {
			results[j].Default()
			results[j].Partition, results[j].HighWatermark, results[j].RecordBatches = wanted.Partition, -1, []byte{}
			s := &source{offset: wanted.FetchOffset, limit: int(wanted.PartitionMaxBytes), result: &results[j]}
			s.led, s.err = topics.partition(opening, wanted.Partition, wanted.CurrentLeaderEpoch)
			sources = append(sources, s)
		}
	}
	awaitRecords(ctx, sources, min(int(asked.MinBytes), maxFetchBytes), min(time.Duration(asked.MaxWaitMillis)*time.Millisecond, maxFetchWait))
	failure := r.readRecords(ctx, sources, min(int(asked.MaxBytes), maxFetchBytes))
	for _, s := range sources {
		if s.err == nil {
			s.err = s.Err()
			s.result.LogStartOffset, s.result.HighWatermark = s.Bounds()
			s.result.LastStableOffset = s.result.HighWatermark
		}
		if s.result.ErrorCode = r.code(s.err, kerr.NotLeaderForPartition); s.err != nil || failure != nil {
			s.result.RecordBatches = []byte{}
		}
	}
	if r.Read != nil && failure == nil {
		r.Read(r.responseBytes)
	}
	r.responseBytes += 64 * len(sources)
	return response
}

// awaitRecords returns early once there are enough bytes, or an error to tell.
func awaitRecords(ctx context.Context, sources []*source, enough int, patience time.Duration) {
	changed, over := make(chan struct{}, 1), time.After(patience)
	for _, s := range sources {
		if s.err != nil {
			return
		}
		defer s.Watch(changed)()
	}
	for {
		bytes := 0
		for _, s := range sources {
			start, end := s.Bounds()
			if bytes += s.ready(); bytes >= enough || s.Err() != nil || s.offset < start || s.offset > end {
				return
			}
		}
		select {
		case <-changed:
		case <-over:
			return
		case <-ctx.Done():
			return
		}
	}
}

// readRecords serves sources in the order asked, as many at a time as seem to fit in room.
func (r *request) readRecords(ctx context.Context, sources []*source, room int) error {
	var waiting []*source
	for _, s := range sources {
		if s.ready() > 0 {
			waiting = append(waiting, s)
		}
	}
	if len(waiting) == 0 {
		return nil
	}
	if err := r.reading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.reading.Release(1)
	if r.sending.TryAcquire(sendingBudget / 2) {
		r.sending.Release(sendingBudget / 2)
	} else {
		room = min(room, smallFetchBytes)
	}
	brief, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	for len(waiting) > 0 && brief.Err() == nil && (room >= batch.HeaderBytes || r.responseBytes == 0) {
		reads, count, left, before := newCalls(), 0, room, r.responseBytes
		for ; count < min(len(waiting), parallelCalls) && (count == 0 || waiting[count].ready() <= left); count++ {
			s, limit := waiting[count], min(waiting[count].limit, left)
			left -= s.ready()
			reads.start(func() { s.batches, s.err = s.Read(brief, s.offset, limit) })
		}
		reads.wait()
		refused := false
		for _, s := range waiting[:count] {
			taken := s.take(min(s.limit, room), r.responseBytes == 0)
			room, r.responseBytes, refused = room-taken, r.responseBytes+taken, refused || taken == 0 && s.err == nil
		}
		// Once whole batches no longer fit, the rest would mostly be read in vain.
		if waiting = waiting[count:]; refused && r.responseBytes == before {
			break
		}
	}
	return r.hold(ctx, r.sending, r.responseBytes)
}

// take puts the batches that fit into the result. The first of a response goes whatever its size, so that no consumer is stuck.
func (s *source) take(limit int, first bool) (bytes int) {
	count := 0
	for ; count < len(s.batches) && (bytes+len(s.batches[count]) <= limit || first && count == 0); count++ {
		bytes += len(s.batches[count])
	}
	// A large batch is not worth copying, and a small one must not keep all that was read with it.
	if count == 1 && bytes >= smallFetchBytes {
		s.result.RecordBatches = s.batches[0]
	} else if count > 0 {
		s.result.RecordBatches = slices.Concat(s.batches[:count]...)
	}
	s.batches = nil
	return bytes
}
