package ledger

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/daybook-storage/daybook/internal/background"
)

// While appends wait, the budget is sampled at each lagInterval, and the last lagSamples decide. A healthy bookie thus
// gets over one slow sync without losing its copies.
const (
	lagInterval = 25 * time.Millisecond
	lagSamples  = 10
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
// costs a repair. So one is skipped only if appends wait while, on average, three quarters of what they wait for is
// confirmed. The ack quorum then keeps up with that bookie on a quarter of the budget, and so is much faster.
func (c *Client) skipLaggards() {
	for {
		select {
		case <-c.starving:
		case <-c.ctx.Done():
			return
		}
		window := make([]lagSample, lagSamples)
		for background.Pause(c.ctx, lagInterval) == nil {
			window = append(window[1:], c.sampleLag())
			if id := laggardOf(window); id != "" {
				c.skip(c.peer(id))
				clear(window)
			}
			if !slices.ContainsFunc(window, func(s lagSample) bool { return s.starved }) {
				break
			}
		}
	}
}

// lagSample is the budget at one moment. It is zero unless appends wait.
type lagSample struct {
	starved bool
	// confirmed is the share of the bytes held that are confirmed, and heldFor has those bytes by the bookie that they wait for.
	confirmed float64
	heldFor   map[string]int64
}

func (c *Client) sampleLag() lagSample {
	if c.starved.Load() == 0 {
		return lagSample{}
	}
	var confirmed, all int64
	heldFor := map[string]int64{}
	for _, w := range c.openWriters() {
		w.mu.Lock()
		backlog := w.state.Backlog()
		w.mu.Unlock()
		confirmed += backlog.Confirmed
		all += backlog.Confirmed + backlog.Unconfirmed
		for _, member := range backlog.Laggards {
			heldFor[member.ID] += backlog.Confirmed
		}
	}
	return lagSample{starved: true, confirmed: float64(confirmed) / float64(max(1, all)), heldFor: heldFor}
}

// laggardOf returns the bookie to skip, or "".
func laggardOf(window []lagSample) (id string) {
	var confirmed float64
	heldFor := map[string]int64{}
	for _, sample := range window {
		confirmed += sample.confirmed
		for bookie, bytes := range sample.heldFor {
			heldFor[bookie] += bytes
			if heldFor[bookie] > heldFor[id] {
				id = bookie
			}
		}
	}
	if confirmed < 0.75*float64(len(window)) {
		return ""
	}
	return id
}

// skip has every writer that can do without a bookie go on without it, and keeps it out of their ensembles for
// suspicionTime. It also ends the bookie's add stream, whose backlog would otherwise stay in memory outside the budget.
// A writer that needs the bookie sends its entries again, to it or to a spare.
func (c *Client) skip(p *peer) {
	slog.Warn("skipping a slow bookie for a while; repair will copy what it misses", "bookie", p.id)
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
