package tier1

import (
	"cmp"
	"context"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// Truncate drops the records up to and including address. The disk is freed later.
func (s *Store) Truncate(ctx context.Context, handle Handle, address int64) error {
	log := failure.Log(handle.Name)
	if address < 0 {
		return log.Errorf(ErrInvalidArgument, "an address cannot be %d", address)
	}
	var wastedBytes int64
	h, err := s.heads.Update(ctx, handle.Name, handle.Incarnation, func(h head) ([]metadata.Op, error) {
		if err := checkOwner(h, handle); err != nil || address < h.Record.FirstAddress {
			return nil, cmp.Or(err, catalog.ErrUnchanged)
		}
		if wastedBytes = 0; address >= chainEnd(h) {
			// Measuring may fence a tail, which only the owner's call is to do.
			if err := s.heads.CheckLatest(ctx, h.Record.Name, h.ID, h.Version); err != nil {
				return nil, err
			}
			measured, tail, err := s.measureTail(ctx, h)
			if err != nil {
				return nil, err
			}
			if next := nextAddress(measured, tail); address >= next {
				return nil, errOutOfRange(h, address, next)
			}
			wastedBytes = tail.Length / max(1, tail.LastEntry+1) * (address + 1 - chainEnd(h))
		}
		h.Record.FirstAddress = address + 1
		return s.extendChain(ctx, h)
	})
	if err == nil && h.Record.Tail != nil && h.Record.FirstAddress > chainEnd(h) {
		s.tails.Truncated(ctx, h.Record.Tail, wastedBytes)
	}
	return log.ReportChange(ctx, err)
}

// Disable ends the owner's appends, and makes Open fail until Enable.
func (s *Store) Disable(ctx context.Context, handle Handle) error {
	h, err := s.heads.Update(ctx, handle.Name, handle.Incarnation, func(h head) ([]metadata.Op, error) {
		h.Record.Disabled = true
		return nil, checkOwner(h, handle)
	})
	if err != nil {
		return failure.Log(handle.Name).ReportChange(ctx, err)
	}
	if _, err = s.closeTail(ctx, h); err != nil {
		unfenced := subject(h).Classify(err)
		unfenced.MaybeApplied = true
		return unfenced
	}
	return nil
}

// Enable undoes Disable, if need be. It needs no ownership, and takes none.
func (s *Store) Enable(ctx context.Context, name string) error {
	id, err := s.heads.Resolve(ctx, name, 0)
	if err == nil {
		_, err = s.heads.Update(ctx, name, id, func(h head) ([]metadata.Op, error) {
			if !h.Record.Disabled {
				return nil, catalog.ErrUnchanged
			}
			h.Record.Disabled = false
			return nil, nil
		})
	}
	return failure.Log(name).ReportChange(ctx, err)
}

// Delete fences the owner and removes a log, disabled or not. An incarnation of 0
// stands for whichever log has the name now. The disk is freed later.
func (s *Store) Delete(ctx context.Context, name string, incarnation uint64) error {
	reads := cluster.BeginReads(ctx, s.config.Metadata)
	return failure.Log(name).ReportChange(ctx, catalog.AwaitDeletion(ctx, reads, s.delete(ctx, name, incarnation)))
}

func (s *Store) delete(ctx context.Context, name string, id uint64) error {
	id, err := s.heads.Resolve(ctx, name, id)
	if err != nil {
		return err
	}
	h, err := s.supersede(ctx, name, id, func(h head) error {
		h.Record.Epoch, h.Record.ClaimToken = h.Record.Epoch+1, nil
		return nil
	})
	var abandoned *chain.Link
	if catalog.IsStranded(err) {
		abandoned, err = catalog.Abandon(ctx, s.ledgers, h.Record.Tail)
	}
	if err != nil {
		return err
	}
	return s.heads.Delete(ctx, name, id, func(h head) ([]metadata.Op, error) {
		if tail := h.Record.Tail; tail != nil {
			if ledgerref.In(tail) != ledgerref.In(abandoned.GetExtent()) {
				return nil, subject(h).Errorf(ErrUnavailable, "a new owner has started a new ledger; try again")
			}
			h.Record.Chain = append(h.Record.Chain, abandoned)
		}
		floor, err := s.raiseFloor(ctx, h.Record.Epoch)
		if err != nil {
			return nil, err
		}
		discard, err := s.pages.Discard(ctx, h.Record.Chain)
		return append(floor, discard...), err
	})
}

// supersede ends every appender there is, if check, which may change the head,
// allows. The head that it returns has their records in its chain.
func (s *Store) supersede(ctx context.Context, name string, id uint64, check func(head) error) (head, error) {
	h, err := s.heads.Update(ctx, name, id, func(h head) ([]metadata.Op, error) {
		h.Record.Appenders++
		return nil, check(h)
	})
	if err != nil {
		return h, err
	}
	latest, err := s.closeTail(ctx, h)
	if err == nil && latest.Record.Appenders != h.Record.Appenders {
		err = errSuperseded(h)
	}
	return latest, err
}

func errSuperseded(h head) error {
	return subject(h).Errorf(ErrUnavailable, "another stream has taken over its appends; try again")
}
