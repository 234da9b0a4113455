package ledger

import (
	"context"
	"errors"
	"fmt"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

// refuseChained returns ErrChained if the ledger belongs to a segment or log.
func (c *Client) refuseChained(ctx context.Context, record *recordsv1.Ledger) error {
	for _, tag := range []string{ledgerref.SegmentTag, ledgerref.LogTag} {
		name, tagged := record.Custom[tag]
		chained := tagged && record.Chained
		// A record of format 1 has no Chained flag. There, a chained ledger shows only by having the tag as its
		// sole custom key, and a program's own ledger may look the same. So search for the ledger where the segment
		// or log would keep it.
		if tagged && record.Identity == 0 && len(record.Custom) == 1 {
			var err error
			chained, err = c.findChained(ctx, record, tag, string(name))
			if err != nil {
				return fmt.Errorf("cannot tell whether ledger %d belongs to the %s %.200q: %w", record.Id, tag, name, err)
			}
		}
		if chained {
			return fmt.Errorf("%w: ledger %d was made for the %s %.200q", ErrChained, record.Id, tag, name)
		}
	}
	return nil
}

// findChained reports whether a ledger of format 1 belongs to a segment or log. Such a ledger starts under an
// intent, is then linked into the segment or log that name identifies, and may later be moved by a concat.
// The checks run in that same order, so they cannot miss a ledger that moves meanwhile.
func (c *Client) findChained(ctx context.Context, record *recordsv1.Ledger, tag, name string) (bool, error) {
	// A ledger that is not linked yet has an intent.
	if _, err := c.store.Get(ctx, cluster.Intents.Path(record.Id)); !errors.Is(err, metadata.ErrNotFound) {
		return err == nil, err
	}
	if linked, err := c.isLinked(ctx, record.Id, tag, name); linked || err != nil {
		return linked, err
	}

	// A concat moves a closed ledger to a segment with another name, which the tag does not show. Recognise
	// such a ledger by its content: the header of every entry that a segment writes has a Label.
	if tag != ledgerref.SegmentTag || record.State != protocol.Closed || record.LastEntry < 0 {
		return false, nil
	}
	entries, err := newReader(c, record).Read(ctx, record.FirstEntry, record.FirstEntry)
	if err != nil {
		return false, err
	}
	header := &recordsv1.SegmentEntryHeader{}
	return cluster.Decode(entries[0].Header, header) == nil && header.Label != nil, nil
}

// head is the record of a segment or of a log.
type head interface {
	cluster.Record
	GetChain() []*chain.Link
	GetTail() *recordsv1.Tail
}

// isLinked reports whether the segment or log of that name has a ledger as its tail or in its chain.
func (c *Client) isLinked(ctx context.Context, id uint64, tag, name string) (bool, error) {
	names, heads := cluster.SegmentNames, cluster.Segments
	var h head = &recordsv1.SegmentHead{}
	if tag == ledgerref.LogTag {
		names, heads = cluster.LogNames, cluster.Logs
		h = &recordsv1.LogHead{}
	}
	headID, err := nameindex.Index{Store: c.store, Root: names}.Lookup(ctx, name)
	if err != nil || headID == 0 {
		return false, err
	}
	if _, err := cluster.Get(ctx, c.store, heads.Path(headID), h); errors.Is(err, metadata.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}

	linked := h.GetTail().GetLedgerId() == id
	err = chain.NewPages(c.store, nil).Walk(ctx, h.GetChain(), 0, func(_ int64, extent *chain.Link) bool {
		linked = linked || extent.GetExtent().GetLedgerId() == id
		return !linked
	})
	return linked, err
}
