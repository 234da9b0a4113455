package ledger

import (
	"context"
	"errors"
	"fmt"
	"sync"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

// Delete removes a ledger, fencing its writer first if it is open. A bookie that is down frees
// its copies when it is back. It fails with ErrChained for a ledger of a segment or log.
func (c *Client) Delete(ctx context.Context, id uint64) error {
	record, version, err := c.readToFree(ctx, id)
	if err != nil {
		return err
	}
	if record, err = c.recoverFrom(ctx, record, version, true); err != nil {
		return err
	}
	if _, err := cluster.Retry(ctx, func() (struct{}, error) { return struct{}{}, c.deleteRecord(ctx, record) }); err != nil {
		return fmt.Errorf("delete ledger %d: %w", id, err)
	}
	request := &bookiev1.DeleteRequest{LedgerId: id, LedgerIdentity: record.Identity}
	c.tellBookies(ctx, record, func(ctx context.Context, p *peer) {
		_, _ = call(ctx, p, 0, bookiev1.BookieServiceClient.Delete, request)
	})
	return nil
}

// readToFree returns the record of a ledger that the caller may delete or trim.
func (c *Client) readToFree(ctx context.Context, id uint64) (*recordsv1.Ledger, int64, error) {
	record, version, err := c.readJournalled(ctx, id)
	if _, byCollector := ledgerref.Pinned(ctx, id); err == nil && !byCollector {
		err = c.refuseChained(ctx, record)
	}
	return record, version, err
}

// deleteRecord succeeds also if the record is gone already. For a ledger with an identity it leaves
// a record of the deletion, which is the only thing on which a bookie frees such a ledger by itself.
func (c *Client) deleteRecord(ctx context.Context, record *recordsv1.Ledger) error {
	ops := []metadata.Op{metadata.Delete(cluster.Ledgers.Path(record.Id), metadata.AnyVersion)}
	if record.Identity != 0 {
		deleted := &recordsv1.DeletedLedger{FormatVersion: cluster.Format2, Identity: record.Identity}
		ops = append(ops, metadata.Create(cluster.DeletedLedgers.Path(record.Id), cluster.Encode(deleted)))
	}
	err := cluster.Commit(ctx, c.store, ops...)
	if errors.Is(err, metadata.ErrExists) {
		// An earlier ledger with this id was deleted too. Replacing its record can cost space, but never data.
		ops[1] = metadata.Set(ops[1].Path, ops[1].Data, metadata.AnyVersion)
		err = cluster.Commit(ctx, c.store, ops...)
	}
	failed, refused := errors.AsType[*metadata.OpError](err)
	switch {
	case !refused || !errors.Is(err, metadata.ErrNotFound):
		return err
	case failed.Path == ops[0].Path:
		return nil
	}
	return fmt.Errorf("%q was removed meanwhile: %w", failed.Path, metadata.ErrConflict)
}

// Trim gives up the entries of a closed ledger before first, which must be one of its entries.
// Ids and offsets stay as they are. It fails with ErrChained for a ledger of a segment or log.
func (c *Client) Trim(ctx context.Context, id uint64, first int64) error {
	record, err := cluster.Retry(ctx, func() (*recordsv1.Ledger, error) {
		record, version, err := c.readToFree(ctx, id)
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
		return record, cluster.SetLedger(ctx, c.store, record, version)
	})
	if err == nil && record.FirstEntry > 0 {
		request := &bookiev1.TrimRequest{LedgerId: id, LedgerIdentity: record.Identity, FirstEntry: record.FirstEntry}
		c.tellBookies(ctx, record, func(ctx context.Context, p *peer) {
			_, _ = call(ctx, p, 0, bookiev1.BookieServiceClient.Trim, request)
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
