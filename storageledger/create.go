package storageledger

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/tier2"
)

// Create makes an empty segment and returns a write handle. It fails if the
// cluster does not have the bookies to write to such a segment now.
func (s *Store) Create(ctx context.Context, name string, options tier2.CreateOptions) (tier2.Handle, error) {
	handle, err := s.create(ctx, name, options)
	return handle, classify.Change(ctx, failure.Segment(name), err)
}

func (s *Store) create(ctx context.Context, name string, options tier2.CreateOptions) (tier2.Handle, error) {
	if err := options.Validate(name); err != nil {
		return tier2.Handle{}, err
	}
	epoch, err := fencing.Epoch{}.Claim(options.Epoch)
	if err != nil {
		return tier2.Handle{}, err
	}

	quorum := cmp.Or(options.Quorum, s.chains.Ledgers.DefaultQuorum())
	pool := cmp.Or(options.Pool, s.chains.DefaultPool)
	record := &recordsv1.SegmentHead{
		FormatVersion: cluster.Format1,
		Name:          name,
		Epoch:         epochRecord(epoch),
		CreateToken:   wire.Token(options.Token),
		Attributes:    options.Attributes,
		CreatedUnixMs: time.Now().UnixMilli(),
		Policy: &recordsv1.SegmentPolicy{
			Quorum:         cluster.QuorumRecord(quorum),
			Pool:           pool,
			RolloverBytes:  options.RolloverBytes,
			RolloverAgeMs:  wire.Milliseconds(options.RolloverAge),
			RetentionBytes: options.RetentionBytes,
			RetentionAgeMs: wire.Milliseconds(options.RetentionAge),
		},
	}
	change := newChange(record.CreateToken, epoch, "create %d/%d/%d %q %d %d %d %d %x",
		options.Quorum.Ensemble, options.Quorum.Write, options.Quorum.Ack, options.Pool,
		options.RolloverBytes, options.RolloverAge, options.RetentionBytes, options.RetentionAge, options.Attributes)
	change.AddTo(record)
	record = proto.CloneOf(record) // the catalog may still use it once this call is cancelled

	// The catalog asks for the record only if the name is free. So ErrExists is reported ahead of a lack of bookies.
	placementErr := s.chains.Ledgers.CheckPlacement(ctx, quorum, pool)
	found, err := s.chains.Heads.Create(ctx, name, func() (*recordsv1.SegmentHead, error) { return record, placementErr })
	if err != nil {
		return tier2.Handle{}, err
	}
	isOurs := bytes.Equal(found.Record.CreateToken, record.CreateToken) && change.Check(found.Record) != receipts.Reused
	if !isOurs {
		return tier2.Handle{}, errorf(tier2.ErrExists, name, "append to it, or choose another name")
	}
	return tier2.Handle{Name: name, Incarnation: found.ID, Epoch: epoch, Mode: tier2.ModeWrite}, nil
}
