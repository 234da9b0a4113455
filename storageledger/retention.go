package storageledger

import (
	"cmp"
	"context"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// Retention drops only whole extents. To keep the excess small, a segment with retention rolls over
	// at 1/retentionParts of the size or age that it retains, but not below these two minimums.
	retentionParts     = 4
	minRetentionPart   = 1 << 20
	minRetentionPeriod = time.Second

	parallelRetained = 8
)

// rolloverBytes is the size at which a segment's tail rolls over.
func rolloverBytes(policy *recordsv1.SegmentPolicy) int64 {
	size := cmp.Or(policy.GetRolloverBytes(), lifecycle.DefaultRolloverBytes)
	if retained := policy.GetRetentionBytes(); retained > 0 {
		return min(size, max(retained/retentionParts, minRetentionPart))
	}
	return size
}

// rolloverAge is the age at which a segment's tail rolls over.
func rolloverAge(policy *recordsv1.SegmentPolicy) time.Duration {
	age := cmp.Or(wire.Duration(policy.GetRolloverAgeMs()), lifecycle.DefaultRolloverAge)
	if period := retentionPeriod(policy); period > 0 {
		return min(age, period)
	}
	return age
}

// retentionPeriod is the longest time that one extent should cover, or 0 if the segment has no retention by age.
func retentionPeriod(policy *recordsv1.SegmentPolicy) time.Duration {
	if policy.GetRetentionAgeMs() == 0 {
		return 0
	}
	return max(wire.Duration(policy.GetRetentionAgeMs())/retentionParts, minRetentionPeriod)
}

// ApplyRetention truncates each segment as far as its policy allows. A cluster's servers call it by themselves.
func (s *Store) ApplyRetention(ctx context.Context) error {
	return s.workThrough(ctx, cluster.Retained, parallelRetained, s.expire)
}

// expire drops the extents that are too old, or too far from the end. A stale
// head does no harm here, because what had expired then has still expired.
func (s *Store) expire(ctx context.Context, h head) error {
	h, tail, err := s.chains.MeasureTail(ctx, h)
	if err != nil {
		return err
	}
	record := h.Record
	keepBytes, keepMs := record.Policy.GetRetentionBytes(), record.Policy.GetRetentionAgeMs()
	length := s.chains.End(h, tail)
	now := time.Now().UnixMilli()

	start := record.StartOffset
	err = s.chains.Pages.Walk(ctx, record.Chain, 0, func(offsetInChain int64, extent *chain.Link) bool {
		end := record.ChainOffset + offsetInChain + extent.Length
		tooFar := keepBytes > 0 && length-end >= keepBytes
		tooOld := keepMs > 0 && now-extent.ClosedUnixMs > keepMs
		if !tooFar && !tooOld {
			return false
		}
		start = end
		return true
	})
	if err != nil || start <= record.StartOffset {
		return err
	}

	_, err = s.chains.Heads.Update(ctx, record.Name, h.ID, func(latest head) ([]metadata.Op, error) {
		if start <= latest.Record.StartOffset {
			return nil, catalog.ErrUnchanged
		}
		return s.chains.MoveStart(ctx, latest, start)
	})
	return err
}
