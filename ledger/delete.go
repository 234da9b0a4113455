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

// Delete removes a ledger, and first fences its writer unless the ledger is closed. A bookie that is down frees
// its copies when it is back. Delete fails with ErrTooFewBookies if too few bookies can be fenced, and with
// ErrChained for a ledger of a segment or log.
func (c *Client) Delete(ctx context.Context, id uint64) error {
	record, version, err := c.readForRemoval(ctx, id)
	if err != nil {
		return err
	}
	record, err = c.recoverFrom(ctx, record, version, true) // fence only
	if err != nil {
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

// readForRemoval reads the record of a ledger that is to be deleted or trimmed. It refuses a ledger of a
// segment or log unless ctx comes from ledgerref.Ref.Pin for that ledger, which only Daybook's own code can call.
func (c *Client) readForRemoval(ctx context.Context, id uint64) (*recordsv1.Ledger, int64, error) {
	record, version, err := c.readJournalled(ctx, id)
	if _, pinned := ledgerref.Pinned(ctx, id); err == nil && !pinned {
		err = c.refuseChained(ctx, record)
	}
	return record, version, err
}

// deleteRecord removes a ledger's record, and succeeds also if the record is gone already. For a ledger with an
// identity, the same transaction creates a deletion record. A bookie that misses the Delete call frees such a
// ledger only on finding its deletion record, never merely because the ledger's record is missing.
func (c *Client) deleteRecord(ctx context.Context, record *recordsv1.Ledger) error {
	ops := []metadata.Op{metadata.Delete(cluster.Ledgers.Path(record.Id), metadata.AnyVersion)}
	if record.Identity != 0 {
		deleted := &recordsv1.DeletedLedger{FormatVersion: cluster.Format2, Identity: record.Identity}
		ops = append(ops, metadata.Create(cluster.DeletedLedgers.Path(record.Id), cluster.Encode(deleted)))
	}
	err := cluster.Commit(ctx, c.store, ops...)
	if errors.Is(err, metadata.ErrExists) {
		// An earlier ledger with this id was deleted too. Overwrite its deletion record: at worst a bookie never
		// frees that earlier ledger, which wastes space but loses no data.
		ops[1] = metadata.Set(ops[1].Path, ops[1].Data, metadata.AnyVersion)
		err = cluster.Commit(ctx, c.store, ops...)
	}

	// Not found is a success only for the ledger's own record. For any other node, the caller must try again.
	failed, refused := errors.AsType[*metadata.OpError](err)
	switch {
	case !refused || !errors.Is(err, metadata.ErrNotFound):
		return err
	case failed.Path == ops[0].Path:
		return nil
	}
	return fmt.Errorf("%q was removed meanwhile: %w", failed.Path, metadata.ErrConflict)
}

// Trim removes the entries before first from a closed ledger, and lets the bookies free their space. first
// must not be past the last entry. The remaining entries keep their ids and offsets. Trim fails with
// ErrChained for a ledger of a segment or log.
func (c *Client) Trim(ctx context.Context, id uint64, first int64) error {
	record, err := cluster.Retry(ctx, func() (*recordsv1.Ledger, error) {
		record, version, err := c.readForRemoval(ctx, id)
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

// tellBookies calls tell concurrently for each bookie of any fragment, and waits up to probeTimeout. Failures
// do not matter: the calls only free space sooner, since each bookie also finds deletions and trims in the
// metadata.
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
