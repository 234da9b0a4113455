package tier1

import (
	"bytes"
	"context"
	"sync"
	"time"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

// Each acknowledgement moves Stats.Latency 1/latencyWeight of the way to its own latency.
const latencyWeight = 8

// Log is a log that the caller owns. Addresses ascend in call order, and one
// record's success implies that of all before it. Once a record fails, all later
// ones do, and the owner must open the log again. It is safe for concurrent use.
type Log struct {
	client   *Client
	handle   *logv1.Handle
	pipeline *failover.Pipeline[pendingRecord]
	// stop ends the pipeline's stream.
	stop context.CancelFunc
	// failed is closed once the pipeline has failed, and every callback has been told.
	failed chan struct{}

	// mu is taken before the pipeline's lock.
	mu    sync.Mutex
	stats Stats
	// appended counts the records that the pipeline has taken, and acknowledged those whose callbacks have been told of success.
	appended, acknowledged int64
	// flushes are waiting for records, oldest first.
	flushes []flush
}

// pendingRecord is a record that is not acknowledged yet.
type pendingRecord struct {
	data  []byte
	since time.Time
	done  func(address int64, err error)
}

// cost is what a record counts against the client's budget.
func cost(data []byte) int64 { return int64(len(data)) + wire.RecordOverhead }

// flush stands for the calls of Flush that wait for the first count records.
type flush struct {
	count int64
	// done is closed when those records are acknowledged.
	done chan struct{}
}

// Stats describes a Log's queue, for callers that throttle or batch.
type Stats struct {
	// Records and Bytes are appended and not yet acknowledged.
	Records, Bytes int64
	// Latency is a moving average of the latest waits for an acknowledgement.
	Latency time.Duration
}

func newLog(c *Client, handle *logv1.Handle, next int64) *Log {
	ctx, stop := context.WithCancel(context.Background())
	l := &Log{client: c, handle: handle, stop: stop, failed: make(chan struct{})}
	// A new stream costs metadata writes, so an idle one is kept, and an append after a pause is as quick as any.
	// Every 10 idle seconds the pipeline reports progress, so that failover does not take the gateway for hung.
	idleness := failover.Idleness{After: 10 * time.Second, KeepStream: true}
	l.pipeline = failover.NewPipeline(ctx, c.gateways, 0, &appendProtocol{log: l, ctx: ctx, durable: next}, idleness)
	return l
}

// Epoch is positive, above that of every earlier owner, and never changes.
func (l *Log) Epoch() int64 { return l.handle.GetEpoch() }

// Stats describes the records that are waiting. It is safe to call from a callback.
func (l *Log) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stats
}

// Append returns a record's address once it is durable. If ctx ends first, the
// record may still be stored.
func (l *Log) Append(ctx context.Context, data []byte) (int64, error) {
	type outcome struct {
		address int64
		err     error
	}
	answer := make(chan outcome, 1)
	if err := l.AppendAsync(ctx, data, func(address int64, err error) { answer <- outcome{address, err} }); err != nil {
		return 0, err
	}
	select {
	case o := <-answer:
		return o.address, o.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// AppendAsync copies a record and returns without waiting for it. It blocks only
// while the client has 32 MiB unanswered, and ctx bounds only that wait. A record
// that is too large is refused, and leaves the Log usable.
//
// Unless AppendAsync returns an error, done is called once, in order. It may be nil. Later acknowledgements
// wait for done to return, so it must not call Append, Flush or Close. If it calls AppendAsync while the 32
// MiB are used up, that may block until its ctx ends.
func (l *Log) AppendAsync(ctx context.Context, data []byte, done func(address int64, err error)) error {
	if err := failure.Log(l.handle.GetName()).ValidateRecord(data); err != nil {
		return err
	}
	if err := l.client.budget.Acquire(ctx, cost(data)); err != nil {
		return err
	}
	record := pendingRecord{data: bytes.Clone(data), since: time.Now(), done: done}

	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.pipeline.Submit(record); err != nil {
		l.client.budget.Release(cost(data))
		return err
	}
	l.appended++
	l.stats.Records++
	l.stats.Bytes += int64(len(data))
	return nil
}

// acknowledge answers records that are durable from the address first on.
func (l *Log) acknowledge(records []pendingRecord, first int64) {
	l.dequeue(records, time.Since(records[0].since))
	for i, record := range records {
		if record.done != nil {
			record.done(first+int64(i), nil)
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.acknowledged += int64(len(records))
	for len(l.flushes) > 0 && l.flushes[0].count <= l.acknowledged {
		close(l.flushes[0].done)
		l.flushes = l.flushes[1:]
	}
}

// fail answers the records that were pending when the pipeline failed.
func (l *Log) fail(records []pendingRecord, err error) {
	l.dequeue(records, 0)
	for _, record := range records {
		if record.done != nil {
			record.done(0, err)
		}
	}
	close(l.failed)
}

// dequeue takes answered records out of the statistics and the client's budget. A latency of 0 is not counted.
func (l *Log) dequeue(records []pendingRecord, latency time.Duration) {
	var size, total int64
	for _, record := range records {
		size += int64(len(record.data))
		total += cost(record.data)
	}
	l.client.budget.Release(total)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.stats.Records -= int64(len(records))
	l.stats.Bytes -= size
	if l.stats.Latency == 0 {
		l.stats.Latency = latency
	} else if latency > 0 {
		l.stats.Latency += (latency - l.stats.Latency) / latencyWeight
	}
}

// Flush waits until every record appended so far is durable.
func (l *Log) Flush(ctx context.Context) error {
	l.mu.Lock()
	if l.stats.Records == 0 {
		l.mu.Unlock()
		return l.pipeline.Err()
	}
	// Calls that wait for the same records share an entry, so there are never more entries than records.
	if last := len(l.flushes) - 1; last < 0 || l.flushes[last].count < l.appended {
		l.flushes = append(l.flushes, flush{count: l.appended, done: make(chan struct{})})
	}
	done := l.flushes[len(l.flushes)-1].done
	l.mu.Unlock()

	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-l.failed:
	}
	// Only later records may have failed.
	select {
	case <-done:
		return nil
	default:
		return l.pipeline.Err()
	}
}

// Failed is closed when appends have failed for good. It lets a caller that is waiting
// for more to append hear of that at once. Flush returns the error.
func (l *Log) Failed() <-chan struct{} { return l.failed }

// Close waits for every record and its callback, until ctx ends, and returns the first failure. It does not
// give up ownership: that lasts until the next Open.
func (l *Log) Close(ctx context.Context) error {
	defer l.stop()
	cancelStop := context.AfterFunc(ctx, l.stop)
	defer cancelStop()
	return l.pipeline.Close()
}

// Truncate drops the records up to and including address. The disk is freed later.
func (l *Log) Truncate(ctx context.Context, address int64) error {
	request := &logv1.TruncateRequest{Handle: l.handle, Address: address}
	_, err := change(ctx, l.client, l.handle.GetName(), logv1.LogServiceClient.Truncate, request)
	if err == nil {
		l.client.starts.Raise(l.handle.GetName(), address+1)
	}
	return err
}

// Disable makes appends, and Open, fail with ErrDisabled until Client.Enable.
func (l *Log) Disable(ctx context.Context) error {
	_, err := change(ctx, l.client, l.handle.GetName(), logv1.LogServiceClient.Disable, &logv1.DisableRequest{Handle: l.handle})
	return err
}
