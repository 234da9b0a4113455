package ledger

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/daybook-storage/daybook/internal/background"
)

const (
	// lagTime is how long laggards may hold up appends before one is skipped. It lets a healthy bookie get over a
	// slow sync without losing its copies. The budget is looked at lagChecks times within it.
	lagTime   = 200 * time.Millisecond
	lagChecks = 8
)

var errLagging = errors.New("it is too slow")

// acquire takes cost from the client's budget.
func (c *Client) acquire(ctx context.Context, cost int64) error {
	if ctx.Err() == nil && c.budget.TryAcquire(cost) {
		return nil
	}
	c.starved.Add(1)
	defer c.starved.Add(-1)
	background.Signal(c.starving)
	return c.budget.Acquire(ctx, cost)
}

// skipLaggards keeps a slow or frozen bookie from setting the pace of all writers, until the client is closed.
//
// A confirmed entry stays in the budget until its last replica answers. Some bookie is always last, and skipping it
// costs a repair. So a bookie counts as a laggard only if appends wait while such entries take up three quarters of
// the budget. The ack quorum then keeps up with it on a quarter of the budget, and so is much faster.
func (c *Client) skipLaggards() {
	for {
		select {
		case <-c.starving:
		case <-c.ctx.Done():
			return
		}
		for c.starved.Load() > 0 && c.ctx.Err() == nil {
			if id := c.awaitLaggard(); id != "" {
				c.peer(id).markLagging()
				for _, w := range c.openWriters() {
					w.do(func() { w.state.Skip(id, errLagging) })
				}
			}
		}
	}
}

// awaitLaggard returns a bookie that has been the laggard for all of lagTime, or "" as soon as it is not.
func (c *Client) awaitLaggard() (id string) {
	for range lagChecks {
		if background.Pause(c.ctx, lagTime/lagChecks) != nil {
			return ""
		}
		laggard := c.findLaggard()
		if laggard == "" || id != "" && laggard != id {
			return ""
		}
		id = laggard
	}
	return id
}

// findLaggard returns the bookie for which most confirmed bytes are held, or "" if all such bytes are under three
// quarters of the budget.
func (c *Client) findLaggard() (id string) {
	var total int64
	heldFor := map[string]int64{}
	for _, w := range c.openWriters() {
		w.mu.Lock()
		cost, laggards := w.state.Backlog()
		w.mu.Unlock()
		total += cost
		for _, member := range laggards {
			heldFor[member.ID] += cost
		}
	}
	if total < c.options.MaxBytesInFlight/4*3 || len(heldFor) == 0 {
		return ""
	}
	// The order is fixed, so that one of two equal laggards is found each time.
	return slices.MaxFunc(slices.Sorted(maps.Keys(heldFor)), func(a, b string) int { return cmp.Compare(heldFor[a], heldFor[b]) })
}

// markLagging keeps the bookie out of the ensembles that can do without it. That lasts for suspicionTime, and then
// until it has answered the adds that it owes now: those are outside the budget, and must not pile up.
func (p *peer) markLagging() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.suspectedAt = time.Now()
	p.laggedAt = time.Now()
	p.caughtUp = func() bool { return true }
	if p.stream != nil {
		p.caughtUp = p.stream.hasAnsweredSoFar()
	}
}

func (p *peer) isLagging() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.caughtUp != nil && (time.Since(p.laggedAt) < suspicionTime || !p.caughtUp())
}
