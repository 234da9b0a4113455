package tier1

import (
	"cmp"
	"context"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

type head = catalog.Head[*recordsv1.LogHead]

// chainEnd is the address at which the tail, if any, starts.
func chainEnd(h head) int64 { return h.Record.ChainAddress + chain.Length(h.Record.Chain) }

func nextAddress(h head, tail tails.State) int64 { return chainEnd(h) + tail.LastEntry + 1 }

// tailLedger is the zero Ref if there is no tail.
func tailLedger(h head) ledgerref.Ref { return ledgerref.In(h.Record.Tail) }

func subject(h head) failure.Subject { return failure.Log(h.Record.Name) }

func checkOwner(h head, handle Handle) error {
	if handle.Epoch != h.Record.Epoch {
		return subject(h).Errorf(ErrNotOwner, "epoch %d owns it, not %d; stop writing, or open it again", h.Record.Epoch, handle.Epoch)
	}
	return nil
}

func checkEnabled(h head) error {
	if h.Record.Disabled {
		return subject(h).Errorf(ErrDisabled, "enable it to write to it")
	}
	return nil
}

func errOutOfRange(h head, address, next int64) error {
	refusal := subject(h).Errorf(ErrOutOfRange, "it has no address %d; its next record gets %d", address, next)
	refusal.Offset, refusal.Length = address, next
	return refusal
}

func (s *Store) reread(ctx context.Context, h head) (head, error) {
	return s.heads.Read(ctx, h.Record.Name, h.ID)
}

// measureTail returns a head and a tail state that together cover every record
// acknowledged before h was read. A silent holder's ledger is recovered.
func (s *Store) measureTail(ctx context.Context, h head) (_ head, _ tails.State, err error) {
	// A later tail matters only if the truncation point is in it already.
	for more := h.Record.Tail != nil; more; more = err == nil && h.Record.Tail != nil && h.Record.FirstAddress > chainEnd(h) {
		if state, held := s.tails.Ask(ctx, h.Record.Tail); held {
			return h, state, nil
		}
		h, _, err = s.settleTail(ctx, h)
	}
	return h, tails.Empty, err
}

// closeTail returns a head whose chain has h's tail, if there is one. It asks
// the holder first, and fences it if need be.
func (s *Store) closeTail(ctx context.Context, h head) (head, error) {
	tail := h.Record.Tail
	if tail == nil {
		return h, nil
	}
	s.tails.Release(ctx, tail)
	h, err := s.reread(ctx, h)
	if err == nil && tailLedger(h) == ledgerref.In(tail) {
		h, _, err = s.settleTail(ctx, h)
	}
	return h, err
}

// settleTail fences and closes h's tail. It returns a head whose chain has it,
// and an address that none of its records reaches.
func (s *Store) settleTail(ctx context.Context, h head) (_ head, end int64, _ error) {
	reader, err := s.ledgers.Recover(ctx, tailLedger(h))
	if err == nil {
		records := reader.LastConfirmed() + 1
		latest, err := s.recordTail(ctx, h, records)
		return latest, chainEnd(h) + records, err
	}
	// The ledger may be gone for a good reason, which only the latest head shows.
	latest, readErr := s.reread(ctx, h)
	if readErr != nil || tailLedger(latest) == tailLedger(h) {
		return h, 0, cmp.Or(readErr, err)
	}
	return latest, chainEnd(latest), nil
}

// recordTail moves h's closed tail into the chain, or marks it for deletion if it
// is empty. Anyone may, since all count the same records.
func (s *Store) recordTail(ctx context.Context, h head, records int64) (head, error) {
	closed := tailLedger(h)
	return s.heads.Update(ctx, h.Record.Name, h.ID, func(h head) ([]metadata.Op, error) {
		if tailLedger(h) != closed {
			return nil, catalog.ErrUnchanged
		}
		h.Record.Tail = nil
		ops, err := s.extendChain(ctx, h, chain.Extent(closed, records, time.Now().UnixMilli()))
		// A salvaged tail can end before the truncation point, below which new records would be hidden.
		if chainEnd(h) < h.Record.FirstAddress {
			h.Record.ChainAddress = h.Record.FirstAddress
		}
		return ops, err
	})
}

// extendChain adds links to h's chain, and unlinks the records that are truncated.
func (s *Store) extendChain(ctx context.Context, h head, links ...*chain.Link) (ops []metadata.Op, err error) {
	edit := s.pages.Edit(ctx, h.Record.Chain)
	edit.Append(links...)
	h.Record.ChainAddress += edit.DropPrefix(h.Record.FirstAddress-h.Record.ChainAddress, chain.Entries)
	h.Record.Chain, ops, err = edit.Finish()
	return ops, err
}
