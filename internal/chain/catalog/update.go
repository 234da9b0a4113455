package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// Change edits a head in place, and returns further operations to commit in the same transaction.
// If it returns an error, nothing is committed.
type Change[R Record] func(Head[R]) ([]metadata.Op, error)

// ErrUnchanged is how a Change says that the head is already as it should be. Update then succeeds.
var ErrUnchanged = errors.New("nothing to change")

// ErrNotYet is how a Change says that its caller must do something first, and then try again.
// That is no final answer to the user, so Update does not confirm it on a fresh head.
var ErrNotYet = errors.New("the head is not ready for the change")

// Update applies change to the latest head and commits the result by compare-and-swap. After a
// conflict or a lost reply it starts over, so change must recognise its own earlier work.
//
// The first attempt skips the barrier of Read, which costs as much as a commit, so change may see a
// stale head. That is safe: a commit on a stale head fails, and a refusal is decided again behind the
// barrier. But a change that does more than edit the head, such as fence a ledger, must call CheckLatest first.
func (c *Catalog[R]) Update(ctx context.Context, name string, id uint64, change Change[R]) (Head[R], error) {
	change = c.withWorkLists(change)
	firstAttempt := true
	return cluster.Retry(ctx, func() (Head[R], error) {
		if firstAttempt {
			firstAttempt = false
			if h, decided, err := c.updateWithoutBarrier(ctx, name, id, change); decided {
				return h, err
			}
		}
		return c.updateLatest(ctx, name, id, change)
	})
}

// updateWithoutBarrier tries change on a head that may be stale. The outcome is decided if a commit was tried,
// change returned ErrNotYet, or the store is away. Any other outcome could be due to the staleness, and
// must be decided again on the latest head.
func (c *Catalog[R]) updateWithoutBarrier(ctx context.Context, name string, id uint64, change Change[R]) (h Head[R], decided bool, err error) {
	h, err = c.Peek(ctx, id)
	if errors.Is(err, metadata.ErrUnavailable) {
		return h, true, err
	}
	if err != nil || h.Record.GetName() != name {
		return h, false, err
	}
	ops, err := change(h)
	if err != nil {
		return h, errors.Is(err, ErrNotYet), err
	}
	h, err = c.replace(ctx, h, ops)
	return h, true, err
}

func (c *Catalog[R]) updateLatest(ctx context.Context, name string, id uint64, change Change[R]) (Head[R], error) {
	reads := cluster.BeginReads(ctx, c.store)
	h, err := c.Read(ctx, name, id)
	if err != nil {
		return h, err
	}
	ops, err := change(h)
	if errors.Is(err, ErrUnchanged) {
		// Another gateway may have made this change and died before the journal had it.
		// The caller is about to be told that it succeeded, so it must be in the journal first.
		return h, reads.AwaitJournal(ctx)
	}
	if err != nil {
		return h, err
	}
	return c.replace(ctx, h, ops)
}

// withWorkLists extends change so that it also adds the head to the work lists that it now
// belongs on, and removes it from the others.
func (c *Catalog[R]) withWorkLists(change Change[R]) Change[R] {
	return func(h Head[R]) ([]metadata.Op, error) {
		before := c.layout.WorkLists(h.Record)
		ops, err := change(h)
		if err != nil {
			return nil, err
		}
		return append(ops, workListOps(h.ID, before, c.layout.WorkLists(h.Record))...), nil
	}
}

// workListOps returns the operations that move a head from the lists in before to those in after.
func workListOps(id uint64, before, after []cluster.Tree) []metadata.Op {
	var ops []metadata.Op
	for _, list := range after {
		if !slices.Contains(before, list) {
			ops = append(ops, metadata.Create(list.Path(id), nil))
		}
	}
	for _, list := range before {
		if !slices.Contains(after, list) {
			ops = append(ops, metadata.Delete(list.Path(id), metadata.AnyVersion))
		}
	}
	return ops
}

// replace commits a changed head with ops, if the stored one is still at the version that was read.
func (c *Catalog[R]) replace(ctx context.Context, h Head[R], ops []metadata.Op) (Head[R], error) {
	set := metadata.Set(c.layout.Heads.Path(h.ID), cluster.Encode(h.Record), h.Version)
	h.Version++
	err := c.commit(ctx, slices.Insert(ops, 0, set))
	if err == nil {
		c.observer.Saw(h)
	}
	return h, err
}

// commit commits ops. If it fails because a node was created or deleted since it was read, the
// error is a conflict, so that the caller starts over. The exception is a new ledger's intent:
// once that is gone, no retry can link the ledger.
func (c *Catalog[R]) commit(ctx context.Context, ops []metadata.Op) error {
	err := c.committer.Commit(ctx, ops...)
	for _, op := range ops {
		if id, isHead := c.layout.Heads.ID(op.Path); isHead && op.Kind == metadata.OpDelete && err == nil {
			c.observer.Gone(id)
		}
	}
	failed, refused := errors.AsType[*metadata.OpError](err)
	switch {
	case refused && failed.Index < len(ops) && intents.IsLink(ops[failed.Index]):
		return intents.ErrCollected
	case errors.Is(err, metadata.ErrNotFound), errors.Is(err, metadata.ErrExists):
		return fmt.Errorf("%q: %w", failed.Path, metadata.ErrConflict)
	}
	return err
}
