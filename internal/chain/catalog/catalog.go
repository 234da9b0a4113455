// Package catalog keeps the heads of segments, or of logs: each under an id that
// is never reused, and found by name through an ordered index.
package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/chain/snapshot"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// MaxPage is the most heads that one listing returns.
const MaxPage = 1000

// Record is a stored head.
type Record interface {
	cluster.Record
	GetName() string
}

// Head is a record as read at one version.
type Head[R Record] struct {
	Record  R
	ID      uint64
	Version int64
}

// Catalog is safe for concurrent use.
type Catalog[R Record] struct {
	store   metadata.Store
	changes *snapshot.Committer
	ids     *cluster.IDs
	tree    cluster.Tree
	index   nameindex.Index
	subject func(name string) failure.Subject
	// naming keeps this gateway's own changes of names from conflicting over index pages.
	naming chan struct{}
}

// New returns the catalog whose heads are in tree. It does no I/O.
func New[R Record](store metadata.Store, ids *cluster.IDs, tree cluster.Tree, indexRoot string, subject func(string) failure.Subject) *Catalog[R] {
	return &Catalog[R]{
		store: store, changes: &snapshot.Committer{Store: store}, ids: ids, tree: tree, subject: subject, naming: make(chan struct{}, 1),
		index: nameindex.Index{Store: store, IDs: ids, Root: indexRoot},
	}
}

// Lookup returns 0 only if nothing had the name when it was called.
func (c *Catalog[R]) Lookup(ctx context.Context, name string) (uint64, error) {
	if err := c.subject(name).ValidateName(); err != nil {
		return 0, err
	}
	if err := c.store.Sync(ctx); err != nil {
		return 0, err
	}
	return c.index.Lookup(ctx, name)
}

// Resolve returns id, or if that is 0 the id that name has now.
func (c *Catalog[R]) Resolve(ctx context.Context, name string, id uint64) (uint64, error) {
	if id != 0 {
		return id, nil
	}
	id, err := c.Lookup(ctx, name)
	if err == nil && id == 0 {
		err = c.subject(name).Errorf(failure.ErrNotFound, "")
	}
	return id, err
}

// Peek reads a head that may be stale. If there is none it fails with metadata.ErrNotFound.
func (c *Catalog[R]) Peek(ctx context.Context, id uint64) (h Head[R], err error) {
	h.ID, h.Record = id, h.Record.ProtoReflect().New().Interface().(R)
	h.Version, err = cluster.Get(ctx, c.store, c.tree.Path(id), h.Record)
	return h, err
}

// Read is never stale: a stale head could name a tail that has since been
// replaced, and so hide acknowledged bytes.
func (c *Catalog[R]) Read(ctx context.Context, name string, id uint64) (h Head[R], err error) {
	if err := c.subject(name).ValidateName(); err != nil {
		return h, err
	}
	if err := c.store.Sync(ctx); err != nil {
		return h, err
	}
	h, err = c.Peek(ctx, id)
	if errors.Is(err, metadata.ErrNotFound) || err == nil && h.Record.GetName() != name {
		err = c.subject(name).Errorf(failure.ErrNotFound, "its incarnation %d does not exist; it was deleted, or the handle is wrong", id)
	}
	return h, err
}

// CheckLatest fails with metadata.ErrConflict if a head has changed since it was at a version.
func (c *Catalog[R]) CheckLatest(ctx context.Context, name string, id uint64, version int64) error {
	latest, err := c.Read(ctx, name, id)
	if err == nil && latest.Version != version {
		return metadata.ErrConflict
	}
	return err
}

// Find is Read, for which an id of 0 stands for whichever has the name now.
func (c *Catalog[R]) Find(ctx context.Context, name string, id uint64) (h Head[R], err error) {
	if id, err = c.Resolve(ctx, name, id); err != nil {
		return h, err
	}
	return c.Read(ctx, name, id)
}

// Watch is closed when the head may have changed.
func (c *Catalog[R]) Watch(ctx context.Context, id uint64) (<-chan struct{}, error) {
	return c.store.Watch(ctx, c.tree.Path(id))
}

// ErrUnchanged is how a change says that the head is already as it should be.
var ErrUnchanged = errors.New("nothing to change")

// ErrNotYet is how a change says that its caller must do something first, and then try again.
// That is no verdict, so it may rest on a stale head.
var ErrNotYet = errors.New("the head is not ready for the change")

// Update applies change to the latest head and commits the result with the
// operations that change returns. After a conflict or a lost reply it starts
// over, so change must recognise its own earlier work.
//
// The first attempt spares the barrier of Read, which costs as much as a commit. So change may see a stale head.
// Its commit then fails, being a compare-and-swap, and any other verdict is sought again behind the barrier.
// A change that does more than edit the head must call CheckLatest before it does so.
func (c *Catalog[R]) Update(ctx context.Context, name string, id uint64, change func(Head[R]) ([]metadata.Op, error)) (Head[R], error) {
	attempts := 0
	return cluster.Retry(ctx, func() (Head[R], error) {
		if attempts++; attempts == 1 {
			h, err := c.Peek(ctx, id)
			if errors.Is(err, metadata.ErrUnavailable) {
				return h, err
			}
			if err == nil && h.Record.GetName() == name {
				switch ops, err := change(h); {
				case err == nil:
					return c.replace(ctx, h, ops)
				case errors.Is(err, ErrNotYet):
					return h, err
				}
			}
		}
		reads := cluster.BeginReads(ctx, c.store)
		h, err := c.Read(ctx, name, id)
		if err != nil {
			return h, err
		}
		ops, err := change(h)
		if errors.Is(err, ErrUnchanged) {
			// The caller may be acknowledged for a change that another gateway made, and did not live to journal.
			return h, reads.AwaitJournal(ctx)
		} else if err != nil {
			return h, err
		}
		return c.replace(ctx, h, ops)
	})
}

// replace commits a changed head with ops, if the stored one is still at the version that was read.
func (c *Catalog[R]) replace(ctx context.Context, h Head[R], ops []metadata.Op) (Head[R], error) {
	set := metadata.Set(c.tree.Path(h.ID), cluster.Encode(h.Record), h.Version)
	h.Version++
	return h, c.commit(ctx, slices.Insert(ops, 0, set))
}

// commit reports a node that came or went since it was read as a conflict.
func (c *Catalog[R]) commit(ctx context.Context, ops []metadata.Op) error {
	err := c.changes.Commit(ctx, ops...)
	failed, refused := errors.AsType[*metadata.OpError](err)
	switch {
	case refused && failed.Index < len(ops) && intents.IsLink(ops[failed.Index]):
		return intents.ErrCollected
	case errors.Is(err, metadata.ErrNotFound), errors.Is(err, metadata.ErrExists):
		return fmt.Errorf("%q: %w", failed.Path, metadata.ErrConflict)
	}
	return err
}

// LockNames is to be held around a change that uses Unname.
func (c *Catalog[R]) LockNames(ctx context.Context) (unlock func(), err error) {
	select {
	case c.naming <- struct{}{}:
		return func() { <-c.naming }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Create stores the record and operations that build returns, unless name is
// taken. It returns the head that has the name afterwards. Each attempt has a
// fresh id: an earlier one may have landed, and been deleted since.
func (c *Catalog[R]) Create(ctx context.Context, name string, build func(id uint64) (R, []metadata.Op, error)) (Head[R], error) {
	unlock, err := c.LockNames(ctx)
	if err != nil {
		return Head[R]{}, err
	}
	defer unlock()
	return cluster.Retry(ctx, func() (h Head[R], err error) {
		reads := cluster.BeginReads(ctx, c.store)
		if err := c.store.Sync(ctx); err != nil {
			return h, err
		}
		if h.ID, err = c.ids.Next(ctx); err != nil {
			return h, err
		}
		ops, taken, err := c.index.Insert(ctx, name, h.ID)
		if err != nil {
			return h, err
		}
		if taken != 0 {
			if h, err = c.Read(ctx, name, taken); errors.Is(err, failure.ErrNotFound) {
				err = metadata.ErrConflict
			}
			// The head may be the work of an earlier attempt.
			return h, cmp.Or(err, reads.AwaitJournal(ctx))
		}
		var alongside []metadata.Op
		if h.Record, alongside, err = build(h.ID); err != nil {
			return h, err
		}
		return h, c.commit(ctx, append(append(ops, metadata.Create(c.tree.Path(h.ID), cluster.Encode(h.Record))), alongside...))
	})
}

// Unname returns the operations that remove a head, as read, and its name.
func (c *Catalog[R]) Unname(ctx context.Context, h Head[R]) ([]metadata.Op, error) {
	ops, err := c.index.Remove(ctx, h.Record.GetName(), h.ID)
	return slices.Insert(ops, 0, metadata.Delete(c.tree.Path(h.ID), h.Version)), err
}

// Delete removes a head, with the operations that approve returns for it.
func (c *Catalog[R]) Delete(ctx context.Context, name string, id uint64, approve func(Head[R]) ([]metadata.Op, error)) error {
	unlock, err := c.LockNames(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	unanswered := false
	_, err = cluster.Retry(ctx, func() (h Head[R], err error) {
		reads := cluster.BeginReads(ctx, c.store)
		if h, err = c.Read(ctx, name, id); err != nil {
			return h, AwaitDeletion(ctx, reads, err)
		}
		alongside, err := approve(h)
		if err != nil {
			return h, err
		}
		ops, err := c.Unname(ctx, h)
		if err == nil {
			err = c.commit(ctx, append(ops, alongside...))
		}
		unanswered = unanswered || errors.Is(err, metadata.ErrOutcomeUnknown)
		return h, err
	})
	if unanswered && errors.Is(err, failure.ErrNotFound) {
		return nil
	}
	return err
}

// AwaitDeletion is for the outcome of a deletion. A client takes "not found" for success after an attempt
// that went unanswered, so that is said only once the deletion is in the journal.
func AwaitDeletion(ctx context.Context, reads cluster.Reads, outcome error) error {
	if !errors.Is(outcome, failure.ErrNotFound) {
		return outcome
	}
	return cmp.Or(reads.AwaitJournal(ctx), outcome)
}
