package storageledger

import (
	"bytes"
	"context"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/metadata"
)

// Open returns a handle. With an epoch above the segment's it takes ownership:
// when it returns, the previous owner is fenced and every byte ever acknowledged
// can be read. An equal epoch leaves the live writer alone. A lower one fails
// with ErrNotOwner for ModeWrite, and reads without ownership for ModeRead.
func (s *Store) Open(ctx context.Context, name string, options OpenOptions) (Handle, error) {
	handle, err := s.open(ctx, name, options)
	return handle, failure.Segment(name).Report(ctx, err)
}

func (s *Store) open(ctx context.Context, name string, options OpenOptions) (Handle, error) {
	if options.Mode < ModeWrite || options.Mode > ModeObserve || options.Mode == ModeObserve && options.Epoch != 0 {
		return Handle{}, errorf(ErrInvalidArgument, name, "open it to write or to read, or without an epoch to observe")
	}
	if err := failure.Segment(name).ValidateToken("token", options.Token); err != nil {
		return Handle{}, err
	}
	id, err := s.heads.Resolve(ctx, name, 0)
	if err != nil {
		return Handle{}, err
	}
	handle := Handle{Name: name, Incarnation: id, Mode: options.Mode}
	if options.Mode == ModeObserve {
		return handle, nil
	}
	h, epoch, err := s.claim(ctx, name, id, options)
	handle.Epoch = epoch
	switch {
	case err != nil:
	case epoch != h.epoch() && options.Mode == ModeWrite:
		err = errNotOwner(h, epoch)
	// Also at an equal epoch: whoever claimed it may have died before fencing.
	case epoch == h.epoch() && h.Tail != nil && cluster.EpochOf(h.Tail.Epoch) != epoch:
		_, err = s.settleTail(ctx, h)
	}
	if err != nil {
		return Handle{}, err
	}
	return handle, nil
}

// claim raises the head's epoch to the caller's, if that is higher. From then on
// the old owner cannot link another ledger.
func (s *Store) claim(ctx context.Context, name string, id uint64, options OpenOptions) (head, fencing.Epoch, error) {
	// Two callers can write the same next epoch; the token shows whose landed.
	token := wire.Token(options.Token)
	var epoch fencing.Epoch
	h, err := s.updateHead(ctx, name, id, func(h head) ([]metadata.Op, error) {
		if options.Epoch == 0 && bytes.Equal(token, h.ClaimToken) {
			epoch = h.epoch()
			return nil, catalog.ErrUnchanged
		}
		var err error
		if epoch, err = (fencing.Epoch{Number: max(h.epoch().Number, h.Restoration.GetEra())}).Claim(options.Epoch); err != nil {
			return nil, err
		}
		if epoch.Compare(h.epoch()) <= 0 {
			return nil, catalog.ErrUnchanged
		}
		h.Epoch, h.ClaimToken = epochRecord(epoch), token
		return nil, nil
	})
	return h, epoch, err
}

func errNotOwner(h head, epoch fencing.Epoch) *Error {
	return errorf(ErrNotOwner, h.Name, "epoch %v owns it, not %v; stop writing, or open it with a higher epoch", h.epoch(), epoch)
}
