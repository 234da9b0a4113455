package storageledger

import (
	"cmp"
	"context"
	"slices"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// Concat moves source, which must be sealed, not truncated and of no weaker quorum, to the end of
// target, in one metadata transaction. If offset is set, it must be the
// target's length. The caller must own both.
func (s *Store) Concat(ctx context.Context, target, source Handle, offset *int64, token []byte) error {
	switch err := cmp.Or(validateChange(target, token), validateChange(source, nil)); {
	case err != nil:
		return err
	case target.Name == source.Name:
		return errorf(ErrInvalidArgument, target.Name, "it cannot be joined to itself")
	case offset != nil && *offset < 0:
		return errorf(ErrInvalidArgument, target.Name, "an offset cannot be %d", *offset)
	}
	once := named(token, target.Epoch, "concat %d at %d", source.Incarnation, *cmp.Or(offset, new(int64(-1))))
	return s.withoutTail(ctx, target.Name, s.closeTail, func() error {
		unlock, err := s.heads.LockNames(ctx)
		if err != nil {
			return err
		}
		defer unlock()
		_, err = s.changeOnce(ctx, target, once, func(h head) ([]metadata.Op, error) {
			if h.Sealed {
				return nil, errSealed(h)
			}
			if err := h.checkOwner(target); err != nil {
				return nil, err
			}
			return s.absorb(ctx, h, source, offset)
		})
		return err
	})
}

func (s *Store) absorb(ctx context.Context, target head, handle Handle, offset *int64) ([]metadata.Op, error) {
	stored, err := s.heads.Read(ctx, handle.Name, handle.Incarnation)
	if err != nil {
		// An earlier attempt of this very call may have taken it since target was read.
		if latest, readErr := s.readHead(ctx, target.Name, target.id); readErr == nil && latest.version != target.version {
			err = metadata.ErrConflict
		}
		return nil, err
	}
	source := headOf(stored)
	theirs, ours := cluster.QuorumOf(source.Policy.GetQuorum()), cluster.QuorumOf(target.Policy.GetQuorum())
	switch err := source.checkOwner(handle); {
	case err != nil:
		return nil, err
	// A sealed segment has no tail.
	case !source.Sealed:
		return nil, errorf(ErrFailedPrecondition, source.Name, "seal it before joining it to another")
	case source.StartOffset > 0:
		return nil, errTruncated(source, 0)
	// Nothing is copied, so the target would report copies that these bytes do not have.
	case source.chainEnd() > 0 && (theirs.Write < ours.Write || theirs.Ack < ours.Ack):
		return nil, errorf(ErrFailedPrecondition, source.Name, "its quorum %v is weaker than the %v of %q; append its bytes instead", theirs, ours, target.Name)
	case target.Tail != nil:
		return nil, openTailError{target}
	case offset != nil && *offset != target.chainEnd():
		return nil, errBadOffset(target.Name, *offset, target.chainEnd())
	}
	removal, err := s.heads.Unname(ctx, stored)
	if err != nil {
		return nil, err
	}
	extension, err := s.extendChain(ctx, target, source.Chain...)
	return slices.Concat(removal, source.unmark(), extension), err
}
