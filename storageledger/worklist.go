package storageledger

import (
	"context"
	"errors"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/tier2"
)

// workLists returns the lists on which background work must find a segment:
// that of the segments to merge, and that of those with a retention policy.
// A restore writes heads without this package, so internal/backup repeats the rule for retention.
func workLists(r *recordsv1.SegmentHead) (lists []cluster.Tree) {
	if r.ExtentsAdded-r.ExtentsSeen >= mergeAfter {
		lists = append(lists, cluster.Unmerged)
	}
	if r.Policy.GetRetentionBytes() > 0 || r.Policy.GetRetentionAgeMs() > 0 {
		lists = append(lists, cluster.Retained)
	}
	return lists
}

// workThrough calls work for each segment on a work list, with a head that may be stale. If work
// fails because the segment has changed meanwhile, the error is ignored, and the next pass tries again.
func (s *Store) workThrough(ctx context.Context, list cluster.Tree, parallel int, work func(context.Context, head) error) error {
	return list.Each(ctx, s.chains.Metadata, parallel, func(id uint64) error {
		h, err := s.chains.Heads.Peek(ctx, id)
		if errors.Is(err, metadata.ErrNotFound) {
			return nil
		}
		if err == nil {
			err = work(ctx, h)
		}

		// A page of the chain is missing. That is damage, unless the head has changed since it was read.
		if errors.Is(err, cluster.ErrPageMissing) {
			if latest, readErr := s.chains.Heads.Reread(ctx, h); readErr != nil || latest.Version != h.Version {
				err = readErr
			}
		}
		for _, changedMeanwhile := range []error{tier2.ErrNotFound, tier2.ErrTruncated, chain.ErrMisaligned, intents.ErrCollected} {
			if errors.Is(err, changedMeanwhile) {
				return nil
			}
		}
		return classify.Call(ctx, failure.Segment(h.Record.Name), err)
	})
}
