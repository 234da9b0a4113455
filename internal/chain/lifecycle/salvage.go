package lifecycle

import (
	"context"

	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/ledger"
)

// Salvage closes a tail that cannot be recovered, at the last data that survives, and returns the
// new end. gone is as in ledger.Client.Salvage. If the holder or an ordinary recovery can tell where
// the tail ends, nothing is salvaged.
//
// Acknowledged data may be lost this way, and the owner must not write on unaware of that. So Salvage
// first calls nextEpoch, which must raise the head's epoch and return the changed head.
func (c *Chains[R]) Salvage(ctx context.Context, name string, gone []string,
	nextEpoch func(catalog.Head[R]) (catalog.Head[R], error),
) (end int64, loss ledger.Loss, err error) {
	h, err := c.Heads.Find(ctx, name, 0)
	if err != nil {
		return 0, ledger.NoLoss, err
	}
	h, tail, err := c.MeasureTail(ctx, h)
	if err == nil {
		return c.End(h, tail), ledger.NoLoss, nil
	}
	if !classify.IsUnrecoverable(err) {
		return 0, ledger.NoLoss, err
	}
	unrecoverable := c.chainOf(h).TailLedger()

	h, err = nextEpoch(h)
	if err != nil {
		return 0, ledger.NoLoss, err
	}
	// Meanwhile the bookies may have come back, and someone may have recorded that tail or started another.
	if c.chainOf(h).TailLedger() == unrecoverable {
		loss, err = c.Ledgers.Salvage(ctx, unrecoverable, gone)
		if err != nil {
			return 0, loss, err
		}
	}
	if c.chainOf(h).Tail != nil {
		h, _, err = c.FenceTail(ctx, h)
		if err != nil {
			return 0, loss, err
		}
	}
	return c.chainOf(h).End(), loss, nil
}
