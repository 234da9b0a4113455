package storageledger

import (
	"bytes"
	"cmp"
	"context"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/metadata"
)

// Create makes an empty segment and returns a write handle. It makes none that
// the cluster could not write to now.
func (s *Store) Create(ctx context.Context, name string, options CreateOptions) (Handle, error) {
	handle, err := s.create(ctx, name, options)
	return handle, failure.Segment(name).ReportChange(ctx, err)
}

func (s *Store) create(ctx context.Context, name string, options CreateOptions) (Handle, error) {
	epoch, err := fencing.Epoch{}.Claim(options.Epoch)
	if err := cmp.Or(options.Validate(name), err); err != nil {
		return Handle{}, err
	}
	record := &recordsv1.SegmentHead{
		FormatVersion: cluster.FormatVersion, Name: name, Epoch: epochRecord(epoch), CreateToken: wire.Token(options.Token),
		Attributes: options.Attributes, CreatedUnixMs: time.Now().UnixMilli(),
		Policy: &recordsv1.SegmentPolicy{
			Quorum: cluster.QuorumRecord(cmp.Or(options.Quorum, s.ledgers.DefaultQuorum())), Pool: cmp.Or(options.Pool, s.config.Pool),
			RolloverBytes: options.RolloverBytes, RolloverAgeMs: wire.Milliseconds(options.RolloverAge),
			RetentionBytes: options.RetentionBytes, RetentionAgeMs: wire.Milliseconds(options.RetentionAge),
		},
	}
	once := named(record.CreateToken, epoch, "create %d/%d/%d %q %d %d %d %d %x", options.Quorum.Ensemble, options.Quorum.Write, options.Quorum.Ack,
		options.Pool, options.RolloverBytes, options.RolloverAge, options.RetentionBytes, options.RetentionAge, options.Attributes)
	once.AddTo(record)
	// A name that is taken is reported ahead of a lack of bookies.
	unwritable := s.ledgers.CheckPlacement(ctx, cluster.QuorumOf(record.Policy.Quorum), record.Policy.Pool)
	found, err := s.heads.Create(ctx, name, func(id uint64) (_ *recordsv1.SegmentHead, ops []metadata.Op, _ error) {
		for _, marker := range (head{SegmentHead: record, id: id}).markers() {
			ops = append(ops, metadata.Create(marker, nil))
		}
		return record, ops, unwritable
	})
	if err != nil {
		return Handle{}, err
	}
	if !bytes.Equal(found.Record.CreateToken, record.CreateToken) || once.Check(found.Record) == receipts.Reused {
		return Handle{}, errorf(ErrExists, name, "append to it, or choose another name")
	}
	return Handle{Name: name, Incarnation: found.ID, Epoch: epoch, Mode: ModeWrite}, nil
}

// Validate checks what needs no cluster to check.
func (o CreateOptions) Validate(name string) error {
	segment := failure.Segment(name)
	err := cmp.Or(segment.ValidateName(), segment.ValidateToken("token", o.Token), placement.ValidatePool(o.Pool), validateAttributes(name, o.Attributes))
	if err == nil && o.Quorum != (fencing.Quorum{}) {
		err = o.Quorum.Validate()
	}
	switch {
	case err != nil:
		return segment.Classify(err)
	case o.RolloverBytes < 0 || o.RolloverAge < 0 || o.RetentionBytes < 0 || o.RetentionAge < 0:
		return errorf(ErrInvalidArgument, name, "a size or age for rollover or retention cannot be negative")
	}
	return nil
}
