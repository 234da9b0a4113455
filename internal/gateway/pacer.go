package gateway

import (
	"context"
	"sync"
	"time"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/priority"
)

const (
	// paceWindow is how often the pace is set.
	paceWindow = 250 * time.Millisecond
	// Logs suffer if at least slowAppends of a window's appends are slow, and take over slowShare of all appends' time.
	// A single one may just have started a new ledger.
	slowAppends = 3
	slowShare   = 0.05
	// While logs suffer, bulk work gets leastShare of its own rate. It regains shareStep in each window in which they do not.
	leastShare = 0.53
	shareStep  = 0.02
	// idleTime is how long after the last append pacing ends.
	idleTime = time.Second
	// probeInterval is how often paced work runs freely for a window, to learn what its own rate is now.
	probeInterval = 40 * time.Second
	// Work whose own rate is below leastBulkRate bytes a second is never delayed.
	leastBulkRate = 32 << 20
	// ownRateWindows is how many windows a flow's own rate is the mean of. The rate in one window can be half of that in the next.
	ownRateWindows = 20
	// longestLag is how far a flow may fall behind its pace, and still catch up.
	longestLag = 200 * time.Millisecond
	// catchUpFactor bounds how many times as fast as its pace a flow catches up.
	catchUpFactor = 2
	// longestWait bounds a transfer's wait, however many others are before it.
	longestWait = 500 * time.Millisecond
	// A part of a write is large, since each costs a bookie two syncs, for which logs wait. It is small once it must wait for
	// longQueue. Otherwise a few writers would reach longestWait, and so outrun the pace.
	longQueue                 = 50 * time.Millisecond
	smallestPart, largestPart = 1 << 20, 4 << 20
)

// Pacer slows a gateway's large reads and writes of segments while its logs' appends are slow. A bound on bytes in flight
// cannot do that: bulk work keeps processors and disks busy with any window, and an append then queues at every hop.
//
// A transfer is a part of a read or write, of up to 4 MiB. Each paced transfer has a turn, which keeps its flow to a rate.
// That leaves the cores and disks time for the logs, and package priority lets the logs go first.
//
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
	// pace is the bytes a second that the work is kept to, or 0 while it is not paced.
	pace float64
	// nextTurn is when the next transfer is due at that pace.
	nextTurn time.Time
	// earliest is when it may go if the flow has fallen behind.
	earliest time.Time
	// bytes counts the window's transfers.
	bytes int64
	// ownRate is the bytes a second that the work has reached lately without pacing.
	ownRate float64
	// windows counts the windows that ownRate is the mean of, up to ownRateWindows.
	windows int
	// lastTransfer is when the latest transfer came. isNew is set if the work began during this window.
	lastTransfer time.Time
	isNew        bool
}

// NewPacer returns a Pacer that delays nothing yet.
func NewPacer() *Pacer { return newPacer(time.Now) }

func newPacer(now func() time.Time) *Pacer {
	return &Pacer{now: now, share: 1, windowStart: now()}
}

// NoteAppend records how long a small append to a log took to become durable, and whether that is slow for that log.
func (p *Pacer) NoteAppend(latency time.Duration, isSlow bool) {
	priority.NoteAppend()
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
		p.setPaces()
	}
}

// AwaitRead waits until a read of that many bytes may go on, or ctx ends.
func (p *Pacer) AwaitRead(ctx context.Context, bytes int) { p.await(ctx, &p.reads, bytes) }

// AwaitWrite is like AwaitRead for the next part of a write, of which some bytes remain. It returns that part's size.
func (p *Pacer) AwaitWrite(ctx context.Context, remaining int64) int64 {
	p.mu.Lock()
	part := int64(largestPart)
	if p.writes.nextTurn.Sub(p.now()) > longQueue {
		part = smallestPart
	}
	p.mu.Unlock()
	part = min(part, remaining)
	p.await(ctx, &p.writes, int(part))
	return part
}

// MayStopBulkWork reports whether bulk work may be stopped for a late append. That is so while it is paced, and can make up
// for the delay. It is not so while any runs freely, since its own rate would then be learnt too low.
func (p *Pacer) MayStopBulkWork() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	isPaced := false
	for _, f := range []*flow{&p.reads, &p.writes} {
		if p.now().Sub(f.lastTransfer) < paceWindow {
			if f.pace == 0 {
				return false
			}
			isPaced = true
		}
	}
	return isPaced
}

func (p *Pacer) await(ctx context.Context, f *flow, bytes int) {
	if bytes < priority.BulkBytes {
		return
	}
	if wait := p.takeTurn(f, bytes); wait > 0 {
		_ = background.Pause(ctx, wait) // the caller's next step notices if ctx has ended
	}
}

// takeTurn counts a transfer, and returns how long it must wait for its turn.
func (p *Pacer) takeTurn(f *flow, bytes int) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.advance()
	now := p.now()
	// After a long pause this is other work, of whose rate nothing is known.
	if now.Sub(f.lastTransfer) > probeInterval {
		*f = flow{isNew: true}
	}
	f.lastTransfer = now
	f.bytes += int64(bytes)
	if f.pace == 0 {
		f.nextTurn = now
		return 0
	}
	wait := max(f.nextTurn.Sub(now), -longestLag)
	if wait > longestWait {
		return longestWait
	}
	interval := time.Duration(float64(bytes) / f.pace * float64(time.Second))
	f.nextTurn = now.Add(wait + interval)
	wait = min(max(wait, f.earliest.Sub(now), 0), longestWait)
	f.earliest = now.Add(wait + interval/catchUpFactor)
	return wait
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
		if f.pace == 0 && !f.isNew && reached >= leastBulkRate {
			f.windows = min(f.windows+1, ownRateWindows)
			f.ownRate += (reached - f.ownRate) / float64(f.windows)
		}
		// A probe is rare, so one that finds more must count in full.
		if p.isProbing {
			f.ownRate = max(f.ownRate, reached)
		}
		f.bytes, f.isNew = 0, false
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
	p.setPaces()

	p.windowStart = now
	p.appendTime, p.slowTime, p.slowCount = 0, 0, 0
}

func (p *Pacer) logsSuffer() bool {
	return p.slowCount >= slowAppends && float64(p.slowTime) > slowShare*float64(p.appendTime)
}

// setPaces applies the share. The caller holds mu.
func (p *Pacer) setPaces() {
	for _, f := range []*flow{&p.reads, &p.writes} {
		f.pace = p.share * f.ownRate
		if p.share == 1 || p.isProbing || f.ownRate < leastBulkRate {
			f.pace = 0
		}
	}
}
