package storageledger

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/tier2"
)

const (
	// mergeAfter is how many new extents put a segment on the merger's work list.
	mergeAfter = 8
	// An extent of smallExtent bytes or more is never merged, and a merged one has at most twice that.
	smallExtent = 8 << 20
	// maxSpanExtents bounds the extents that one merge replaces, and so the size of its transaction.
	maxSpanExtents = 256
	// parallelMerges is how many segments are merged at once. Each merge holds its bytes in memory.
	parallelMerges = 2
)

// Merge rewrites neighbouring small extents as one ledger, so that the number of ledgers grows with the bytes
// stored and not with the number of concats and takeovers. Owners and readers do not notice.
// A cluster's servers call it by themselves.
func (s *Store) Merge(ctx context.Context) error {
	return s.workThrough(ctx, cluster.Unmerged, parallelMerges, s.mergeSegment)
}

// span is a stretch of neighbouring small extents.
type span struct {
	offset  int64
	extents []*chain.Link
	// growing is set if further extents could join the span, now or later.
	growing bool
}

func (p span) end() int64 { return p.offset + chain.Length(p.extents) }

// worthMerging returns the part of the span to merge now. A growing span will be merged again, so its
// first extent is left out while that is larger than all the rest. Otherwise the result of
// one merge would be copied again each time a few small extents had joined it.
func (p span) worthMerging() span {
	for p.growing && len(p.extents) > 0 && p.extents[0].Length > chain.Length(p.extents[1:]) {
		p.offset += p.extents[0].Length
		p.extents = p.extents[1:]
	}
	return p
}

// nextSpan finds the first span between the offsets from and end. If there is none, it returns an empty span at end.
func (s *Store) nextSpan(ctx context.Context, h head, from, end int64) (span, error) {
	record := h.Record
	small := min(smallExtent, rolloverBytes(record.Policy)/2)
	// Retention counts merged bytes as young as their youngest. So extents of different periods stay apart.
	period := retentionPeriod(record.Policy).Milliseconds()
	samePeriod := func(a, b *chain.Link) bool { return period == 0 || a.ClosedUnixMs/period == b.ClosedUnixMs/period }

	found := span{offset: end, growing: true}
	var size int64
	err := s.chains.Pages.Walk(ctx, record.Chain, from-record.ChainOffset, func(offsetInChain int64, extent *chain.Link) bool {
		offset := record.ChainOffset + offsetInChain
		switch {
		case offset >= end || len(found.extents) == maxSpanExtents:
			return false
		case len(found.extents) == 0 && extent.Length >= small:
			return true // the span has not begun yet
		case len(found.extents) == 0:
			found.offset = offset
		case extent.Length >= small || size+extent.Length > 2*small || !samePeriod(extent, found.extents[0]):
			found.growing = false
			return false
		}
		found.extents = append(found.extents, extent)
		size += extent.Length
		return true
	})
	return found, err
}

// mergeSegment merges one span after another. It leaves alone the extents that are added meanwhile,
// so that a segment which grows fast cannot occupy the merger for ever.
func (s *Store) mergeSegment(ctx context.Context, h head) error {
	added := h.Record.ExtentsAdded
	from, end := h.Record.MergedBefore, chainEnd(h)
	for {
		found, err := s.nextSpan(ctx, h, from, end)
		if err != nil {
			return err
		}
		// After a merge the search resumes at the same offset, since the new extent may be worth merging again.
		// For the same reason the next pass resumes at the last span, whose offset is stored as MergedBefore.
		from = found.offset
		if part := found.worthMerging(); len(part.extents) > 1 {
			h, err = s.rewrite(ctx, h, part)
			if err != nil {
				return err
			}
			continue
		}
		if found.end() >= end {
			break
		}
		from = found.end()
	}

	_, err := s.chains.Heads.Update(ctx, h.Record.Name, h.ID, func(latest head) ([]metadata.Op, error) {
		latest.Record.ExtentsSeen = max(latest.Record.ExtentsSeen, added)
		latest.Record.MergedBefore = max(latest.Record.MergedBefore, from)
		return nil, nil
	})
	return err
}

// rewrite copies a span into one new ledger, and puts that in its place. The bytes at an offset
// never change, so the copy may replace whichever extents hold those offsets by then.
func (s *Store) rewrite(ctx context.Context, h head, p span) (head, error) {
	policy := h.Record.Policy
	everyReplica := cluster.QuorumOf(policy.GetQuorum())
	everyReplica.Ack = everyReplica.Write
	if err := s.chains.Ledgers.CheckPlacement(ctx, everyReplica, policy.GetPool()); err != nil {
		return h, err
	}
	data, err := s.readSpan(ctx, h, p)
	if err != nil {
		return h, err
	}

	options := ledger.CreateOptions{Quorum: cluster.QuorumOf(policy.GetQuorum()), Pool: policy.GetPool()}
	writer, err := intents.CreateLedger(ctx, s.chains.Ledgers, options, ledgerref.SegmentTag, h.Record.Name)
	if err != nil {
		return h, err
	}
	err = s.fill(ctx, writer, newLabels(h, writer.Ref(), p.offset, 0), data)
	if err == nil {
		h, err = s.replaceSpan(ctx, h, p, writer.Ref())
	}
	if err != nil {
		intents.GiveUp(ctx, s.chains.Metadata, writer)
	}
	return h, err
}

// replaceSpan links a ledger in the place of the span that it is a copy of. If an attempt
// lands and its reply is lost, the next one fails harmlessly, because the ledger's intent is gone.
func (s *Store) replaceSpan(ctx context.Context, h head, p span, copied ledgerref.Ref) (head, error) {
	merged := chain.Extent(copied, chain.Length(p.extents), 0)
	for _, extent := range p.extents {
		merged.ClosedUnixMs = max(merged.ClosedUnixMs, extent.ClosedUnixMs)
	}
	return s.chains.Heads.Update(ctx, h.Record.Name, h.ID, func(latest head) ([]metadata.Op, error) {
		current := getChain(latest.Record)
		edit := s.chains.Pages.Edit(ctx, current.Links)
		edit.Replace(p.offset-current.Base, merged)
		links, ops, err := edit.Finish()
		if err != nil {
			return nil, s.chains.Heads.UnlessStale(ctx, latest, err)
		}
		current.Links = links
		setChain(latest.Record, current)
		return append(ops, intents.Link(copied.ID)), nil
	})
}

func (s *Store) readSpan(ctx context.Context, h head, p span) ([]byte, error) {
	length := chain.Length(p.extents)
	// The copy must not go by a cached head, since one from before a salvage has other bytes at these offsets.
	const beyondAnyStart = ToEnd
	cursor, err := s.NewCursorAfter(ctx, tier2.Handle{Name: h.Record.Name, Incarnation: h.ID}, p.offset, length, beyondAnyStart)
	if err != nil {
		return nil, err
	}
	data := make([]byte, length)
	_, err = cursor.ReadFull(ctx, data)
	if errors.Is(err, io.EOF) {
		err = errorf(tier2.ErrCorrupt, h.Record.Name, "it ends before offset %d", p.end())
	}
	return data, err
}

// fill writes data to a ledger and closes it. It fails unless every replica has all of
// the data, because a merge must not leave fewer copies than there were.
func (s *Store) fill(ctx context.Context, writer ledgerapi.Writer, labels labels, data []byte) error {
	header := &recordsv1.SegmentEntryHeader{FormatVersion: cluster.Format1, Label: labels.first}
	for payload := range slices.Chunk(data, entryBytes) {
		header.CompleteLength += int64(len(payload))
		if err := writer.AppendAsync(ctx, cluster.Encode(header), payload, nil); err != nil {
			return err
		}
		header.Label = labels.later
	}
	if err := writer.Close(ctx); err != nil {
		return err
	}

	info, err := s.chains.Ledgers.Info(ctx, writer.Ref())
	if err == nil && len(info.Gaps) > 0 {
		return fmt.Errorf("%w: merging waits for bookie %s", ledger.ErrTooFewBookies, info.Gaps[0].Member.ID)
	}
	return err
}
