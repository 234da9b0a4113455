package storageledger

import (
	"context"
	"fmt"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/tier2"
)

// validateChange checks that a handle allows changes, which is the same as allowing an empty write.
func validateChange(handle tier2.Handle, token []byte) error {
	if err := handle.ValidateWrite(0); err != nil {
		return err
	}
	return failure.Segment(handle.Name).ValidateToken("token", token)
}

// newChange describes a change, so that the head can remember it. It makes up a token if the caller has none.
// A hash of the description is stored, and compared by servers of other releases, so no description may be reworded.
func newChange(token []byte, epoch fencing.Epoch, format string, args ...any) receipts.Change {
	description := fmt.Sprintf("%d %t ", epoch.Number, epoch.Automatic) + fmt.Sprintf(format, args...)
	return receipts.Change{Token: wire.Token(token), Request: description}
}

// remember adds a change to those that the head remembers. If the head has it already, the call
// is a retry: remember then returns catalog.ErrUnchanged, so that it succeeds without further checks.
func remember(h head, change receipts.Change) error {
	switch change.Check(h.Record) {
	case receipts.Duplicate:
		return catalog.ErrUnchanged
	case receipts.Reused:
		return errorf(tier2.ErrInvalidArgument, h.Record.Name, "another change was made with this token; give each change a random one")
	}
	change.AddTo(h.Record)
	return nil
}

// changeOnce updates a head with apply, unless the head remembers that this change was made.
func (s *Store) changeOnce(ctx context.Context, handle tier2.Handle, change receipts.Change, apply catalog.Change[*recordsv1.SegmentHead]) error {
	_, err := s.chains.Heads.Update(ctx, handle.Name, handle.Incarnation, func(h head) ([]metadata.Op, error) {
		if err := remember(h, change); err != nil {
			return nil, err
		}
		return apply(h)
	})
	return err
}

// Seal refuses further writes until Unseal. In this and the other changes, token is as in tier2.CreateOptions.
func (s *Store) Seal(ctx context.Context, handle tier2.Handle, token []byte) error {
	return s.setSealed(ctx, handle, token, true)
}

// Unseal allows writes again. Unlike the other changes, it also accepts the owner's read handle.
func (s *Store) Unseal(ctx context.Context, handle tier2.Handle, token []byte) error {
	if handle.Mode == tier2.ModeRead {
		handle.Mode = tier2.ModeWrite
	}
	return s.setSealed(ctx, handle, token, false)
}

func (s *Store) setSealed(ctx context.Context, handle tier2.Handle, token []byte, sealed bool) error {
	if err := validateChange(handle, token); err != nil {
		return err
	}
	change := newChange(token, handle.Epoch, "seal %t", sealed)
	err := s.chains.WithoutTail(ctx, func() error {
		return s.changeOnce(ctx, handle, change, func(h head) ([]metadata.Op, error) {
			if err := checkOwner(h, handle); err != nil {
				return nil, err
			}
			if sealed && h.Record.Tail != nil {
				return nil, openTailError{Head: h}
			}
			h.Record.Sealed = sealed
			return nil, nil
		})
	})
	return classify.Change(ctx, failure.Segment(handle.Name), err)
}

// Truncate drops the bytes before offset. No offset changes, and the disk is freed later.
func (s *Store) Truncate(ctx context.Context, handle tier2.Handle, offset int64, token []byte) error {
	if err := validateChange(handle, token); err != nil {
		return err
	}
	if offset < 0 {
		return errNegativeOffset(handle.Name, offset)
	}
	change := newChange(token, handle.Epoch, "truncate %d", offset)
	err := s.chains.Truncate(ctx, handle.Name, handle.Incarnation, lifecycle.Truncation[*recordsv1.SegmentHead]{
		Start: offset,
		Approve: func(h head) error {
			if err := remember(h, change); err != nil {
				return err
			}
			return checkOwner(h, handle)
		},
		ErrPastEnd: func(length int64) error { return errOutOfRange(handle.Name, offset, length) },
	})
	return classify.Change(ctx, failure.Segment(handle.Name), err)
}

// Delete removes a segment, sealed or not. The disk is freed later.
func (s *Store) Delete(ctx context.Context, handle tier2.Handle) error {
	if err := validateChange(handle, nil); err != nil {
		return err
	}
	err := s.chains.Delete(ctx, handle.Name, handle.Incarnation, func(h head) ([]metadata.Op, error) {
		return nil, checkOwner(h, handle)
	})
	return classify.Change(ctx, failure.Segment(handle.Name), err)
}

// Salvage closes a tail that cannot be recovered, at its last complete write that survives, and returns
// the segment's length. gone is as in ledger.Client.Salvage. It takes the next epoch, so that the owner
// does not write on unaware of a loss. A segment whose tail can be recovered is left as it is.
func (s *Store) Salvage(ctx context.Context, name string, gone []string) (length int64, loss ledger.Loss, err error) {
	length, loss, err = s.chains.Salvage(ctx, name, gone, func(h head) (head, error) {
		claimed, _, err := s.claim(ctx, name, h.ID, OpenOptions{})
		return claimed, err
	})
	return length, loss, classify.Call(ctx, failure.Segment(name), err)
}
