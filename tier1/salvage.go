package tier1

import (
	"context"

	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// Salvage closes a tail that cannot be recovered at its last surviving record, and returns the log's next address.
// See ledger.Client.Salvage for gone. It takes the next epoch, so that the owner does not write on unaware of a loss.
// A log whose end can be told is left as it is.
func (s *Store) Salvage(ctx context.Context, name string, gone []string) (next int64, loss ledger.Loss, err error) {
	h, err := s.heads.Find(ctx, name, 0)
	if err == nil {
		next, loss, err = s.salvage(ctx, h, gone)
	}
	return next, loss, failure.Log(name).Report(ctx, err)
}

func (s *Store) salvage(ctx context.Context, h head, gone []string) (next int64, loss ledger.Loss, _ error) {
	measured, tail, err := s.measureTail(ctx, h)
	if err == nil {
		return nextAddress(measured, tail), ledger.NoLoss, nil
	} else if !catalog.IsStranded(err) {
		return 0, loss, err
	}
	stranded := tailLedger(measured)
	h, err = s.heads.Update(ctx, h.Record.Name, h.ID, func(h head) ([]metadata.Op, error) {
		h.Record.Epoch, h.Record.ClaimToken = h.Record.Epoch+1, nil
		return nil, nil
	})
	if err == nil && h.Record.Tail != nil && tailLedger(h) == stranded {
		loss, err = s.ledgers.Salvage(ctx, stranded, gone)
	}
	if err == nil && h.Record.Tail != nil {
		h, _, err = s.settleTail(ctx, h)
	}
	if err != nil {
		return 0, loss, err
	}
	return chainEnd(h), loss, nil
}
