package catalog

import (
	"context"
	"errors"
	"slices"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// LockNames takes the lock under which this gateway adds and removes names. Create and Delete
// take it themselves. Hold it around an Update that commits the operations of RemovalOps.
func (c *Catalog[R]) LockNames(ctx context.Context) (unlock func(), err error) {
	select {
	case c.namesLock <- struct{}{}:
		return func() { <-c.namesLock }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// RemovalOps returns the operations that remove a head, its name and its entries in work lists.
// They fail if the head has changed since h was read.
func (c *Catalog[R]) RemovalOps(ctx context.Context, h Head[R]) ([]metadata.Op, error) {
	removeName, err := c.index.Remove(ctx, h.Record.GetName(), h.ID)
	if err != nil {
		return nil, err
	}
	removeHead := []metadata.Op{metadata.Delete(c.layout.Heads.Path(h.ID), h.Version)}
	return slices.Concat(removeHead, removeName, workListOps(h.ID, c.layout.WorkLists(h.Record), nil)), nil
}

// Delete removes a head. approve sees the latest head, and either refuses with an error
// or returns further operations to commit with the removal.
func (c *Catalog[R]) Delete(ctx context.Context, name string, id uint64, approve Change[R]) error {
	unlock, err := c.LockNames(ctx)
	if err != nil {
		return err
	}
	defer unlock()

	replyLost := false
	_, err = cluster.Retry(ctx, func() (struct{}, error) {
		ops, err := c.deletionOps(ctx, name, id, approve)
		if err != nil {
			return struct{}{}, err
		}
		err = c.commit(ctx, ops)
		if errors.Is(err, metadata.ErrOutcomeUnknown) {
			replyLost = true
		}
		return struct{}{}, err
	})
	if replyLost && errors.Is(err, failure.ErrNotFound) {
		return nil // the attempt whose reply was lost has landed
	}
	return err
}

func (c *Catalog[R]) deletionOps(ctx context.Context, name string, id uint64, approve Change[R]) ([]metadata.Op, error) {
	reads := cluster.BeginReads(ctx, c.store)
	h, err := c.Read(ctx, name, id)
	if err != nil {
		return nil, AwaitDeletion(ctx, reads, err)
	}
	further, err := approve(h)
	if err != nil {
		return nil, err
	}
	removal, err := c.RemovalOps(ctx, h)
	return append(removal, further...), err
}

// AwaitDeletion returns the outcome of a deletion, and holds ErrNotFound back until the journal has
// all that the call has read. A client that retries a deletion takes ErrNotFound for success, so
// a restore must not bring the head back after that answer.
func AwaitDeletion(ctx context.Context, reads cluster.Reads, outcome error) error {
	if !errors.Is(outcome, failure.ErrNotFound) {
		return outcome
	}
	if err := reads.AwaitJournal(ctx); err != nil {
		return err
	}
	return outcome
}
