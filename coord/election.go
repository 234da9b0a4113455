package coord

import (
	"context"

	"github.com/daybook-storage/daybook/metadata"
)

// Election has one leader at a time, chosen in order of arrival. It is an exclusive Lock whose nodes carry a
// value.
type Election struct {
	Store metadata.Store
	Path  string
}

// Campaign waits until the caller is the leader. While it leads, Leader returns value to other clients.
func (e Election) Campaign(ctx context.Context, value []byte) (*Hold, error) {
	return Lock(e).acquire(ctx, exclusive, value, true)
}

// Lead campaigns repeatedly. Each time the caller wins, it calls work with a context that ends when the
// leadership is lost. When work returns, it resigns and campaigns again. Lead returns when ctx ends or a
// campaign fails for good, as when the store is closed.
func (e Election) Lead(ctx context.Context, value []byte, work func(context.Context, *Hold)) error {
	for ctx.Err() == nil {
		h, err := e.Campaign(ctx, value)
		if err != nil {
			return err
		}
		_ = h.During(ctx, func(ctx context.Context) error {
			defer h.Abandon()
			work(ctx, h)
			return nil
		})
	}
	return ctx.Err()
}

// Leader returns the current leader's value and its Hold's token. The token is 0 if there is no candidate.
func (e Election) Leader(ctx context.Context) (value []byte, token int64, err error) {
	d := directory{e.Store, e.Path}
	if err := e.Store.Sync(ctx); err != nil {
		return nil, 0, err
	}
	names, err := d.names(ctx)
	for _, name := range names {
		if node, _, err := readNode(ctx, e.Store, d.child(name)); node != nil || err != nil {
			return node.GetData(), numberOf(name), err
		}
	}
	return nil, 0, err
}
