package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/daybook-storage/daybook/internal/kafka/batch"
	"github.com/daybook-storage/daybook/internal/kafka/partition"
)

const (
	// maxFetchBytes bounds the records in a response. Only a response's first batch may exceed the bound.
	maxFetchBytes = 8 << 20
	maxFetchWait  = 20 * time.Second
	// smallFetchBytes replaces maxFetchBytes while responses that consumers have not yet read hold over half of
	// the sending budget, so that slow consumers do not quickly use up the rest.
	smallFetchBytes = 512 << 10
	// concurrentFetches bounds the fetches and searches by time that read storage at once, and so the memory that
	// they take. A fetch that only waits for new records does not count.
	concurrentFetches = 8
	// readTimeout bounds the reads of one fetch, so that a partition whose bookies are down does not delay the
	// other partitions for long. It also bounds a search by timestamp.
	readTimeout = 8 * time.Second
)

// fetchPartition is the state of one partition in a fetch.
type fetchPartition struct {
	ledPartition
	// offset is the fetch offset, and limit the most bytes that the client wants from this partition.
	offset int64
	limit  int
	result *kmsg.FetchResponseTopicPartition
	// records have been read, and are not in result yet.
	records partition.Records
	err     error
}

// readyBytes estimates, without I/O, how many bytes the partition would add to the response.
func (s *fetchPartition) readyBytes() int {
	if s.err != nil {
		return 0
	}
	return int(min(s.Backlog(s.offset), int64(max(1, s.limit))))
}

// fetch waits until enough records are ready, and reads them. The broker keeps no fetch sessions: the
// response's session id is 0, which tells the client to name every partition in each request.
func (r *request) fetch(ctx context.Context, asked *kmsg.FetchRequest) *kmsg.FetchResponse {
	response := &kmsg.FetchResponse{Topics: make([]kmsg.FetchResponseTopic, len(asked.Topics))}
	if asked.SessionID != 0 && asked.SessionEpoch > 0 {
		return &kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code}
	}

	opening, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	var sources []*fetchPartition
	for i, t := range asked.Topics {
		results := make([]kmsg.FetchResponseTopicPartition, len(t.Partitions))
		lookup := r.lookUp(opening, t.Topic, reading)
		response.Topics[i].Topic = t.Topic
		response.Topics[i].Partitions = results
		for j, wanted := range t.Partitions {
			result := &results[j]
			result.Default()
			result.Partition = wanted.Partition
			result.HighWatermark = -1
			result.RecordBatches = []byte{}
			s := &fetchPartition{offset: wanted.FetchOffset, limit: int(wanted.PartitionMaxBytes), result: result}
			s.ledPartition, s.err = lookup.partition(opening, wanted.Partition, wanted.CurrentLeaderEpoch)
			sources = append(sources, s)
		}
	}

	maxWait := min(time.Duration(asked.MaxWaitMillis)*time.Millisecond, maxFetchWait)
	awaitRecords(ctx, sources, min(int(asked.MinBytes), maxFetchBytes), maxWait)
	failure := r.readRecords(ctx, sources, min(int(asked.MaxBytes), maxFetchBytes))

	for _, s := range sources {
		if s.err == nil {
			s.err = s.Err()
			s.result.LogStartOffset, s.result.HighWatermark = s.Bounds()
			s.result.LastStableOffset = s.result.HighWatermark
		}
		s.result.ErrorCode = r.errorCode(s.err, kerr.NotLeaderForPartition)
		if s.err != nil || failure != nil {
			s.result.RecordBatches = []byte{}
		}
	}
	if r.Read != nil && failure == nil {
		r.Read(r.responseBytes)
	}
	return response
}

// awaitRecords waits, for at most maxWait, until the partitions together have minBytes ready. It returns at
// once if any partition has an error to report, such as an offset that is out of range.
func awaitRecords(ctx context.Context, sources []*fetchPartition, minBytes int, maxWait time.Duration) {
	changed := make(chan struct{}, 1)
	timeout := time.After(maxWait)
	for _, s := range sources {
		if s.err != nil {
			return
		}
		stop := s.Watch(changed)
		defer stop()
	}

	for {
		bytes := 0
		for _, s := range sources {
			start, end := s.Bounds()
			bytes += s.readyBytes()
			if bytes >= minBytes || s.Err() != nil || s.offset < start || s.offset > end {
				return
			}
		}
		select {
		case <-changed:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}

// readRecords fills the partitions' results with up to room bytes of records, in the order of the request,
// and reserves that memory for sending. It works in rounds: each round reads, in parallel, as many partitions
// as seem to fit in the room that is left.
func (r *request) readRecords(ctx context.Context, sources []*fetchPartition, room int) error {
	var waiting []*fetchPartition
	for _, s := range sources {
		if s.readyBytes() > 0 {
			waiting = append(waiting, s)
		}
	}
	if len(waiting) == 0 {
		return nil
	}

	if err := r.readSlots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.readSlots.Release(1)
	// This only tests whether half of the budget is free.
	if r.sending.TryAcquire(sendingBudget / 2) {
		r.sending.Release(sendingBudget / 2)
	} else {
		room = min(room, smallFetchBytes)
	}

	readCtx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	for len(waiting) > 0 && readCtx.Err() == nil && (room >= batch.HeaderBytes || r.responseBytes == 0) {
		count := readRound(readCtx, waiting, room)
		before := r.responseBytes
		tooLarge := false
		for _, s := range waiting[:count] {
			taken := r.take(s, min(s.limit, room))
			room -= taken
			r.responseBytes += taken
			if taken == 0 && s.err == nil {
				tooLarge = true
			}
		}
		waiting = waiting[count:]
		// If a round added nothing because its batches did not fit, further rounds would mostly read in vain.
		if tooLarge && r.responseBytes == before {
			break
		}
	}
	return r.reserve(ctx, r.sending, r.responseBytes)
}

// readRound reads, in parallel, the first of the waiting partitions and as many of the following ones as seem
// to fit in room, up to parallelCalls in all. It returns how many partitions it has read.
func readRound(ctx context.Context, waiting []*fetchPartition, room int) (count int) {
	reads := newParallel()
	for _, s := range waiting[:min(len(waiting), parallelCalls)] {
		if count > 0 && s.readyBytes() > room {
			break
		}
		limit := min(s.limit, room)
		room -= s.readyBytes()
		reads.start(func() { s.records, s.err = s.Read(ctx, s.offset, limit) })
		count++
	}
	reads.wait()
	return count
}

// take moves the batches that fit in limit into a partition's result, and returns their size. While the response is
// empty, one batch is taken whatever its size, so that a large batch cannot block a consumer.
func (r *request) take(s *fetchPartition, limit int) int {
	records := s.records
	taken := records.Bytes[:records.Prefix(limit, r.responseBytes == 0)]
	// Only the batches count against the budget, so a buffer that they fill less than half of is not kept.
	if 2*len(taken) < cap(taken) || len(taken) == 0 {
		taken = append([]byte{}, taken...)
		records.Release()
	} else {
		r.releases = append(r.releases, records.Release)
	}
	s.result.RecordBatches = taken
	return len(taken)
}
