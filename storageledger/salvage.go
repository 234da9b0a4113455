package storageledger

import (
	"context"

	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/ledger"
)

// Salvage closes a tail that cannot be recovered at its last surviving whole write, and returns the segment's length.
// See ledger.Client.Salvage for gone. It takes the next epoch, so that the owner does not write on unaware of a loss.
// A segment whose length can be told is left as it is.
func (s *Store) Salvage(ctx context.Context, name string, gone []string) (length int64, loss ledger.Loss, err error) {
	stored, err := s.heads.Find(ctx, name, 0)
	if err == nil {
		length, loss, err = s.salvage(ctx, headOf(stored), gone)
	}
	return length, loss, failure.Segment(name).Report(ctx, err)
}

func (s *Store) salvage(ctx context.Context, h head, gone []string) (length int64, loss ledger.Loss, _ error) {
	measured, tail, err := s.measureTail(ctx, h)
	if err == nil {
		return measured.chainEnd() + tail.Length, ledger.NoLoss, nil
	} else if !catalog.IsStranded(err) {
		return 0, ledger.NoLoss, err
	}
	stranded := measured.tailLedger()
	if h, _, err = s.claim(ctx, h.Name, h.id, OpenOptions{}); err != nil {
		return 0, loss, err
	}
	if h.Tail != nil && h.tailLedger() == stranded {
		if loss, err = s.ledgers.Salvage(ctx, stranded, gone); err != nil {
			return 0, loss, err
		}
	}
	if h.Tail != nil {
		if h, err = s.settleTail(ctx, h); err != nil {
			return 0, loss, err
		}
	}
	return h.chainEnd(), loss, nil
}
