package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

// idBlock is how many ids one transaction reserves.
const idBlock = 32

// IDs hands out 64-bit ids that the cluster never uses twice, unless its metadata goes back in time. Ledgers,
// heads and pages all draw from the one counter. It is safe for concurrent use.
type IDs struct {
	store metadata.Store
	// lock guards next and end. It is a channel so that a caller can stop waiting when its context ends.
	lock chan struct{}
	// The ids from next up to but excluding end are reserved and unused.
	next, end uint64
}

// NewIDs returns an allocator on an initialised cluster.
func NewIDs(store metadata.Store) *IDs {
	return &IDs{store: store, lock: make(chan struct{}, 1)}
}

// Next returns a fresh, positive id.
func (a *IDs) Next(ctx context.Context) (uint64, error) {
	select {
	case a.lock <- struct{}{}:
		defer func() { <-a.lock }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if a.next == a.end {
		// If the reply to a reservation is lost, the retry reserves a new block: another client may have got
		// the first.
		first, err := Retry(ctx, func() (uint64, error) { return a.reserve(ctx) })
		if err != nil {
			return 0, fmt.Errorf("reserve ids: %w", err)
		}
		a.next, a.end = first, first+idBlock
	}
	id := a.next
	a.next++
	return id, nil
}

// reserve advances the cluster's counter by one block, and returns the block's first id.
func (a *IDs) reserve(ctx context.Context) (uint64, error) {
	counter := &recordsv1.IdCounter{}
	version, err := Get(ctx, a.store, CounterPath, counter)
	if errors.Is(err, metadata.ErrNotFound) {
		return 0, fmt.Errorf("%w: the id counter is missing: %w", ErrBadRecord, err)
	}
	if err != nil {
		return 0, err
	}
	first := counter.Next
	counter.Next += idBlock
	_, err = a.store.Commit(ctx, metadata.Set(CounterPath, Encode(counter), version))
	return first, err
}

// IsAccountedFor reports whether the metadata must once have known a ledger that a bookie holds, so that a
// missing record means that the ledger was deleted. It is for ledgers of format 1, which leave no deletion
// record. It reports false if the counter has not reached the id, which shows a rollback. It also reports false
// if the ledger predates the latest restore, and that restore did not account for this bookie's ledgers.
func IsAccountedFor(ctx context.Context, store metadata.Store, bookieID string, ledgerID uint64) (bool, error) {
	counter := &recordsv1.IdCounter{}
	if _, err := Get(ctx, store, CounterPath, counter); err != nil {
		return false, err
	}
	record := &recordsv1.Cluster{}
	if _, err := Get(ctx, store, RecordPath, record); err != nil {
		return false, err
	}
	return ledgerID < counter.Next && (ledgerID >= record.Era || slices.Contains(record.ConsultedBookieIds, bookieID)), nil
}
