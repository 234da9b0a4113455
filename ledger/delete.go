package ledger

import (
	"context"
	"errors"
	"fmt"
	"sync"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

// Delete removes a ledger, fencing its writer first if it is open. A bookie
// that is down frees its copies when it is back.
func (c *Client) Delete(ctx context.Context, id uint64) error {
	record, err := c.recover(ctx, id, true)
	if err != nil {
		return err
	}
	_, err = cluster.Retry(ctx, func() ([]metadata.Result, error) {
		return c.store.Commit(ctx, metadata.Delete(cluster.Ledgers.Path(id), metadata.AnyVersion))
	})
	if err != nil && !errors.Is(err, metadata.ErrNotFound) {
		return fmt.Errorf("delete ledger %d: %w", id, err)
	}
	c.tellBookies(ctx, record, func(ctx context.Context, p *peer) {
		_, _ = call(ctx, p, 0, bookiev1.BookieServiceClient.Delete, &bookiev1.DeleteRequest{LedgerId: id})
	})
	return nil
}

// Trim gives up the entries of a closed ledger before first, which must be one
// of its entries. Ids and offsets stay as they are.
func (c *Client) Trim(ctx context.Context, id uint64, first int64) error {
	record, err := cluster.Retry(ctx, func() (*recordsv1.Ledger, error) {
		record, version, err := c.readRecord(ctx, id)
		if err != nil || first <= record.FirstEntry {
			return record, err
		}
		if record.State != protocol.Closed || first > record.LastEntry {
			return nil, fmt.Errorf("%w: ledger %d is not closed, or has no entry %d", ErrInvalid, id, first)
		}
		entries, err := newReader(c, record).Read(ctx, first, first)
		if err != nil {
			return nil, err
		}
		record.FirstEntry, record.FirstOffset = first, entries[0].Offset
		_, err = c.store.Commit(ctx, metadata.Set(cluster.Ledgers.Path(id), cluster.Encode(record), version))
		if errors.Is(err, metadata.ErrNotFound) {
			err = metadata.ErrConflict
		}
		return record, err
	})
	if err == nil && record.FirstEntry > 0 {
		c.tellBookies(ctx, record, func(ctx context.Context, p *peer) {
			_, _ = call(ctx, p, 0, bookiev1.BookieServiceClient.Trim, &bookiev1.TrimRequest{LedgerId: id, FirstEntry: record.FirstEntry})
		})
	}
	return err
}

// tellBookies only saves time: each bookie also finds out by itself.
func (c *Client) tellBookies(ctx context.Context, record *recordsv1.Ledger, tell func(context.Context, *peer)) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var calls sync.WaitGroup
	told := map[string]bool{}
	for _, fragment := range record.Fragments {
		for _, member := range protocol.Ensemble(fragment) {
			if !told[member.ID] {
				told[member.ID] = true
				calls.Go(func() { tell(ctx, c.peer(member.ID)) })
			}
		}
	}
	calls.Wait()
}
