package coord

import (
	"context"
	"errors"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

// MaxQueueItems bounds a Queue, so that listing it stays cheap. Put fails with ErrQueueFull if the item that
// was put this many items earlier is still unacknowledged.
const MaxQueueItems = 10_000

// Queue hands out items in the order they were put, each to one consumer at a time, until a consumer
// acknowledges it. Items are persistent: they stay when sessions end.
type Queue struct {
	Store metadata.Store
	Path  string
}

// Claim is a Hold on an item. If the Hold is released or lost before Acknowledge, the item is handed out
// again.
type Claim struct {
	*Hold
	Data []byte
	item string
}

func (q Queue) items() directory  { return directory{q.Store, q.Path + "/items"} }
func (q Queue) claims() directory { return directory{q.Store, q.Path + "/claims"} }

// Put adds an item, and never adds it twice. If it fails with ctx's error or metadata.ErrOutcomeUnknown, the
// item may have been added.
func (q Queue) Put(ctx context.Context, data []byte) error {
	node, err := newNode(data)
	if err != nil {
		return err
	}
	refuseIfFull := func(number int64) (string, []metadata.Op, error) {
		if number <= MaxQueueItems {
			return "", nil, nil
		}
		oldest, _, err := readNode(ctx, q.Store, q.items().child(numbered(number-MaxQueueItems)))
		if err == nil && oldest != nil {
			err = ErrQueueFull
		}
		return "", nil, err
	}
	_, _, err = q.items().add(ctx, addition{node: node, plan: refuseIfFull})
	return err
}

// Len counts the items, claimed or not. It may lag behind other clients' changes.
func (q Queue) Len(ctx context.Context) (int, error) {
	names, err := q.items().names(ctx)
	return len(names), err
}

// Claim takes the oldest item that no one else holds, and waits if there is none. Each attempt lists the whole
// queue.
func (q Queue) Claim(ctx context.Context) (*Claim, error) {
	for {
		var claim *Claim
		var changes [2]<-chan struct{}
		_, err := retry(ctx, func() (struct{}, error) {
			var err error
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

// tryClaim claims the oldest free item. If there is none, it returns a nil Claim with watches on the items and
// on the claims. If it loses a race for the item, it returns metadata.ErrConflict, to be called again.
func (q Queue) tryClaim(ctx context.Context) (*Claim, [2]<-chan struct{}, error) {
	items, itemsChanged, err := q.items().watchNames(ctx)
	if err != nil {
		return nil, [2]<-chan struct{}{}, err
	}
	claimed, claimsChanged, err := q.claims().watchNames(ctx)
	changes := [2]<-chan struct{}{itemsChanged, claimsChanged}
	if err != nil {
		return nil, changes, err
	}

	// A claim's label is the name of its item.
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
	h, err := q.claims().newHold(ctx, nil, q.claims().uniqueLabel(ctx, items[i], metadata.Check(item, 0)))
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
		// Either the claim was lost, or an earlier attempt whose reply was lost has removed both item and
		// claim.
		var item *recordsv1.CoordNode
		item, err = retry(ctx, func() (*recordsv1.CoordNode, error) {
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
