package tier1

import (
	"bytes"
	"cmp"
	"context"
	"sync"
	"time"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/internal/background"
)

// latencyWeight is the share of one acknowledgement in Stats.Latency.
const latencyWeight = 8

// Log is a log that the caller owns. Addresses ascend in call order, and one
// record's success implies that of all before it. Once a record fails, all later
// ones do, and the owner must open the log again. It is safe for concurrent use.
type Log struct {
	client *Client
	handle Handle
	// ctx ends the stream.
	ctx    context.Context
	stop   context.CancelFunc
	active sync.WaitGroup
	wake   chan struct{}
	// failed is closed once failure is set.
	failed chan struct{}

	mu sync.Mutex
	// pending[0] has the address durable.
	pending []pendingRecord
	durable int64
	// The records below sent are on the current stream, and those below doubtful
	// were on one that ended without a verdict.
	sent, doubtful   int64
	stats            Stats
	running, closing bool
	failure          error
}

type pendingRecord struct {
	data  []byte
	since time.Time
	done  func(address int64, err error)
	// flushed is closed after done, if anyone waits for this record.
	flushed chan struct{}
}

// Stats describes a Log's queue, for callers that throttle or batch.
type Stats struct {
	// Records and Bytes are appended and not yet acknowledged.
	Records, Bytes int64
	// Latency is a moving average of the latest waits for an acknowledgement.
	Latency time.Duration
}

func newLog(c *Client, handle Handle, next int64) *Log {
	l := &Log{client: c, handle: handle, durable: next, wake: make(chan struct{}, 1), failed: make(chan struct{})}
	l.ctx, l.stop = context.WithCancel(context.Background())
	return l
}

// Epoch is positive, above that of every earlier owner, and never changes.
func (l *Log) Epoch() int64 { return l.handle.Epoch }

// Stats is safe to call from a callback.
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
// while the client's budget is spent, and ctx bounds only that wait. A record
// that is too large leaves the Log usable.
//
// Unless AppendAsync returns an error, done is called once, in order. It may be
// nil. The next acknowledgement waits for it, so it must not wait for the Log.
func (l *Log) AppendAsync(ctx context.Context, data []byte, done func(address int64, err error)) error {
	if err := validateRecord(l.handle.Name, data); err != nil {
		return err
	}
	cost := int64(len(data)) + recordCost
	if err := l.client.budget.Acquire(ctx, cost); err != nil {
		return err
	}
	record := pendingRecord{data: bytes.Clone(data), since: time.Now(), done: done}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure != nil || l.closing {
		l.client.budget.Release(cost)
		return cmp.Or(l.failure, ErrClosed)
	}
	l.pending = append(l.pending, record)
	l.stats.Records, l.stats.Bytes = l.stats.Records+1, l.stats.Bytes+int64(len(data))
	if !l.running {
		l.running = true
		l.active.Go(l.run)
	}
	background.Signal(l.wake)
	return nil
}

// Flush waits until every record appended so far is durable.
func (l *Log) Flush(ctx context.Context) error {
	l.mu.Lock()
	if len(l.pending) == 0 {
		defer l.mu.Unlock()
		return l.failure
	}
	last, next := &l.pending[len(l.pending)-1], l.durable+int64(len(l.pending))
	if last.flushed == nil {
		last.flushed = make(chan struct{})
	}
	flushed := last.flushed
	l.mu.Unlock()
	select {
	case <-flushed:
	case <-ctx.Done():
		return ctx.Err()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.durable >= next {
		return nil
	}
	return l.failure
}

// Failed is closed when appends have failed for good, so that a caller who is
// waiting for more to append need not wait to hear of it. Flush tells why.
func (l *Log) Failed() <-chan struct{} { return l.failed }

// Close waits for every record and its callback, until ctx ends, and returns the
// first failure. The caller stays the owner.
func (l *Log) Close(ctx context.Context) error {
	defer l.stop()
	defer context.AfterFunc(ctx, l.stop)()
	l.mu.Lock()
	l.closing = true
	l.mu.Unlock()
	background.Signal(l.wake)
	l.active.Wait()
	return l.Flush(ctx)
}

// Truncate drops the records up to and including address. The disk is freed later.
func (l *Log) Truncate(ctx context.Context, address int64) error {
	_, err := change(ctx, l.client, l.handle.Name, logv1.LogServiceClient.Truncate, &logv1.TruncateRequest{Handle: handleMessage(l.handle), Address: address})
	return err
}

// Disable makes appends, and Open, fail with ErrDisabled until Client.Enable.
func (l *Log) Disable(ctx context.Context) error {
	_, err := change(ctx, l.client, l.handle.Name, logv1.LogServiceClient.Disable, &logv1.DisableRequest{Handle: handleMessage(l.handle)})
	return err
}
