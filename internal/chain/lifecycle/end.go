package lifecycle

import (
	"context"
	"errors"
	"time"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/metadata"
)

// Ending is what a closed tail adds to its segment or log.
type Ending[R catalog.Record] struct {
	// State is how much of the ledger counts. A segment's ledger may go on past it, with part of a write.
	tails.State
	// Apply, if set, makes the further changes to the head that go with this tail.
	Apply func(R)
}

// MeasureTail returns a head and the state of its tail, which together cover all that was acknowledged
// before h was read. Only the holder can have acknowledged data past the chain, so MeasureTail asks
// the holder. If that has gone, the tail is fenced and moved into the chain.
//
// With an error it still returns a valid head, whose chain can be read.
func (c *Chains[R]) MeasureTail(ctx context.Context, h catalog.Head[R]) (catalog.Head[R], tails.State, error) {
	return c.measureTail(ctx, h, ledgerref.Ref{})
}

// measureTail is MeasureTail, but does not ask about the ledger gone, whose holder is known to have gone.
func (c *Chains[R]) measureTail(ctx context.Context, h catalog.Head[R], gone ledgerref.Ref) (catalog.Head[R], tails.State, error) {
	for c.chainOf(h).Tail != nil {
		if current := c.views.of(h); current.TailLedger() != gone {
			if state, held := c.Tails.Ask(ctx, current.Tail); held {
				c.views.noteTail(current.withTail(state))
				return h, state, nil
			}
		}
		if err := ctx.Err(); err != nil {
			return h, tails.Empty, err
		}
		var err error
		h, _, err = c.FenceTail(ctx, h)
		if err != nil {
			return h, tails.Empty, err
		}
		// Any tail that the head has now began after the call, so its data need not be counted. But if the
		// start has been truncated into that tail, it is measured too, or the end would lie before the start.
		if fenced := c.chainOf(h); fenced.Start <= fenced.End() {
			break
		}
	}
	return h, tails.Empty, nil
}

// CloseTail closes the tail of h, if it has one, and returns a head that no longer has that tail. What the tail
// holds goes into the chain. CloseTail first asks the holder to close the tail, which costs less than fencing it.
func (c *Chains[R]) CloseTail(ctx context.Context, h catalog.Head[R]) (catalog.Head[R], error) {
	closing := c.chainOf(h)
	if closing.Tail == nil {
		return h, nil
	}
	c.Tails.Release(ctx, closing.Tail)

	// A tail never returns to a head. So any later head without it will do, even a stale one, and that saves a barrier.
	later, err := c.Heads.Peek(ctx, h.ID)
	if err == nil && later.Version > h.Version && c.chainOf(later).TailLedger() != closing.TailLedger() {
		return later, nil
	}

	latest, err := c.Heads.Reread(ctx, h)
	if err != nil {
		return h, err
	}
	if c.chainOf(latest).TailLedger() == closing.TailLedger() {
		latest, _, err = c.FenceTail(ctx, latest)
	}
	return latest, err
}

// FenceTail recovers the tail of h, after which its holder can add nothing, and moves it into the chain. It
// returns a head that no longer has that ledger as its tail, or h with an error. end is the position at which
// the tail's data ends, or a later one if the ledger is gone already.
func (c *Chains[R]) FenceTail(ctx context.Context, h catalog.Head[R]) (latest catalog.Head[R], end int64, err error) {
	ending, recoveryErr := c.RecoverTail(ctx, h)
	if recoveryErr == nil {
		latest, err = c.RecordTail(ctx, h, ending)
		if err != nil {
			return h, 0, err
		}
		return latest, c.End(h, ending.State), nil
	}

	// The ledger may be gone for a good reason: another gateway has recorded it, and a truncation or a
	// merge has removed it since. So the failure counts only if the latest head still names this tail.
	latest, err = c.Heads.Reread(ctx, h)
	if err != nil {
		return h, 0, err
	}
	if c.chainOf(latest).TailLedger() == c.chainOf(h).TailLedger() {
		return h, 0, recoveryErr
	}
	return latest, c.chainOf(latest).End(), nil
}

// RecoverTail fences and closes the ledger of the tail of h, and finds out what it holds. It leaves the head as it is.
func (c *Chains[R]) RecoverTail(ctx context.Context, h catalog.Head[R]) (Ending[R], error) {
	reader, err := c.Ledgers.Recover(ctx, c.chainOf(h).TailLedger())
	if err != nil {
		return Ending[R]{}, err
	}
	return c.kind.ReadEnding(ctx, h.Record, reader)
}

// RecordTail moves the tail of h, whose ledger is closed, into the chain. An empty tail is deleted
// instead. Any gateway may do this, and several at once, because all find the same ending.
func (c *Chains[R]) RecordTail(ctx context.Context, h catalog.Head[R], ending Ending[R]) (catalog.Head[R], error) {
	closed := c.chainOf(h).TailLedger()
	return c.Heads.Update(ctx, h.Record.GetName(), h.ID, func(latest catalog.Head[R]) ([]metadata.Op, error) {
		if c.chainOf(latest).TailLedger() != closed {
			return nil, catalog.ErrUnchanged
		}
		ops, err := c.Extend(ctx, latest, chain.Extent(closed, c.lengthOf(ending.State), time.Now().UnixMilli()))
		if err != nil {
			return nil, err
		}

		extended := c.chainOf(latest)
		extended.Tail = nil
		// A salvaged tail can end before the start. New data must not go there, where no one could read it.
		if extended.End() < extended.Start {
			extended.Base = extended.Start
		}
		c.kind.SetChain(latest.Record, extended)
		if ending.Apply != nil {
			ending.Apply(latest.Record)
		}
		return ops, nil
	})
}

// OpenTailError is how a catalog.Change asks WithoutTail to close the tail of Head first.
type OpenTailError[R catalog.Record] struct{ Head catalog.Head[R] }

// Error is what the user sees if WithoutTail gives up.
func (OpenTailError[R]) Error() string { return "writes keep opening new ledgers; try again" }

// Unwrap tells the catalog that the caller will try again, so that it need not confirm the error behind the barrier.
func (OpenTailError[R]) Unwrap() error { return catalog.ErrNotYet }

// WithoutTail makes a change that must not have a write in flight, such as a seal. No write is in flight
// if the change commits against a head without a tail. So whenever attempt fails with an OpenTailError,
// WithoutTail closes that tail and calls attempt again.
func (c *Chains[R]) WithoutTail(ctx context.Context, attempt func() error) error {
	return retryWithoutTail(attempt, func(h catalog.Head[R]) error {
		_, err := c.CloseTail(ctx, h)
		return err
	})
}

func retryWithoutTail[R catalog.Record](attempt func() error, endTail func(catalog.Head[R]) error) error {
	err := attempt()
	for range maxTries {
		open, ok := errors.AsType[OpenTailError[R]](err)
		if !ok {
			break
		}
		if err := endTail(open.Head); err != nil {
			return err
		}
		err = attempt()
	}
	return err
}
