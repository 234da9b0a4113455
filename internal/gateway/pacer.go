package gateway

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/daybook-storage/daybook/internal/background"
)

const (
	// paceWindow is how often the pace is set.
	paceWindow = 250 * time.Millisecond
	// Logs suffer if at least slowAppends of a window's appends are slow, and take over slowShare of all appends' time.
	// A single one may just have started a new ledger.
	slowAppends = 3
	slowShare   = 0.2
	// While logs suffer, bulk work gets leastShare of its own rate. It regains shareStep in each window in which they do not.
	leastShare = 0.55
	shareStep  = 0.02
	// idleTime is how long after the last append pacing ends.
	idleTime = time.Second
	// probeInterval is how often paced work runs freely for a window, to learn what its own rate is now.
	probeInterval = 40 * time.Second
	// Transfers below bulkBytes are never delayed, nor is work whose own rate is below leastBulkRate bytes a second.
	bulkBytes     = 128 << 10
	leastBulkRate = 32 << 20
	// paceBytes is how much may pass at once, and the most that one transfer counts for.
	paceBytes = 1280 << 10
	// longestWait bounds a transfer's wait, however many others are before it.
	longestWait = 500 * time.Millisecond
)

// Pacer slows a gateway's large reads and writes of segments while its logs' appends are slow. A bound on bytes in flight
// cannot do that: bulk work keeps processors and disks busy with any window, and an append then queues at every hop.
// It is safe for concurrent use.
type Pacer struct {
	now func() time.Time

	mu            sync.Mutex
	reads, writes flow
	// share is the part of its own rate that bulk work gets. From 1 on it is not paced.
	share float64
	// isProbing is set during a window in which work is not paced although share is below 1.
	isProbing                          bool
	windowStart, lastProbe, lastAppend time.Time
	// appendTime and slowTime total the latencies of the window's appends, and of its slow ones.
	appendTime, slowTime time.Duration
	slowCount            int
}

// flow is bulk work in one direction.
type flow struct {
	limiter *rate.Limiter
	// bytes counts the window's transfers.
	bytes int64
	// ownRate is the bytes a second that the work has reached lately without pacing.
	ownRate float64
}

// NewPacer returns a Pacer that delays nothing yet.
func NewPacer() *Pacer { return newPacer(time.Now) }

func newPacer(now func() time.Time) *Pacer {
	p := &Pacer{now: now, share: 1, windowStart: now()}
	p.reads.limiter = rate.NewLimiter(rate.Inf, paceBytes)
	p.writes.limiter = rate.NewLimiter(rate.Inf, paceBytes)
	return p
}

// NoteAppend records how long a small append to a log took to become durable, and whether that is slow for that log.
func (p *Pacer) NoteAppend(latency time.Duration, isSlow bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.advance()
	p.lastAppend = p.now()
	p.appendTime += latency
	if isSlow {
		p.slowCount++
		p.slowTime += latency
	}
	// Waiting for the window's end would let hundreds of appends suffer.
	if p.share > leastShare && p.logsSuffer() {
		p.share = leastShare
		p.setLimits()
	}
}

// AwaitRead waits until a read of that many bytes may go on, or ctx ends.
func (p *Pacer) AwaitRead(ctx context.Context, bytes int) { p.await(ctx, &p.reads, bytes) }

// AwaitWrite is like AwaitRead.
func (p *Pacer) AwaitWrite(ctx context.Context, bytes int) { p.await(ctx, &p.writes, bytes) }

func (p *Pacer) await(ctx context.Context, f *flow, bytes int) {
	if bytes < bulkBytes {
		return
	}
	p.count(f, bytes)
	turn := f.limiter.ReserveN(time.Now(), min(bytes, paceBytes))
	wait := turn.Delay()
	if wait > longestWait {
		turn.Cancel()
		wait = longestWait
	}
	if wait > 0 {
		_ = background.Pause(ctx, wait) // the caller's next step notices that ctx has ended
	}
}

func (p *Pacer) count(f *flow, bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.advance()
	f.bytes += int64(bytes)
}

// Share returns the part of its own rate that bulk work may have now, which is 1 while it is not paced.
func (p *Pacer) Share() float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.advance()
	return p.share
}

// advance ends the window if it is over, and sets the pace for the next. The caller holds mu.
func (p *Pacer) advance() {
	now := p.now()
	elapsed := now.Sub(p.windowStart)
	if elapsed < paceWindow {
		return
	}
	for _, f := range []*flow{&p.reads, &p.writes} {
		reached := float64(f.bytes) / elapsed.Seconds()
		if f.limiter.Limit() == rate.Inf && reached >= leastBulkRate {
			f.ownRate = (3*cmp.Or(f.ownRate, reached) + reached) / 4
		}
		// A probe is rare, so one that finds more must count in full.
		if p.isProbing {
			f.ownRate = max(f.ownRate, reached)
		}
		f.bytes = 0
	}

	if p.share == 1 {
		p.lastProbe = now
	}
	switch {
	case now.Sub(p.lastAppend) > idleTime:
		p.share = 1
	case p.logsSuffer():
		p.share = leastShare
	default:
		p.share = min(1, p.share+shareStep)
	}
	if p.isProbing = now.Sub(p.lastProbe) > probeInterval; p.isProbing {
		p.lastProbe = now
	}
	p.setLimits()

	p.windowStart = now
	p.appendTime, p.slowTime, p.slowCount = 0, 0, 0
}

func (p *Pacer) logsSuffer() bool {
	return p.slowCount >= slowAppends && float64(p.slowTime) > slowShare*float64(p.appendTime)
}

// setLimits applies the share. The caller holds mu.
func (p *Pacer) setLimits() {
	for _, f := range []*flow{&p.reads, &p.writes} {
		limit := rate.Limit(p.share * f.ownRate)
		if p.share == 1 || p.isProbing || f.ownRate < leastBulkRate {
			limit = rate.Inf
		}
		f.limiter.SetLimit(limit)
	}
}
