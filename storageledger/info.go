package storageledger

import (
	"context"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/tier2"
)

// Info describes a segment. It counts every acknowledged byte, and never changes the owner.
// An incarnation of 0 stands for whichever segment has the name now.
func (s *Store) Info(ctx context.Context, name string, incarnation uint64) (tier2.Info, error) {
	var info tier2.Info
	h, err := s.chains.Heads.Find(ctx, name, incarnation)
	if err == nil {
		info, err = s.describe(ctx, h)
	}
	return info, classify.Call(ctx, failure.Segment(name), err)
}

func (s *Store) describe(ctx context.Context, h head) (tier2.Info, error) {
	h, tail, err := s.chains.MeasureTail(ctx, h)
	if err != nil {
		return tier2.Info{}, err
	}
	return infoOf(h, tail), nil
}

func infoOf(h head, tail tails.State) tier2.Info {
	r := h.Record
	extents := chain.Extents(r.Chain)
	if tail.Length > 0 {
		extents++
	}
	_, unfinished := r.Attributes[tier2.UnfinishedAttribute]
	return tier2.Info{
		Name:           r.Name,
		Incarnation:    h.ID,
		Length:         chainEnd(h) + tail.Length,
		StartOffset:    r.StartOffset,
		Epoch:          epochOf(h),
		Sealed:         r.Sealed,
		Quorum:         cluster.QuorumOf(r.Policy.GetQuorum()),
		Pool:           r.Policy.GetPool(),
		Extents:        extents,
		RetentionBytes: r.Policy.GetRetentionBytes(),
		RetentionAge:   wire.Duration(r.Policy.GetRetentionAgeMs()),
		RolloverBytes:  r.Policy.GetRolloverBytes(),
		RolloverAge:    wire.Duration(r.Policy.GetRolloverAgeMs()),
		Attributes:     r.Attributes,
		Unfinished:     unfinished,
		Created:        time.UnixMilli(r.CreatedUnixMs),
	}
}

// CheckWriter fails with tier2.ErrNotOwner if a later owner than that of handle may have had a write acknowledged
// before the call. While the handle's owner has a tail open, it asks the bookies and not the metadata store.
func (s *Store) CheckWriter(ctx context.Context, handle tier2.Handle) error {
	if s.chains.IsTailOf(ctx, handle.Name, handle.Incarnation, handle.Epoch) {
		return nil
	}
	h, err := s.chains.Heads.Read(ctx, handle.Name, handle.Incarnation)
	if err == nil {
		err = checkOwner(h, handle)
	}
	return classify.Call(ctx, failure.Segment(handle.Name), err)
}

// ClusterFormat returns the cluster's format version. It is for callers that
// store records of their own in segments, in a form that depends on it.
func (s *Store) ClusterFormat(ctx context.Context) (uint32, error) {
	record, err := cluster.Read(ctx, s.chains.Metadata)
	return record.GetFormatVersion(), err
}

// Exists reports whether a segment has the name.
func (s *Store) Exists(ctx context.Context, name string) (bool, error) {
	id, err := s.chains.Heads.Lookup(ctx, name)
	return id != 0, classify.Call(ctx, failure.Segment(name), err)
}

// List describes, in order and without their attributes, up to limit segments whose names start
// with prefix and sort above after. A limit of 0 means the most there can be, 1,000.
// next is the value of after for the following page, or empty if this page is the last.
func (s *Store) List(ctx context.Context, prefix, after string, limit int) (page []tier2.Info, next string, err error) {
	page, next, err = catalog.List(ctx, s.chains.Heads, prefix, after, limit, catalog.Describer[*recordsv1.SegmentHead, tier2.Info]{
		Full: func(ctx context.Context, h head) (tier2.Info, error) {
			info, err := s.describe(ctx, h)
			info.Attributes = nil
			return info, err
		},
		Damaged: func(name string, h head) tier2.Info {
			info := infoOf(h, tails.Empty)
			info.Name = name
			info.Length = -1
			info.Attributes = nil
			return info
		},
	})
	return page, next, classify.Call(ctx, failure.Segment(prefix), err)
}
