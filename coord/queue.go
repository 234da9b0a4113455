package coord

import (
	"context"
	"errors"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

// MaxQueueItems is how far a Queue may run ahead of its oldest item. It keeps a listing small.
const MaxQueueItems = 10_000

// Queue hands out items in the order they were put, each to one consumer at a
// time, until one acknowledges it. Items outlast every session.
type Queue struct {
	Store metadata.Store
	Path  string
}

// Claim is a Hold on an item. If it is released or lost, the item is handed out again.
type Claim struct {
	*Hold
	Data []byte
	item string
}

func (q Queue) items() directory  { return directory{q.Store, q.Path + "/items"} }
func (q Queue) claims() directory { return directory{q.Store, q.Path + "/claims"} }

// Put adds an item once. If ctx ends first, or with metadata.ErrOutcomeUnknown, it may have been added.
func (q Queue) Put(ctx context.Context, data []byte) error {
	node, err := newNode(data)
	if err != nil {
		return err
	}
	_, _, err = q.items().add(ctx, addition{node: node, plan: func(number int64) (string, []metadata.Op, error) {
		if number <= MaxQueueItems {
			return "", nil, nil
		}
		oldest, _, err := readNode(ctx, q.Store, q.items().child(numbered(number-MaxQueueItems)))
		if err == nil && oldest != nil {
			err = ErrQueueFull
		}
		return "", nil, err
	}})
	return err
}

// Len counts the items, claimed or not. It may lag behind other clients' changes.
func (q Queue) Len(ctx context.Context) (int, error) {
	names, err := q.items().names(ctx)
	return len(names), err
}

// Claim waits for the oldest item that no one holds. It lists the whole queue.
func (q Queue) Claim(ctx context.Context) (*Claim, error) {
	for {
		var claim *Claim
		var changes [2]<-chan struct{}
		_, err := persist(ctx, func() (_ struct{}, err error) {
			claim, changes, err = q.tryClaim(ctx)
			return struct{}{}, err
		})
		if claim != nil || err != nil {
			return claim, err
		}
		select {
		case <-changes[0]:
		case <-changes[1]:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (q Queue) tryClaim(ctx context.Context) (_ *Claim, changes [2]<-chan struct{}, err error) {
	var items, claimed []string
	if items, changes[0], err = q.items().watchNames(ctx); err == nil {
		claimed, changes[1], err = q.claims().watchNames(ctx)
	}
	if err != nil {
		return nil, changes, err
	}
	taken := map[string]bool{}
	for _, claim := range claimed {
		taken[labelOf(claim)] = true
	}
	i := slices.IndexFunc(items, func(name string) bool { return !taken[name] })
	if i < 0 {
		return nil, changes, nil
	}
	item := q.items().child(items[i])
	node, _, err := readNode(ctx, q.Store, item)
	if err != nil {
		return nil, changes, err
	}
	h, err := q.claims().hold(ctx, nil, q.claims().unlessTaken(ctx, items[i], metadata.Check(item, 0)))
	switch {
	case errors.Is(err, ErrHeld), errors.Is(err, metadata.ErrNotFound), errors.Is(err, ErrLost):
		return nil, changes, metadata.ErrConflict
	case err != nil:
		return nil, changes, err
	}
	return &Claim{Hold: h, Data: node.GetData(), item: item}, changes, nil
}

// Acknowledge removes the item for good. It fails with ErrLost if the claim has
// ended while the item is still there.
func (c *Claim) Acknowledge(ctx context.Context) error {
	err := c.remove(ctx, metadata.Delete(c.item, 0))
	if errors.Is(err, metadata.ErrNotFound) {
		// An attempt that went unanswered may have removed both.
		var item *recordsv1.CoordNode
		item, err = persist(ctx, func() (*recordsv1.CoordNode, error) {
			item, _, err := readNode(ctx, c.dir.store, c.item)
			return item, err
		})
		if err == nil && item != nil {
			err = ErrLost
		}
	}
	if err == nil {
		c.release(ErrLost)
	}
	return err
}
