package storageledger

import (
	"context"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/tier2"
)

// Concat moves source to the end of target in one metadata transaction, and copies no data. The caller must
// own both. The source must be sealed and not truncated, and unless it is empty, its quorum must be no weaker
// than the target's. If offset is set, it must be the target's length.
func (s *Store) Concat(ctx context.Context, target, source tier2.Handle, offset *int64, token []byte) error {
	if err := validateChange(target, token); err != nil {
		return err
	}
	if err := validateChange(source, nil); err != nil {
		return err
	}
	if target.Name == source.Name {
		return errorf(tier2.ErrInvalidArgument, target.Name, "it cannot be joined to itself")
	}
	describedOffset := int64(-1)
	if offset != nil {
		if *offset < 0 {
			return errNegativeOffset(target.Name, *offset)
		}
		describedOffset = *offset
	}
	change := newChange(token, target.Epoch, "concat %d at %d", source.Incarnation, describedOffset)

	err := s.chains.WithoutTail(ctx, func() error {
		unlock, err := s.chains.Heads.LockNames(ctx)
		if err != nil {
			return err
		}
		defer unlock()
		return s.changeOnce(ctx, target, change, func(h head) ([]metadata.Op, error) {
			if h.Record.Sealed {
				return nil, errSealed(target.Name)
			}
			if err := checkOwner(h, target); err != nil {
				return nil, err
			}
			return s.moveChain(ctx, h, source, offset)
		})
	})
	return classify.Change(ctx, failure.Segment(target.Name), err)
}

// moveChain appends the source's chain to the target's. The operations that it returns also remove the source.
func (s *Store) moveChain(ctx context.Context, target head, handle tier2.Handle, offset *int64) ([]metadata.Op, error) {
	source, err := s.chains.Heads.Read(ctx, handle.Name, handle.Incarnation)
	if err != nil {
		// The source may be gone because an earlier attempt of this very call has landed since target was read.
		// A conflict makes the call start over and find that out.
		if latest, readErr := s.chains.Heads.Reread(ctx, target); readErr == nil && latest.Version != target.Version {
			return nil, metadata.ErrConflict
		}
		return nil, err
	}
	if err := checkOwner(source, handle); err != nil {
		return nil, err
	}
	if err := checkConcat(target, source, offset); err != nil {
		return nil, err
	}

	removal, err := s.chains.Heads.RemovalOps(ctx, source)
	if err != nil {
		return nil, err
	}
	// The source is sealed, so it has no tail, and its chain is all of it.
	links := source.Record.Chain
	target.Record.ExtentsAdded += chain.Extents(links)
	extension, err := s.chains.Extend(ctx, target, links...)
	return append(removal, extension...), err
}

func checkConcat(target, source head, offset *int64) error {
	sourceQuorum := cluster.QuorumOf(source.Record.Policy.GetQuorum())
	targetQuorum := cluster.QuorumOf(target.Record.Policy.GetQuorum())
	weaker := sourceQuorum.Write < targetQuorum.Write || sourceQuorum.Ack < targetQuorum.Ack
	switch {
	case !source.Record.Sealed:
		return errorf(tier2.ErrFailedPrecondition, source.Record.Name, "seal it before joining it to another")
	case source.Record.StartOffset > 0:
		return errTruncated(source.Record.Name, 0, source.Record.StartOffset)
	// Nothing is copied, so the target would claim more copies than these bytes have.
	case weaker && chainEnd(source) > 0:
		return errorf(tier2.ErrFailedPrecondition, source.Record.Name,
			"its quorum %v is weaker than the %v of %q; append its bytes instead", sourceQuorum, targetQuorum, target.Record.Name)
	case target.Record.Tail != nil:
		return openTailError{Head: target}
	case offset != nil && *offset != chainEnd(target):
		return errBadOffset(target.Record.Name, *offset, chainEnd(target))
	}
	return nil
}
