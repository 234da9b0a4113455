package catalog

import (
	"cmp"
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

// Create stores the record that build returns, unless name is taken. Either way it returns the head
// that has the name afterwards; a token in the record tells the caller whether that head is its own.
func (c *Catalog[R]) Create(ctx context.Context, name string, build func() (R, error)) (Head[R], error) {
	unlock, err := c.LockNames(ctx)
	if err != nil {
		return Head[R]{}, err
	}
	defer unlock()
	return cluster.Retry(ctx, func() (Head[R], error) { return c.tryCreate(ctx, name, build) })
}

func (c *Catalog[R]) tryCreate(ctx context.Context, name string, build func() (R, error)) (Head[R], error) {
	reads := cluster.BeginReads(ctx, c.store)
	if err := c.store.Sync(ctx); err != nil {
		return Head[R]{}, err
	}
	// Each attempt takes a fresh id, because an earlier one may have landed and been deleted since.
	id, err := c.ids.Next(ctx)
	if err != nil {
		return Head[R]{}, err
	}
	ops, takenBy, err := c.index.Insert(ctx, name, id)
	if err != nil {
		return Head[R]{}, err
	}

	if takenBy != 0 {
		h, err := c.Read(ctx, name, takenBy)
		if errors.Is(err, failure.ErrNotFound) {
			err = metadata.ErrConflict
		}
		// The head may be the work of an earlier attempt, which the journal must have before the call succeeds.
		journalErr := reads.AwaitJournal(ctx)
		return h, cmp.Or(err, journalErr)
	}

	record, err := build()
	if err != nil {
		return Head[R]{}, err
	}
	ops = append(ops, metadata.Create(c.layout.Heads.Path(id), cluster.Encode(record)))
	ops = append(ops, workListOps(id, nil, c.layout.WorkLists(record))...)
	return Head[R]{Record: record, ID: id}, c.commit(ctx, ops)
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
