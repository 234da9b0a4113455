package tier1

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/metadata"
)

// Open creates a log or takes it over. When it returns, the previous owner is
// fenced, and next is the address after every record ever acknowledged.
func (s *Store) Open(ctx context.Context, name string, options OpenOptions) (handle Handle, next int64, err error) {
	log := failure.Log(name)
	if err := options.validate(log); err != nil {
		return Handle{}, 0, err
	}
	options.Token = wire.Token(options.Token)
	h, err := s.claim(ctx, name, options)
	if err != nil {
		return Handle{}, 0, log.ReportChange(ctx, err)
	}
	handle = Handle{Name: name, Incarnation: h.ID, Epoch: h.Record.Epoch}
	if h.Record.Tail != nil {
		if h, _, err = s.settleTail(ctx, h); err != nil {
			return Handle{}, 0, log.ReportChange(ctx, err)
		}
	}
	return handle, chainEnd(h), nil
}

// claim returns a head whose epoch is the caller's. From then on the old owner
// cannot link another ledger.
func (s *Store) claim(ctx context.Context, name string, options OpenOptions) (head, error) {
	id, err := s.heads.Resolve(ctx, name, 0)
	if errors.Is(err, ErrNotFound) && !options.MustExist {
		var named head
		// Creating is claiming. A second claim would take the log back from whoever opened it since.
		if named, err = s.create(ctx, name, options); err == nil && bytes.Equal(named.Record.ClaimToken, options.Token) {
			return named, nil
		}
		id = named.ID
	}
	if err != nil {
		return head{}, err
	}
	h, err := s.heads.Update(ctx, name, id, func(h head) ([]metadata.Op, error) {
		if bytes.Equal(h.Record.ClaimToken, options.Token) {
			return nil, catalog.ErrUnchanged
		}
		h.Record.Epoch, h.Record.ClaimToken = h.Record.Epoch+1, options.Token
		return nil, checkEnabled(h)
	})
	if errors.Is(err, ErrNotFound) && !options.MustExist {
		err = failure.Log(name).Errorf(ErrUnavailable, "it was deleted while being opened; try again")
	}
	return h, err
}

func (s *Store) create(ctx context.Context, name string, options OpenOptions) (head, error) {
	quorum, pool := cmp.Or(options.Quorum, s.ledgers.DefaultQuorum()), cmp.Or(options.Pool, s.config.Pool)
	if err := s.ledgers.CheckPlacement(ctx, quorum, pool); err != nil {
		return head{}, err
	}
	// The floor is read after the name's index page, which a deletion changes too.
	return s.heads.Create(ctx, name, func(uint64) (*recordsv1.LogHead, []metadata.Op, error) {
		floor, _, err := s.epochFloor(ctx)
		return &recordsv1.LogHead{
			FormatVersion: cluster.FormatVersion, Name: name, Epoch: floor + 1, ClaimToken: options.Token, FirstAddress: 1, ChainAddress: 1,
			Quorum: cluster.QuorumRecord(quorum), Pool: pool, RolloverBytes: options.RolloverBytes, CreatedUnixMs: time.Now().UnixMilli(),
		}, nil, err
	})
}

// epochFloor also returns the operation that replaces it, which lacks its data.
func (s *Store) epochFloor(ctx context.Context) (int64, metadata.Op, error) {
	floor := &recordsv1.EpochFloor{}
	version, err := cluster.Get(ctx, s.config.Metadata, cluster.EpochFloorPath, floor)
	if errors.Is(err, metadata.ErrNotFound) {
		return 0, metadata.Create(cluster.EpochFloorPath, nil), nil
	}
	return floor.Epoch, metadata.Set(cluster.EpochFloorPath, nil, version), err
}

// raiseFloor returns the operations to commit with the deletion of a log at epoch.
func (s *Store) raiseFloor(ctx context.Context, epoch int64) ([]metadata.Op, error) {
	floor, replace, err := s.epochFloor(ctx)
	if err != nil || floor >= epoch {
		return nil, err
	}
	replace.Data = cluster.Encode(&recordsv1.EpochFloor{FormatVersion: cluster.FormatVersion, Epoch: epoch})
	return []metadata.Op{replace}, nil
}
