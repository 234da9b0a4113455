package storageledger

import (
	"bytes"
	"context"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/tier2"
)

// OpenOptions describe an open.
type OpenOptions struct {
	Mode tier2.Mode
	// Epoch is the caller's own. Zero takes the next one.
	Epoch int64
	// Token is as in tier2.CreateOptions.
	Token []byte
}

func (o OpenOptions) validate(name string) error {
	knownMode := tier2.ModeWrite <= o.Mode && o.Mode <= tier2.ModeObserve
	if !knownMode || (o.Mode == tier2.ModeObserve && o.Epoch != 0) {
		return errorf(tier2.ErrInvalidArgument, name, "open it to write or to read, or without an epoch to observe")
	}
	return failure.Segment(name).ValidateToken("token", o.Token)
}

// Open returns a handle. With an epoch above the segment's it takes ownership:
// when it returns, the previous owner is fenced and every byte ever acknowledged
// can be read. An equal epoch leaves the live writer alone. A lower one fails
// with ErrNotOwner for ModeWrite, and reads without ownership for ModeRead.
func (s *Store) Open(ctx context.Context, name string, options OpenOptions) (tier2.Handle, error) {
	handle, err := s.open(ctx, name, options)
	if err != nil {
		return tier2.Handle{}, classify.Call(ctx, failure.Segment(name), err)
	}
	return handle, nil
}

func (s *Store) open(ctx context.Context, name string, options OpenOptions) (tier2.Handle, error) {
	handle := tier2.Handle{Name: name, Mode: options.Mode}
	if err := options.validate(name); err != nil {
		return handle, err
	}
	id, err := s.chains.Heads.Resolve(ctx, name, 0)
	if err != nil {
		return handle, err
	}
	handle.Incarnation = id
	if options.Mode == tier2.ModeObserve {
		return handle, nil
	}

	h, epoch, err := s.claim(ctx, name, id, options)
	if err != nil {
		return handle, err
	}
	handle.Epoch = epoch
	if epoch != epochOf(h) {
		if options.Mode == tier2.ModeWrite {
			return handle, errNotOwner(h, epoch)
		}
		return handle, nil
	}

	// An earlier owner's tail is fenced even if the head had this epoch already:
	// whoever claimed the epoch may have died before fencing.
	if tail := h.Record.Tail; tail != nil && cluster.EpochOf(tail.Epoch) != epoch {
		_, _, err = s.chains.FenceTail(ctx, h)
	}
	return handle, err
}

// claim raises the head's epoch to the caller's, if that is higher. From then on the old owner cannot link
// another ledger. It returns the head and the caller's epoch. If that is below the head's, the caller is not
// the owner.
func (s *Store) claim(ctx context.Context, name string, id uint64, options OpenOptions) (head, fencing.Epoch, error) {
	// Two callers that ask for the next epoch may try to store the same one. The token shows whose commit landed.
	token := wire.Token(options.Token)
	var epoch fencing.Epoch
	h, err := s.chains.Heads.Update(ctx, name, id, func(h head) ([]metadata.Op, error) {
		current := epochOf(h)
		if options.Epoch == 0 && bytes.Equal(token, h.Record.ClaimToken) {
			epoch = current
			return nil, catalog.ErrUnchanged
		}
		// A restore without a journal forgets later epochs. Its era is above all of those, so the next epoch starts there.
		floor := fencing.Epoch{Number: max(current.Number, h.Record.Restoration.GetEra())}
		var err error
		epoch, err = floor.Claim(options.Epoch)
		if err != nil {
			return nil, err
		}
		if epoch.Compare(current) <= 0 {
			return nil, catalog.ErrUnchanged
		}
		h.Record.Epoch = epochRecord(epoch)
		h.Record.ClaimToken = token
		return nil, nil
	})
	return h, epoch, err
}
