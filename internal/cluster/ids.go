package cluster

import (
	"context"
	"fmt"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

const idBlock = 32

// IDs hands out 64-bit ids that the cluster never hands out again.
type IDs struct {
	store     metadata.Store
	turn      chan struct{}
	next, end uint64
}

// NewIDs returns an allocator on an initialised cluster.
func NewIDs(store metadata.Store) *IDs {
	return &IDs{store: store, turn: make(chan struct{}, 1)}
}

// Next returns a fresh, positive id.
func (a *IDs) Next(ctx context.Context) (uint64, error) {
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if a.next == a.end {
		// A block whose reply is lost is abandoned: it may be someone else's.
		first, err := Retry(ctx, func() (uint64, error) { return a.reserve(ctx) })
		if err != nil {
			return 0, fmt.Errorf("reserve ids: %w", err)
		}
		a.next, a.end = first, first+idBlock
	}
	a.next++
	return a.next - 1, nil
}

func (a *IDs) reserve(ctx context.Context) (uint64, error) {
	counter := &recordsv1.IdCounter{}
	version, err := Get(ctx, a.store, CounterPath, counter)
	if err != nil {
		return 0, err
	}
	first := counter.Next
	counter.Next += idBlock
	_, err = a.store.Commit(ctx, metadata.Set(CounterPath, Encode(counter), version))
	return first, err
}

// IsAccountedFor reports whether a ledger that a bookie holds would have a record unless it was deleted. An id that was
// never handed out shows that the metadata was rolled back, and a restore knows only the ledgers of the bookies that it asked.
func IsAccountedFor(ctx context.Context, store metadata.Store, bookieID string, ledgerID uint64) (bool, error) {
	counter, record := &recordsv1.IdCounter{}, &recordsv1.Cluster{}
	_, err := Get(ctx, store, CounterPath, counter)
	if err == nil {
		_, err = Get(ctx, store, IdentityPath, record)
	}
	return err == nil && ledgerID < counter.Next && (ledgerID >= record.Era || slices.Contains(record.ConsultedBookieIds, bookieID)), err
}
