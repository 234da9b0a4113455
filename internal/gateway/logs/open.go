package logs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/tier1"
)

// Handle is what one Open gives its caller. It is a plain value, good on any gateway.
type Handle struct {
	Name string
	// Incarnation is the head's id. It tells the log from earlier and later ones of its name.
	Incarnation uint64
	// Epoch is above that of every earlier owner of the name.
	Epoch int64
}

// Open creates a log or takes it over. When it returns, the previous owner is
// fenced, and next is the address after every record ever acknowledged.
func (s *Store) Open(ctx context.Context, name string, options tier1.OpenOptions) (handle Handle, next int64, err error) {
	if err := options.Validate(name); err != nil {
		return Handle{}, 0, err
	}
	options.Token = wire.Token(options.Token)
	h, err := s.claim(ctx, name, options)
	if err != nil {
		return Handle{}, 0, classify.Change(ctx, failure.Log(name), err)
	}
	// The handle has the epoch that was claimed. The head may show a later one after the fencing.
	handle = Handle{Name: name, Incarnation: h.ID, Epoch: h.Record.Epoch}

	if h.Record.Tail != nil {
		h, _, err = s.chains.FenceTail(ctx, h)
		if err != nil {
			return Handle{}, 0, classify.Change(ctx, failure.Log(name), err)
		}
	}
	return handle, chainEnd(h), nil
}

// claim returns a head whose epoch is the caller's. From then on the old owner cannot link another ledger.
func (s *Store) claim(ctx context.Context, name string, options tier1.OpenOptions) (head, error) {
	isOurs := func(h head) bool { return bytes.Equal(h.Record.ClaimToken, options.Token) }
	id, err := s.chains.Heads.Resolve(ctx, name, 0)
	if errors.Is(err, failure.ErrNotFound) && !options.MustExist {
		var found head
		found, err = s.create(ctx, name, options)
		// The creator is the first owner. Claiming again would take the log back from whoever has opened it since.
		if err == nil && isOurs(found) {
			return found, nil
		}
		id = found.ID
	}
	if err != nil {
		return head{}, err
	}

	h, err := s.chains.Heads.Update(ctx, name, id, func(h head) ([]metadata.Op, error) {
		if isOurs(h) {
			return nil, catalog.ErrUnchanged
		}
		takeNextEpoch(h, options.Token)
		return nil, checkEnabled(h)
	})
	if errors.Is(err, failure.ErrNotFound) && !options.MustExist {
		return head{}, errorf(failure.ErrUnavailable, name, "it was deleted while being opened; try again")
	}
	return h, err
}

// create makes a log unless the name is taken. It returns the head that has the name afterwards, which may be
// one that another caller has just created.
func (s *Store) create(ctx context.Context, name string, options tier1.OpenOptions) (head, error) {
	quorum := cmp.Or(options.Quorum, s.chains.Ledgers.DefaultQuorum())
	pool := cmp.Or(options.Pool, s.chains.DefaultPool)
	if err := s.chains.Ledgers.CheckPlacement(ctx, quorum, pool); err != nil {
		return head{}, err
	}
	token := bytes.Clone(options.Token) // the catalog may still use it once this call is cancelled
	return s.chains.Heads.Create(ctx, name, func() (*recordsv1.LogHead, error) {
		// The catalog has read the name's index page by now. If a log of this name is deleted
		// after that, the page changes and the creation starts over, so this floor is high enough.
		floor, _, err := s.readEpochFloor(ctx)
		if err != nil {
			return nil, err
		}
		return &recordsv1.LogHead{
			FormatVersion: cluster.Format1,
			Name:          name,
			Epoch:         floor + 1,
			ClaimToken:    token,
			FirstAddress:  1,
			ChainAddress:  1,
			Quorum:        cluster.QuorumRecord(quorum),
			Pool:          pool,
			RolloverBytes: options.RolloverBytes,
			CreatedUnixMs: time.Now().UnixMilli(),
		}, nil
	})
}

// readEpochFloor returns the highest epoch that any deleted log had. New logs start above it, so that
// the epochs of a name ascend even across a deletion. version is nil if no log was ever deleted.
func (s *Store) readEpochFloor(ctx context.Context) (floor int64, version *int64, _ error) {
	record := &recordsv1.EpochFloor{}
	stored, err := cluster.Get(ctx, s.chains.Metadata, cluster.EpochFloorPath, record)
	if errors.Is(err, metadata.ErrNotFound) {
		return 0, nil, nil
	}
	return record.Epoch, &stored, err
}

// raiseEpochFloor returns the operations to commit with the deletion of a log at epoch.
func (s *Store) raiseEpochFloor(ctx context.Context, epoch int64) ([]metadata.Op, error) {
	floor, version, err := s.readEpochFloor(ctx)
	if err != nil || floor >= epoch {
		return nil, err
	}
	raised := cluster.Encode(&recordsv1.EpochFloor{FormatVersion: cluster.Format1, Epoch: epoch})
	if version == nil {
		return []metadata.Op{metadata.Create(cluster.EpochFloorPath, raised)}, nil
	}
	return []metadata.Op{metadata.Set(cluster.EpochFloorPath, raised, *version)}, nil
}
