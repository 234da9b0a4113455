package lifecycle

import (
	"context"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/metadata"
)

// Truncation is an owner's request to drop the data before Start.
type Truncation[R catalog.Record] struct {
	Start int64
	// Approve sees the head first, and may edit it. It refuses with an error, as a catalog.Change does.
	Approve func(catalog.Head[R]) error
	// ErrPastEnd is the refusal if the data ends before Start.
	ErrPastEnd func(end int64) error
}

// Truncate moves a head's start forward. The collector frees the ledgers before it later.
func (c *Chains[R]) Truncate(ctx context.Context, name string, id uint64, request Truncation[R]) error {
	tail := tails.Empty
	h, err := c.Heads.Update(ctx, name, id, func(h catalog.Head[R]) ([]metadata.Op, error) {
		if err := request.Approve(h); err != nil {
			return nil, err
		}
		current := c.chainOf(h)
		if request.Start <= current.Start {
			return nil, catalog.ErrUnchanged
		}
		if request.Start > current.End() {
			// Measuring may fence the tail. An old owner, approved by a stale head, must not do that to the new one.
			if err := c.Heads.CheckLatest(ctx, h); err != nil {
				return nil, err
			}
			measured, state, err := c.MeasureTail(ctx, h)
			if err != nil {
				return nil, err
			}
			if end := c.End(measured, state); request.Start > end {
				return nil, request.ErrPastEnd(end)
			}
			tail = state
		}
		return c.MoveStart(ctx, h, request.Start)
	})
	if err != nil {
		return err
	}

	// Only a closed ledger can be trimmed, so the holder is told when the start has moved into its tail.
	if current := c.chainOf(h); current.Tail != nil && current.Start > current.End() {
		c.Tails.Truncated(ctx, current.Tail, c.bytesIn(tail, current.Start-current.End()))
	}
	return nil
}

// MoveStart sets the start in h, which must not be past the end of the data, and unlinks what
// lies before it. It is called from a catalog.Change, like Extend.
func (c *Chains[R]) MoveStart(ctx context.Context, h catalog.Head[R], start int64) ([]metadata.Op, error) {
	current := c.chainOf(h)
	current.Start = start
	c.kind.SetChain(h.Record, current)
	return c.Extend(ctx, h)
}

// bytesIn returns the size of a tail's first n positions. For a log it is an estimate from the average record.
func (c *Chains[R]) bytesIn(tail tails.State, n int64) int64 {
	if c.kind.Unit == chain.Entries {
		return tail.Length / max(1, tail.LastEntry+1) * n
	}
	return n
}
