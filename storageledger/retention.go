package storageledger

import (
	"cmp"
	"context"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	defaultRolloverBytes = 256 << 20
	defaultRolloverAge   = time.Hour
	// Retention drops whole extents, so it keeps each to a part of what is retained.
	retentionParts   = 4
	minRetentionPart = 1 << 20
	parallelRetained = 8
)

func rolloverBytes(policy *recordsv1.SegmentPolicy) int64 {
	size := cmp.Or(policy.GetRolloverBytes(), defaultRolloverBytes)
	if retained := policy.GetRetentionBytes(); retained > 0 {
		return min(size, max(retained/retentionParts, minRetentionPart))
	}
	return size
}

func rolloverAge(policy *recordsv1.SegmentPolicy) time.Duration {
	age := cmp.Or(wire.Duration(policy.GetRolloverAgeMs()), defaultRolloverAge)
	return min(age, cmp.Or(retentionPeriod(policy), age))
}

// retentionPeriod is the span of time that one extent should cover, or 0 for any.
func retentionPeriod(policy *recordsv1.SegmentPolicy) time.Duration {
	if policy.GetRetentionAgeMs() == 0 {
		return 0
	}
	return max(wire.Duration(policy.GetRetentionAgeMs())/retentionParts, time.Second)
}

// ApplyRetention truncates each segment as far as its policy allows. A cluster's
// servers do so by themselves.
func (s *Store) ApplyRetention(ctx context.Context) error {
	return s.eachMarked(ctx, cluster.Retained, parallelRetained, s.expire)
}

// expire may start from a stale head: what had expired then still has.
func (s *Store) expire(ctx context.Context, h head) error {
	h, tail, err := s.measureTail(ctx, h)
	if err != nil {
		return err
	}
	keepBytes, keepMs := h.Policy.GetRetentionBytes(), h.Policy.GetRetentionAgeMs()
	length, now, start := h.chainEnd()+tail.Length, time.Now().UnixMilli(), h.StartOffset
	err = s.pages.Walk(ctx, h.Chain, 0, func(offset int64, extent *chain.Link) bool {
		end := h.ChainOffset + offset + extent.Length
		expired := keepBytes > 0 && length-end >= keepBytes || keepMs > 0 && now-extent.ClosedUnixMs > keepMs
		if expired {
			start = end
		}
		return expired
	})
	if err != nil || start <= h.StartOffset {
		return err
	}
	_, err = s.updateHead(ctx, h.Name, h.id, func(h head) ([]metadata.Op, error) {
		if start <= h.StartOffset {
			return nil, catalog.ErrUnchanged
		}
		h.StartOffset = start
		return s.extendChain(ctx, h)
	})
	return err
}
