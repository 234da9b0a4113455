package journal

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/daybook-storage/daybook/metadata"
)

// combinedBytes bounds a combined transaction, whose marker repeats its paths and data.
const combinedBytes = metadata.MaxCommitBytes / 8

// combiner is group commit for the metadata store. A few transactions are committed side by side, each by its own
// caller. Those that arrive meanwhile wait, and are then committed as one, with one marker and one sync on the
// bookies. A takeover of thousands of segments would otherwise be bound by the cost of each transaction.
//
// Each caller gets an outcome that it could have got alone. If the whole succeeds, so has each part, in order. If it is
// refused, nothing was applied, and the part that caused that is committed alone to learn its own outcome. Any other
// failure is true of every part.
type combiner struct {
	// life is the context of combined transactions, which no one caller may cut short.
	life   context.Context
	commit func(context.Context, []metadata.Op) ([]metadata.Result, error)

	mu sync.Mutex
	// free is how many more commits may run.
	free    int
	waiting []*part
}

// part is a transaction that waits to be combined.
type part struct {
	ops []metadata.Op
	// most is the most parts, itself included, that it may be committed with.
	most int
	// done is closed once the fields below are set.
	done    chan struct{}
	results []metadata.Result
	err     error
}

func (c *combiner) do(ctx context.Context, ops []metadata.Op) ([]metadata.Result, error) {
	p := c.enqueue(ops)
	if p == nil {
		defer c.release()
		return c.commit(ctx, ops)
	}
	select {
	case <-p.done:
		return p.results, p.err
	case <-ctx.Done():
		if c.withdraw(p) {
			return nil, fmt.Errorf("%w: %w", metadata.ErrUnavailable, ctx.Err())
		}
		return nil, fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, ctx.Err())
	}
}

// enqueue returns nil if the caller may commit at once. It must then call release.
func (c *combiner) enqueue(ops []metadata.Op) *part {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.free > 0 {
		c.free--
		return nil
	}
	p := &part{ops: ops, most: math.MaxInt, done: make(chan struct{})}
	// An expired session fails a transaction without naming the operation, so an ephemeral node goes alone.
	if slices.ContainsFunc(ops, func(op metadata.Op) bool { return op.Owner != 0 }) {
		p.most = 1
	}
	c.waiting = append(c.waiting, p)
	return p
}

// withdraw reports whether p was still waiting, and so will never be committed.
func (c *combiner) withdraw(p *part) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.Index(c.waiting, p)
	if i >= 0 {
		c.waiting = slices.Delete(c.waiting, i, i+1)
	}
	return i >= 0
}

// release hands the place of a commit that has ended to those that wait.
func (c *combiner) release() {
	if parts := c.take(); parts != nil {
		go func() {
			defer c.release()
			c.commitTogether(parts)
		}()
	}
}

// take removes the oldest parts that can be combined from the queue. If none waits, it frees the caller's place.
func (c *combiner) take() (parts []*part) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.waiting) == 0 {
		c.free++
		return nil
	}
	// A part joins only if it touches no path that another changes, since a marker has one image for each path.
	changed := map[string]bool{}
	size, most := 0, math.MaxInt
	for _, p := range c.waiting {
		conflicts := false
		for _, op := range p.ops {
			size += len(op.Path) + len(op.Data) + opOverhead
			conflicts = conflicts || changed[op.Path]
		}
		most = min(most, p.most)
		if len(parts) > 0 && (conflicts || size > combinedBytes || len(parts) >= most) {
			break
		}
		for _, op := range p.ops {
			changed[op.Path] = changed[op.Path] || op.Kind != metadata.OpCheck
		}
		parts = append(parts, p)
	}
	c.waiting = slices.Delete(c.waiting, 0, len(parts))
	return parts
}

// opOverhead is about what an operation takes on the wire beside its path and data.
const opOverhead = 128

func (c *combiner) commitTogether(parts []*part) {
	var ops []metadata.Op
	// owners has the part of each operation.
	var owners []*part
	for _, p := range parts {
		ops = append(ops, p.ops...)
		owners = append(owners, slices.Repeat([]*part{p}, len(p.ops))...)
	}
	results, err := c.commit(c.life, ops)

	if refused, ok := errors.AsType[*metadata.OpError](err); ok && len(parts) > 1 && !errors.Is(err, metadata.ErrOutcomeUnknown) {
		culprit := owners[min(refused.Index, len(owners)-1)]
		// The others try again in ever smaller groups, so that parts which keep being refused cannot starve them.
		for _, p := range parts {
			p.most = (len(parts) + 1) / 2
		}
		culprit.most = 1
		others := slices.DeleteFunc(parts, func(p *part) bool { return p == culprit })
		c.mu.Lock()
		defer c.mu.Unlock()
		c.waiting = slices.Concat([]*part{culprit}, others, c.waiting)
		return
	}
	for _, p := range parts {
		if err == nil {
			p.results, results = results[:len(p.ops)], results[len(p.ops):]
		}
		p.err = err
		close(p.done)
	}
}
