package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// Creations that wait for each other are committed together, until their transaction has this many heads or bytes.
const (
	batchHeads = 64
	batchBytes = metadata.MaxCommitBytes / 8
	// maxHalvings leaves a batch of two.
	maxHalvings = 5
)

// creation is a call of Create.
type creation[R Record] struct {
	// ctxErr is the Err method of the call's context.
	ctxErr func() error
	name   string
	build  func() (R, error)
	// created gets the head if a batch has stored it.
	created chan Head[R]
}

// creations are the calls of Create that wait for the lock on names, oldest first.
type creations[R Record] struct {
	mu      sync.Mutex
	waiting []*creation[R]
	// halvings is how often batchHeads is halved for the next batch. It rises with each failed batch and falls with each
	// success, since a long batch is the likelier to conflict with another gateway. The lock on names guards it.
	halvings int
}

func (q *creations[R]) add(c *creation[R]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, c)
}

// putBack returns creations to the front of the queue, unless they were cancelled meanwhile.
func (q *creations[R]) putBack(taken []*creation[R]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken = slices.DeleteFunc(taken, func(c *creation[R]) bool { return c.ctxErr() != nil })
	q.waiting = slices.Concat(taken, q.waiting)
}

// remove reports whether c was still waiting, and whether others are.
func (q *creations[R]) remove(c *creation[R]) (wasWaiting, othersWait bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting, c)
	if i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
	return i >= 0, len(q.waiting) > 0
}

// takeOldest returns nil if none waits.
func (q *creations[R]) takeOldest() *creation[R] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		return nil
	}
	oldest := q.waiting[0]
	q.waiting = slices.Delete(q.waiting, 0, 1)
	return oldest
}

// Create stores the record that build returns, unless name is taken. Either way it returns the head
// that has the name afterwards; a token in the record tells the caller whether that head is its own.
// build is called after the name's page of the index has been read. It may be called several times, also by
// another call of Create. If ctx ends, that may still happen after the return, and the head may still be stored.
func (c *Catalog[R]) Create(ctx context.Context, name string, build func() (R, error)) (Head[R], error) {
	own := &creation[R]{ctxErr: ctx.Err, name: name, build: build, created: make(chan Head[R], 1)}
	c.creations.add(own)
	select {
	case h := <-own.created:
		return h, nil
	case <-ctx.Done():
		c.creations.remove(own)
		return Head[R]{}, ctx.Err()
	case c.namesLock <- struct{}{}:
		defer func() { <-c.namesLock }()
	}

	if wasWaiting, othersWait := c.creations.remove(own); wasWaiting && othersWait {
		c.createBatch(ctx, own)
	}
	if len(own.created) > 0 {
		return <-own.created, nil
	}
	return cluster.Retry(ctx, func() (Head[R], error) { return c.tryCreate(ctx, name, build) })
}

// createBatch makes one attempt to store first and the creations that wait, in one transaction. It reports only
// success. After a failure, first goes on alone and the others wait for another batch. One whose name is taken, as
// after a lost reply, or whose record cannot be built, is left out. It then finds out its outcome alone.
func (c *Catalog[R]) createBatch(ctx context.Context, first *creation[R]) {
	if c.store.Sync(ctx) != nil {
		return
	}
	names := c.index.NewBatch()
	var members []*creation[R]
	var heads []Head[R]
	var headOps []metadata.Op
	for next, count := first, 1; next != nil; next, count = c.creations.takeOldest(), count+1 {
		h, err := c.addToBatch(ctx, names, next)
		if err == nil {
			members = append(members, next)
			heads = append(heads, h)
			headOps = append(headOps, c.headCreationOps(h.ID, h.Record)...)
		}
		isFull := count == batchHeads>>c.creations.halvings || dataBytes(names.Ops())+dataBytes(headOps) >= batchBytes
		if isFull || errors.Is(err, metadata.ErrUnavailable) || ctx.Err() != nil {
			break
		}
	}

	if len(members) == 0 {
		return
	}
	if c.commit(ctx, slices.Concat(names.Ops(), headOps)) != nil {
		c.creations.halvings = min(c.creations.halvings+1, maxHalvings)
		c.creations.putBack(slices.DeleteFunc(members, func(member *creation[R]) bool { return member == first }))
		return
	}
	c.creations.halvings = max(c.creations.halvings-1, 0)
	for i, member := range members {
		member.created <- heads[i]
	}
}

// addToBatch adds a creation's name to names, and returns its head. It fails with metadata.ErrExists if the name is taken.
func (c *Catalog[R]) addToBatch(ctx context.Context, names *nameindex.Batch, next *creation[R]) (h Head[R], err error) {
	h.ID, err = c.ids.Next(ctx)
	if err != nil {
		return h, err
	}
	insertion, takenBy, err := names.Insert(ctx, next.name, h.ID)
	if err != nil || takenBy != 0 {
		return h, cmp.Or(err, metadata.ErrExists)
	}
	h.Record, err = next.build()
	if err == nil {
		names.Add(insertion)
	}
	return h, err
}

func dataBytes(ops []metadata.Op) (bytes int) {
	for _, op := range ops {
		bytes += len(op.Data)
	}
	return bytes
}

// headCreationOps returns the operations that store a new head, and its entries in work lists.
func (c *Catalog[R]) headCreationOps(id uint64, record R) []metadata.Op {
	create := metadata.Create(c.layout.Heads.Path(id), cluster.Encode(record))
	return slices.Insert(workListOps(id, nil, c.layout.WorkLists(record)), 0, create)
}

// tryCreate is one attempt of a creation that goes alone.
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
	return Head[R]{Record: record, ID: id}, c.commit(ctx, append(ops, c.headCreationOps(id, record)...))
}
