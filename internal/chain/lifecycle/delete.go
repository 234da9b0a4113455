package lifecycle

import (
	"context"
	"errors"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// Delete removes a head, and leaves an intent for the collector to delete its ledgers. approve sees
// the latest head, and either refuses with an error or returns further operations to commit.
//
// The tail is closed first, so that no write is acknowledged after the deletion. If the tail cannot
// be recovered, it is only fenced: that stops its writer too, and its length no longer matters.
func (c *Chains[R]) Delete(ctx context.Context, name string, id uint64, approve catalog.Change[R]) error {
	// fenced is the tail, if any, that is fenced but could not be recovered.
	var fenced ledgerref.Ref
	endTail := func(h catalog.Head[R]) error {
		_, err := c.CloseTail(ctx, h)
		if !classify.IsUnrecoverable(err) {
			return err
		}
		tail := c.chainOf(h).TailLedger()
		if err := c.Ledgers.Fence(ctx, tail); err != nil && !errors.Is(err, ledger.ErrNotFound) {
			return err
		}
		fenced = tail
		return nil
	}

	discard := func(h catalog.Head[R]) ([]metadata.Op, error) {
		approved, err := approve(h)
		if err != nil {
			return nil, err
		}
		current := c.chainOf(h)
		if current.Tail != nil {
			if current.TailLedger() != fenced {
				return nil, OpenTailError[R]{Head: h}
			}
			current.Links = append(current.Links, chain.Extent(fenced, 0, 0))
		}
		intent, err := c.Pages.Discard(ctx, current.Links)
		return append(approved, intent...), err
	}
	return retryWithoutTail(func() error { return c.Heads.Delete(ctx, name, id, discard) }, endTail)
}
