package tier1

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// idlePulse is how often a stream with nothing to wait for says that this is no stall.
const idlePulse = 10 * time.Second

// run keeps a stream for as long as there is one, so that an append after a pause
// costs no metadata. A stream that ends with nothing pending is not replaced.
func (l *Log) run() {
	for more := true; more; {
		more = l.conclude(l.client.gateways.Do(l.ctx, l.attempt))
	}
}

// conclude takes the outcome of a run of attempts, and reports whether to start another.
func (l *Log) conclude(err error) bool {
	l.mu.Lock()
	if err == nil || len(l.pending) == 0 {
		defer l.mu.Unlock()
		l.running = len(l.pending) > 0
		return l.running
	}
	log := failure.Log(l.handle.Name)
	if l.failure = failover.Failure(log, err); l.ctx.Err() != nil {
		l.failure = log.Errorf(ErrUnavailable, "it was closed before its records were acknowledged")
	}
	if verdict, ok := errors.AsType[*Error](l.failure); ok {
		verdict.MaybeApplied = l.doubtful > l.durable
	}
	failed, cause := l.pending, l.failure
	l.pending, l.stats.Records, l.stats.Bytes = nil, 0, 0
	l.mu.Unlock()
	l.settle(failed, 0, cause)
	close(l.failed)
	return false
}

// settle answers records from the address first on, or with err.
func (l *Log) settle(records []pendingRecord, first int64, err error) {
	var cost int64
	for _, record := range records {
		cost += int64(len(record.data)) + recordCost
	}
	l.client.budget.Release(cost)
	for _, record := range records {
		if record.done != nil {
			record.done(first, err)
		}
		if record.flushed != nil {
			close(record.flushed)
		}
		if err == nil {
			first++
		}
	}
	clear(records)
}

// attempt learns from the stream's first answer which records are stored, and
// sends the others. No earlier stream can add any after that answer.
func (l *Log) attempt(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := logv1.NewLogServiceClient(conn).Append(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(&logv1.AppendRequest{Handle: handleMessage(l.handle)}) // Recv has the status
	response, err := stream.Recv()
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.sent = max(l.durable, l.doubtful)
	l.mu.Unlock()
	if err := l.acknowledge(response.NextAddress, progress); err != nil {
		return err
	}
	l.mu.Lock()
	l.sent, l.doubtful = l.durable, 0
	l.mu.Unlock()

	var sender sync.WaitGroup
	sender.Go(func() { l.send(ctx, stream, progress) })
	for err == nil {
		if response, err = stream.Recv(); err == nil {
			err = l.acknowledge(response.NextAddress, progress)
		}
	}
	cancel()
	sender.Wait()

	l.mu.Lock()
	defer l.mu.Unlock()
	if verdict, ok := failure.FromStatus(err); !ok || verdict.MaybeApplied {
		l.doubtful = l.sent
	}
	if len(l.pending) == 0 || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (l *Log) acknowledge(next int64, progress func()) error {
	l.mu.Lock()
	first, sent := l.durable, l.sent
	if next < first || next > sent {
		l.mu.Unlock()
		return failure.Log(l.handle.Name).Errorf(ErrCorrupt, "it ends before address %d, and this owner's records before one from %d to %d", next, first, sent)
	}
	answered := slices.Clone(l.pending[:next-first])
	clear(l.pending[:next-first])
	l.pending, l.durable = l.pending[next-first:], next
	for _, record := range answered {
		l.stats.Records, l.stats.Bytes = l.stats.Records-1, l.stats.Bytes-int64(len(record.data))
	}
	if len(answered) > 0 {
		if latency := time.Since(answered[0].since); l.stats.Latency == 0 {
			l.stats.Latency = latency
		} else {
			l.stats.Latency += (latency - l.stats.Latency) / latencyWeight
		}
		progress()
	}
	l.mu.Unlock()
	l.settle(answered, first, nil)
	return nil
}

// send leaves errors to the receiver, which gets the stream's status.
func (l *Log) send(ctx context.Context, stream logv1.LogService_AppendClient, progress func()) {
	pulse := time.NewTicker(idlePulse)
	defer pulse.Stop()
	for {
		request, closing := l.takeUnsent()
		if len(request.Records) > 0 {
			if stream.Send(request) != nil {
				return
			}
			continue
		} else if closing {
			_ = stream.CloseSend() // never fails
			return
		}
		select {
		case <-l.wake:
		case <-pulse.C:
			if l.Stats().Records == 0 {
				progress()
			}
		case <-ctx.Done():
			return
		}
	}
}

func (l *Log) takeUnsent() (_ *logv1.AppendRequest, closing bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	request, size := &logv1.AppendRequest{FirstAddress: l.sent}, 0
	for _, record := range l.pending[l.sent-l.durable:] {
		if size >= batchBytes || len(request.Records) == batchRecords {
			break
		}
		request.Records, size = append(request.Records, record.data), size+len(record.data)
	}
	l.sent += int64(len(request.Records))
	return request, l.closing
}
