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
				c.skip(c.peer(id))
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

// skip has every writer that can do without a bookie go on without it, and keeps it out of their ensembles for
// suspicionTime. It also ends the bookie's add stream, whose backlog would otherwise stay in memory outside the budget.
// A writer that needs the bookie sends its entries again, to it or to a spare.
func (c *Client) skip(p *peer) {
	p.mu.Lock()
	p.laggedAt = time.Now()
	stream := p.stream
	p.mu.Unlock()
	for _, w := range c.openWriters() {
		w.do(func() { w.state.Skip(p.id, errLagging) })
	}
	if stream != nil {
		stream.cancel(errLagging)
	}
}

func (p *peer) isLagging() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.laggedAt) < suspicionTime
}
