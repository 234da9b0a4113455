package storageledger

import (
	"context"
	"time"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

// Info sees every acknowledged byte and never changes the owner. An incarnation
// of 0 stands for whichever segment has the name now.
func (s *Store) Info(ctx context.Context, name string, incarnation uint64) (info Info, err error) {
	h, err := s.heads.Find(ctx, name, incarnation)
	if err == nil {
		info, err = s.describe(ctx, h)
	}
	return info, failure.Segment(name).Report(ctx, err)
}

func (s *Store) describe(ctx context.Context, stored storedHead) (Info, error) {
	h, tail, err := s.measureTail(ctx, headOf(stored))
	if err != nil {
		return Info{}, err
	}
	return infoOf(h, tail), nil
}

func infoOf(h head, tail tails.State) Info {
	_, unfinished := h.Attributes[UnfinishedAttribute]
	return Info{
		Name: h.Name, Incarnation: h.id, Length: h.chainEnd() + tail.Length, StartOffset: h.StartOffset, Epoch: h.epoch(), Sealed: h.Sealed,
		Quorum: cluster.QuorumOf(h.Policy.GetQuorum()), Pool: h.Policy.GetPool(), Extents: chain.Extents(h.Chain) + min(1, tail.Length),
		RetentionBytes: h.Policy.GetRetentionBytes(), RetentionAge: wire.Duration(h.Policy.GetRetentionAgeMs()),
		RolloverBytes: h.Policy.GetRolloverBytes(), RolloverAge: wire.Duration(h.Policy.GetRolloverAgeMs()),
		Attributes: h.Attributes, Unfinished: unfinished, Created: time.UnixMilli(h.CreatedUnixMs),
	}
}

// ClusterFormat returns the cluster's format version, for callers whose own records depend on it.
func (s *Store) ClusterFormat(ctx context.Context) (uint32, error) {
	record, err := cluster.Read(ctx, s.config.Metadata)
	return record.GetFormatVersion(), err
}

// Exists reports whether a segment has the name.
func (s *Store) Exists(ctx context.Context, name string) (bool, error) {
	id, err := s.heads.Lookup(ctx, name)
	return id != 0, failure.Segment(name).Report(ctx, err)
}

// List describes, in order and without their attributes, up to limit segments
// whose names start with prefix and sort above after. A limit of 0 means MaxPage.
// next is the following page's after, or empty on the last.
func (s *Store) List(ctx context.Context, prefix, after string, limit int) (page []Info, next string, err error) {
	page, next, err = catalog.List(ctx, s.heads, prefix, after, limit, func(ctx context.Context, h storedHead) (Info, error) {
		info, err := s.describe(ctx, h)
		info.Attributes = nil
		return info, err
	}, func(name string, h storedHead) Info {
		info := infoOf(headOf(h), tails.Empty)
		info.Name, info.Length, info.Attributes = name, -1, nil
		return info
	})
	return page, next, failure.Segment(prefix).Report(ctx, err)
}
