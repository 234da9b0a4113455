package storageledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/metadata"
)

func validateChange(handle Handle, token []byte) error {
	if handle.Mode != ModeWrite {
		return errorf(ErrInvalidArgument, handle.Name, "this is not a write handle; open the segment for writing")
	}
	segment := failure.Segment(handle.Name)
	return cmp.Or(segment.ValidateName(), segment.ValidateToken("token", token))
}

func (h head) checkOwner(handle Handle) error {
	if handle.Epoch != h.epoch() {
		return errNotOwner(h, handle.Epoch)
	}
	return nil
}

// changeOnce is updateHead for a change that a token names. A repeat succeeds,
// ahead of every check.
func (s *Store) changeOnce(ctx context.Context, handle Handle, once receipts.Change, change func(head) ([]metadata.Op, error)) (head, error) {
	return s.updateHead(ctx, handle.Name, handle.Incarnation, func(h head) ([]metadata.Op, error) {
		if verdict := once.Check(h.SegmentHead); verdict == receipts.Duplicate {
			return nil, catalog.ErrUnchanged
		} else if verdict == receipts.Reused {
			return nil, errorf(ErrInvalidArgument, h.Name, "another change was made with this token; give each change a random one")
		}
		once.AddTo(h.SegmentHead)
		return change(h)
	})
}

// named makes up a token if the caller has none. Servers compare the requests that others have spelled out, so no spelling may change.
func named(token []byte, epoch fencing.Epoch, format string, args ...any) receipts.Change {
	return receipts.Change{Token: wire.Token(token), Request: fmt.Sprintf("%d %t ", epoch.Number, epoch.Automatic) + fmt.Sprintf(format, args...)}
}

// openTailError is how a change asks for the tail of a head to be closed first.
type openTailError struct{ head head }

func (e openTailError) Error() string { return "writes keep opening new ledgers; try again" }

func (e openTailError) Unwrap() error { return catalog.ErrNotYet }

// withoutTail repeats attempt, and has end deal with each tail in its way. A
// change that commits against a head without a tail has no write in flight.
func (s *Store) withoutTail(ctx context.Context, name string, end func(context.Context, head) error, attempt func() error) error {
	err := attempt()
	for range maxTries {
		open, ok := errors.AsType[openTailError](err)
		if !ok {
			break
		}
		if err = end(ctx, open.head); err == nil {
			err = attempt()
		}
	}
	return failure.Segment(name).ReportChange(ctx, err)
}

// Seal refuses further writes until Unseal. In this and the other changes,
// token is as in CreateOptions.
func (s *Store) Seal(ctx context.Context, handle Handle, token []byte) error {
	return s.setSealed(ctx, handle, token, true)
}

// Unseal also accepts the handle of an owning read.
func (s *Store) Unseal(ctx context.Context, handle Handle, token []byte) error {
	if handle.Mode == ModeRead {
		handle.Mode = ModeWrite
	}
	return s.setSealed(ctx, handle, token, false)
}

func (s *Store) setSealed(ctx context.Context, handle Handle, token []byte, sealed bool) error {
	if err := validateChange(handle, token); err != nil {
		return err
	}
	once := named(token, handle.Epoch, "seal %t", sealed)
	return s.withoutTail(ctx, handle.Name, s.closeTail, func() error {
		_, err := s.changeOnce(ctx, handle, once, func(h head) ([]metadata.Op, error) {
			if err := h.checkOwner(handle); err != nil {
				return nil, err
			}
			if h.Sealed = sealed; sealed && h.Tail != nil {
				return nil, openTailError{h}
			}
			return nil, nil
		})
		return err
	})
}

// Truncate drops the bytes before offset. No offset changes, and the disk is freed later.
func (s *Store) Truncate(ctx context.Context, handle Handle, offset int64, token []byte) error {
	if err := validateChange(handle, token); err != nil {
		return err
	}
	if offset < 0 {
		return errorf(ErrInvalidArgument, handle.Name, "an offset cannot be %d", offset)
	}
	h, err := s.changeOnce(ctx, handle, named(token, handle.Epoch, "truncate %d", offset), func(h head) ([]metadata.Op, error) {
		if err := h.checkOwner(handle); err != nil {
			return nil, err
		}
		if offset <= h.StartOffset {
			return nil, catalog.ErrUnchanged
		}
		if offset > h.chainEnd() {
			// Measuring may fence a tail, which only the owner's call is to do.
			if err := s.heads.CheckLatest(ctx, h.Name, h.id, h.version); err != nil {
				return nil, err
			}
			measured, tail, err := s.measureTail(ctx, h)
			if err != nil {
				return nil, err
			}
			if length := measured.chainEnd() + tail.Length; offset > length {
				return nil, errOutOfRange(h.Name, offset, length)
			}
		}
		h.StartOffset = offset
		return s.extendChain(ctx, h)
	})
	if err == nil && h.Tail != nil && h.StartOffset > h.chainEnd() {
		s.tails.Truncated(ctx, h.Tail, h.StartOffset-h.chainEnd())
	}
	return failure.Segment(handle.Name).ReportChange(ctx, err)
}

// Delete removes a segment, sealed or not. The disk is freed later.
func (s *Store) Delete(ctx context.Context, handle Handle) error {
	if err := validateChange(handle, nil); err != nil {
		return err
	}
	var abandoned *chain.Link
	return s.withoutTail(ctx, handle.Name, func(ctx context.Context, h head) error {
		err := s.closeTail(ctx, h)
		if catalog.IsStranded(err) {
			abandoned, err = catalog.Abandon(ctx, s.ledgers, h.Tail)
		}
		return err
	}, func() error {
		return s.heads.Delete(ctx, handle.Name, handle.Incarnation, func(stored storedHead) ([]metadata.Op, error) {
			h := headOf(stored)
			if err := h.checkOwner(handle); err != nil {
				return nil, err
			}
			if h.Tail != nil {
				if h.tailLedger() != ledgerref.In(abandoned.GetExtent()) {
					return nil, openTailError{h}
				}
				h.Chain = append(h.Chain, abandoned)
			}
			ops, err := s.pages.Discard(ctx, h.Chain)
			return append(ops, h.unmark()...), err
		})
	})
}

func (h head) unmark() (ops []metadata.Op) {
	for _, marker := range h.markers() {
		ops = append(ops, metadata.Delete(marker, metadata.AnyVersion))
	}
	return ops
}
