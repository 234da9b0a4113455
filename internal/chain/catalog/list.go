package catalog

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// List describes the heads whose names start with prefix and sort above after,
// in order, leaving out those deleted meanwhile. A limit of 0 means MaxPage.
// next is the following page's after, or empty on the last.
//
// One damaged segment or log must not hide the others. So outline stands in for describe
// where the tail cannot be measured, and gets an empty record where the head cannot be read.
func List[R Record, Info any](ctx context.Context, c *Catalog[R], prefix, after string, limit int,
	describe func(context.Context, Head[R]) (Info, error), outline func(name string, h Head[R]) Info,
) (page []Info, next string, err error) {
	if err := errors.Join(c.subject(prefix).ValidateBound(), c.subject(after).ValidateBound()); err != nil {
		return nil, "", err
	}
	if limit < 0 || limit > MaxPage {
		return nil, "", c.subject(prefix).Errorf(failure.ErrInvalidArgument, "a page has 1 to %d names, not %d", MaxPage, limit)
	} else if limit == 0 {
		limit = MaxPage
	}
	if err := c.store.Sync(ctx); err != nil {
		return nil, "", err
	}
	entries, err := c.index.List(ctx, prefix, after, limit+1)
	if err != nil {
		return nil, "", err
	}
	if len(entries) > limit {
		entries, next = entries[:limit], string(entries[limit-1].Key)
	}
	found := make([]*Info, len(entries))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cluster.ParallelReads)
	for i, entry := range entries {
		group.Go(func() error {
			info, err := describeEntry(ctx, c, string(entry.Key), entry.Id, describe, outline)
			if err == nil {
				found[i] = &info
			} else if !errors.Is(err, failure.ErrNotFound) {
				return c.subject(string(entry.Key)).Classify(err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, "", err
	}
	for _, info := range found {
		if info != nil {
			page = append(page, *info)
		}
	}
	return page, next, nil
}

// describeEntry fails with failure.ErrNotFound for a head that was deleted after its name was listed.
func describeEntry[R Record, Info any](ctx context.Context, c *Catalog[R], name string, id uint64,
	describe func(context.Context, Head[R]) (Info, error), outline func(string, Head[R]) Info,
) (info Info, _ error) {
	h, err := c.Peek(ctx, id)
	switch {
	case errors.Is(err, cluster.ErrBadRecord):
		proto.Reset(h.Record)
		return outline(name, h), nil
	case errors.Is(err, metadata.ErrNotFound):
		if dangling, err := c.index.IsDangling(ctx, name, id, c.tree); err != nil || !dangling {
			return info, cmp.Or(err, failure.ErrNotFound)
		}
		return outline(name, h), nil
	case err != nil:
		return info, err
	}
	info, err = describe(ctx, h)
	if IsStranded(err) || errors.Is(err, cluster.ErrBadRecord) {
		return outline(name, h), nil
	}
	return info, err
}
