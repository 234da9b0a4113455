package cluster

import (
	"context"
	"fmt"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	counterPath = "/ids"
	idBlock     = 32
)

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
	version, err := Get(ctx, a.store, counterPath, counter)
	if err != nil {
		return 0, err
	}
	first := counter.Next
	counter.Next += idBlock
	_, err = a.store.Commit(ctx, metadata.Set(counterPath, Encode(counter), version))
	return first, err
}

// Issued reports whether the cluster has handed id out.
func Issued(ctx context.Context, store metadata.Store, id uint64) (bool, error) {
	counter := &recordsv1.IdCounter{}
	_, err := Get(ctx, store, counterPath, counter)
	return err == nil && id < counter.Next, err
}
