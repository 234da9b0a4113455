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
)

const (
	// mergeAfter is how many new extents make a segment worth a look.
	mergeAfter = 8
	// smallExtent is the size from which an extent is left as it is.
	smallExtent    = 8 << 20
	maxRunExtents  = 256
	parallelMerges = 2
)

func (h head) awaitsMerge() bool { return h.ExtentsAdded-h.ExtentsSeen >= mergeAfter }

// Merge rewrites runs of small extents as one ledger each, so that the number of
// ledgers follows the bytes stored. Owners and readers do not notice. A
// cluster's servers do so by themselves.
func (s *Store) Merge(ctx context.Context) error {
	return s.eachMarked(ctx, cluster.Unmerged, parallelMerges, s.mergeSegment)
}

// run is neighbouring small extents.
type run struct {
	offset  int64
	extents []*chain.Link
	// growing is set if more could have joined it, now or later.
	growing bool
}

func (r run) end() int64 { return r.offset + chain.Length(r.extents) }

// worthMerging leaves out the head of a growing run while that outweighs the
// rest. A byte is then copied only when its extent at least doubles.
func (r run) worthMerging() run {
	for r.growing && len(r.extents) > 0 && r.extents[0].Length > chain.Length(r.extents[1:]) {
		r.offset, r.extents = r.offset+r.extents[0].Length, r.extents[1:]
	}
	return r
}

// nextRun finds the first run between from and end. It has no extents if there is none.
func (s *Store) nextRun(ctx context.Context, h head, from, end int64) (run, error) {
	small, period := min(smallExtent, rolloverBytes(h.Policy)/2), retentionPeriod(h.Policy).Milliseconds()
	r, size := run{offset: end, growing: true}, int64(0)
	err := s.pages.Walk(ctx, h.Chain, from-h.ChainOffset, func(offset int64, extent *chain.Link) bool {
		switch offset += h.ChainOffset; {
		case offset >= end || len(r.extents) == maxRunExtents:
			return false
		case len(r.extents) == 0 && extent.Length >= small:
			return true
		case len(r.extents) == 0:
			r.offset = offset
		// Merged bytes are as young as their youngest, so retention needs periods kept apart.
		case extent.Length >= small || size+extent.Length > 2*small ||
			period > 0 && extent.ClosedUnixMs/period != r.extents[0].ClosedUnixMs/period:
			r.growing = false
			return false
		}
		r.extents, size = append(r.extents, extent), size+extent.Length
		return true
	})
	return r, err
}

// mergeSegment goes no further than the chain reached at first, however fast that grows.
func (s *Store) mergeSegment(ctx context.Context, h head) error {
	added, from, end := h.ExtentsAdded, h.MergedBefore, h.chainEnd()
	for {
		r, err := s.nextRun(ctx, h, from, end)
		if err != nil {
			return err
		}
		if part := r.worthMerging(); len(part.extents) > 1 {
			from = r.offset
			if h, err = s.rewrite(ctx, h, part); err != nil {
				return err
			}
		} else if from = r.end(); from >= end {
			from = r.offset
			break
		}
	}
	_, err := s.updateHead(ctx, h.Name, h.id, func(h head) ([]metadata.Op, error) {
		h.ExtentsSeen, h.MergedBefore = max(h.ExtentsSeen, added), max(h.MergedBefore, from)
		return nil, nil
	})
	return err
}

// rewrite puts a copy in the place of a run. The bytes at an offset never
// change, so the copy is good for whichever extents have that place by then.
func (s *Store) rewrite(ctx context.Context, h head, r run) (head, error) {
	everyReplica := cluster.QuorumOf(h.Policy.GetQuorum())
	everyReplica.Ack = everyReplica.Write
	if err := s.ledgers.CheckPlacement(ctx, everyReplica, h.Policy.GetPool()); err != nil {
		return h, err
	}
	data, err := s.readRun(ctx, h, r)
	if err != nil {
		return h, err
	}
	writer, err := intents.CreateLedger(ctx, s.ledgers, h.Policy.GetQuorum(), h.Policy.GetPool(), ledgerref.SegmentTag, h.Name)
	if err != nil {
		return h, err
	}
	merged := chain.Extent(writer.Ref(), int64(len(data)), 0)
	for _, extent := range r.extents {
		merged.ClosedUnixMs = max(merged.ClosedUnixMs, extent.ClosedUnixMs)
	}
	if err = s.fill(ctx, writer, h, r.offset, data); err == nil {
		// Should an attempt land unanswered, the next one finds the intent consumed.
		h, err = s.updateHead(ctx, h.Name, h.id, func(h head) (ops []metadata.Op, err error) {
			edit := s.pages.Edit(ctx, h.Chain)
			edit.Replace(r.offset-h.ChainOffset, merged)
			h.Chain, ops, err = edit.Finish()
			return append(ops, intents.Link(writer.Ref().ID)), err
		})
	}
	if err != nil {
		intents.GiveUp(ctx, s.config.Metadata, writer)
	}
	return h, err
}

func (s *Store) readRun(ctx context.Context, h head, r run) ([]byte, error) {
	data := make([]byte, 0, chain.Length(r.extents))
	cursor, err := s.NewCursor(ctx, Handle{Name: h.Name, Incarnation: h.id}, r.offset, int64(cap(data)))
	for err == nil && len(data) < cap(data) {
		var piece []byte
		piece, err = cursor.Next(ctx)
		data = append(data, piece...)
	}
	if errors.Is(err, io.EOF) {
		err = errorf(ErrCorrupt, h.Name, "it ends before offset %d", r.end())
	}
	return data, err
}

// fill fails unless every replica has all of data: a merge must not cost redundancy.
func (s *Store) fill(ctx context.Context, writer ledgerapi.Writer, h head, offset int64, data []byte) error {
	label := h.label(writer.Ref(), offset, 0)
	header := &recordsv1.SegmentEntryHeader{FormatVersion: cluster.FormatVersion, Label: h.firstLabel(label)}
	for payload := range slices.Chunk(data, entryBytes) {
		header.CompleteLength += int64(len(payload))
		if err := writer.AppendAsync(ctx, cluster.Encode(header), payload, nil); err != nil {
			return err
		}
		header.Label = label
	}
	if err := writer.Close(ctx); err != nil {
		return err
	}
	info, err := s.ledgers.Info(ctx, writer.Ref())
	if err == nil && len(info.Gaps) > 0 {
		return fmt.Errorf("%w: merging waits for bookie %s", ledger.ErrTooFewBookies, info.Gaps[0].Member.ID)
	}
	return err
}
