package logs

import (
	"context"
	"math"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// Truncate drops the records up to and including address. The disk is freed later.
func (s *Store) Truncate(ctx context.Context, handle Handle, address int64) error {
	if address < 0 {
		return errNegativeAddress(handle.Name, address)
	}
	err := s.chains.Truncate(ctx, handle.Name, handle.Incarnation, lifecycle.Truncation[*recordsv1.LogHead]{
		Start:      min(address, math.MaxInt64-1) + 1, // the sum must not overflow
		Approve:    func(h head) error { return checkOwner(h, handle) },
		ErrPastEnd: func(next int64) error { return errOutOfRange(handle.Name, address, next) },
	})
	return classify.Change(ctx, failure.Log(handle.Name), err)
}

// Disable ends the owner's appends, and makes Open fail until Enable.
func (s *Store) Disable(ctx context.Context, handle Handle) error {
	log := failure.Log(handle.Name)
	h, err := s.chains.Heads.Update(ctx, handle.Name, handle.Incarnation, func(h head) ([]metadata.Op, error) {
		h.Record.Disabled = true
		return nil, checkOwner(h, handle)
	})
	if err != nil {
		return classify.Change(ctx, log, err)
	}

	// Appends to an open tail do not look at the head, so they stop only when the tail is closed.
	if _, err := s.chains.CloseTail(ctx, h); err != nil {
		halfDone := classify.Error(log, err)
		halfDone.MaybeApplied = true
		return halfDone
	}
	return nil
}

// Enable undoes Disable, and does nothing to a log that is enabled. It needs no ownership, and takes none.
func (s *Store) Enable(ctx context.Context, name string) error {
	id, err := s.chains.Heads.Resolve(ctx, name, 0)
	if err == nil {
		_, err = s.chains.Heads.Update(ctx, name, id, func(h head) ([]metadata.Op, error) {
			if !h.Record.Disabled {
				return nil, catalog.ErrUnchanged
			}
			h.Record.Disabled = false
			return nil, nil
		})
	}
	return classify.Change(ctx, failure.Log(name), err)
}

// Delete fences the owner and removes a log, disabled or not. An incarnation of 0
// stands for whichever log has the name now. The disk is freed later.
func (s *Store) Delete(ctx context.Context, name string, incarnation uint64) error {
	reads := cluster.BeginReads(ctx, s.chains.Metadata)
	err := s.delete(ctx, name, incarnation)
	err = catalog.AwaitDeletion(ctx, reads, err)
	return classify.Change(ctx, failure.Log(name), err)
}

func (s *Store) delete(ctx context.Context, name string, id uint64) error {
	id, err := s.chains.Heads.Resolve(ctx, name, id)
	if err != nil {
		return err
	}
	// The owner is ended first, or it could start a new tail each time the deletion has closed one.
	if _, err := s.endOwnership(ctx, name, id); err != nil {
		return err
	}
	return s.chains.Delete(ctx, name, id, func(h head) ([]metadata.Op, error) {
		return s.raiseEpochFloor(ctx, h.Record.Epoch)
	})
}

// endOwnership raises the epoch without giving it to a new owner, so that the owner can link no further ledger.
func (s *Store) endOwnership(ctx context.Context, name string, id uint64) (head, error) {
	return s.chains.Heads.Update(ctx, name, id, func(h head) ([]metadata.Op, error) {
		takeNextEpoch(h, nil)
		return nil, nil
	})
}

// Salvage closes a tail that cannot be recovered, at its last record that survives, and returns the log's
// next address. gone is as in ledger.Client.Salvage. It takes the next epoch, so that the owner does
// not write on unaware of a loss. A log whose tail can be recovered is left as it is.
func (s *Store) Salvage(ctx context.Context, name string, gone []string) (next int64, loss ledger.Loss, err error) {
	next, loss, err = s.chains.Salvage(ctx, name, gone, func(h head) (head, error) { return s.endOwnership(ctx, name, h.ID) })
	return next, loss, classify.Call(ctx, failure.Log(name), err)
}
