package catalog

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// maxPage is the most heads that one listing returns.
const maxPage = 1000

// Describer turns heads into the items of a listing.
type Describer[R Record, Item any] struct {
	// Full describes a head, for which it may have to measure the tail.
	Full func(context.Context, Head[R]) (Item, error)
	// Damaged is used instead if the tail cannot be recovered, or the head is missing or undecodable. For such a
	// head the record is empty. One damaged segment or log must not hide the others.
	Damaged func(name string, h Head[R]) Item
}

// List describes, in order, up to limit heads whose names start with prefix and sort above after.
// A limit of 0 means 1,000. Heads that are deleted meanwhile are left out.
// next is the value of after for the following page, or empty if this page is the last.
func List[R Record, Item any](ctx context.Context, c *Catalog[R], prefix, after string, limit int,
	describe Describer[R, Item],
) (page []Item, next string, err error) {
	subject := c.layout.Subject
	if err := errors.Join(subject(prefix).ValidateBound(), subject(after).ValidateBound()); err != nil {
		return nil, "", err
	}
	if limit < 0 || limit > maxPage {
		return nil, "", subject(prefix).Errorf(failure.ErrInvalidArgument, "a page has 1 to %d names, not %d", maxPage, limit)
	}
	if limit == 0 {
		limit = maxPage
	}

	if err := c.store.Sync(ctx); err != nil {
		return nil, "", err
	}
	// One more name than fits shows whether another page follows.
	entries, err := c.index.List(ctx, prefix, after, limit+1)
	if err != nil {
		return nil, "", err
	}
	if len(entries) > limit {
		entries = entries[:limit]
		next = string(entries[limit-1].Key)
	}

	found := make([]*Item, len(entries))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cluster.ParallelReads)
	for i, entry := range entries {
		group.Go(func() error {
			name := string(entry.Key)
			item, err := describe.entry(ctx, c, name, entry.Id)
			if err == nil {
				found[i] = &item
			} else if !errors.Is(err, failure.ErrNotFound) {
				return classify.Error(subject(name), err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, "", err
	}
	for _, item := range found {
		if item != nil {
			page = append(page, *item)
		}
	}
	return page, next, nil
}

// entry describes one entry of the name index. It fails with failure.ErrNotFound
// if the head was deleted after its name was listed.
func (d Describer[R, Item]) entry(ctx context.Context, c *Catalog[R], name string, id uint64) (Item, error) {
	var none Item
	h, err := c.Peek(ctx, id)
	switch {
	case errors.Is(err, cluster.ErrBadRecord):
		proto.Reset(h.Record)
		return d.Damaged(name, h), nil
	case errors.Is(err, metadata.ErrNotFound):
		dangling, err := c.index.IsDangling(ctx, name, id, c.layout.Heads)
		if err != nil {
			return none, err
		}
		if !dangling {
			return none, failure.ErrNotFound
		}
		return d.Damaged(name, h), nil
	case err != nil:
		return none, err
	}

	item, err := d.Full(ctx, h)
	if classify.IsUnrecoverable(err) || errors.Is(err, cluster.ErrBadRecord) {
		return d.Damaged(name, h), nil
	}
	return item, err
}
