package partition

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
)

// readAheadTime is how long a read ahead waits for the fetch that wants it.
const readAheadTime = 2 * time.Second

// readAhead is the read that a consumer which is catching up will probably ask for next. It runs while the consumer
// works on its last fetch, so that the two do not take turns with the disk.
type readAhead struct {
	position int64
	limit    int
	// cancel gives the read ahead up, which expiry does unless a fetch has taken it.
	cancel context.CancelFunc
	expiry *time.Timer
	// result is not buffered, so that the records go either to a fetch or back to the pool. It is closed if they do not
	// go to a fetch.
	result chan Records
}

// NewReadAheadBudget returns what bounds the bytes that all partitions of a broker read ahead.
func NewReadAheadBudget() *semaphore.Weighted { return semaphore.NewWeighted(32 << 20) }

// startReadAhead begins to read the limit bytes that follow last, if there are so many before the position to. A partition
// has one read ahead at a time, for whichever consumer is first.
func (p *Partition) startReadAhead(last Records, to int64, limit int) {
	from := last.end.Position
	ahead, ctx := p.reserveReadAhead(from, to, limit)
	if ahead == nil {
		return
	}
	buffer := newReadBuffer(from, to, limit)
	have := copy(*buffer, last.rest)
	go func() {
		defer p.config.ReadAhead.Release(int64(limit))
		defer close(ahead.result)
		defer ahead.cancel()
		// After a failure, or before a batch that the budget does not cover, the fetch reads for itself.
		if records, err := p.readAt(ctx, buffer, have, from, false); err == nil && len(records.Bytes) > 0 {
			select {
			case ahead.result <- records:
			case <-ctx.Done():
				records.Release()
			}
		}
		p.locked(func() {
			if p.ahead == ahead {
				p.ahead = nil
			}
		})
	}()
}

// reserveReadAhead takes the partition's turn and the budget for a read ahead, and returns it with its context. It
// returns nil if there is to be none.
func (p *Partition) reserveReadAhead(from, to int64, limit int) (*readAhead, context.Context) {
	budget, cost := p.config.ReadAhead, int64(limit)
	p.mu.Lock()
	defer p.mu.Unlock()
	if budget == nil || cost < indexInterval || to-from < cost || p.ahead != nil || !budget.TryAcquire(cost) {
		return nil, nil
	}
	ctx, cancel := context.WithCancel(p.life)
	p.ahead = &readAhead{position: from, limit: limit, cancel: cancel, expiry: time.AfterFunc(readAheadTime, cancel), result: make(chan Records)}
	return p.ahead, ctx
}

// takeReadAhead returns the records of a read ahead, if there is one for this position and limit and it succeeds.
func (p *Partition) takeReadAhead(ctx context.Context, position int64, limit int) (records Records, found bool) {
	p.mu.Lock()
	ahead := p.ahead
	if ahead == nil || ahead.position != position {
		p.mu.Unlock()
		return Records{}, false
	}
	p.ahead = nil
	p.mu.Unlock()

	ahead.expiry.Stop()
	defer ahead.cancel()
	if ahead.limit == limit {
		select {
		case records, found = <-ahead.result:
		case <-ctx.Done():
		}
	}
	return records, found
}
