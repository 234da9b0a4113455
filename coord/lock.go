package coord

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/daybook-storage/daybook/metadata"
)

const (
	exclusive = "-exclusive"
	shared    = "-shared"
)

// Lock is a read-write lock that is granted in order of arrival. Each waiter
// watches one other, so a release wakes only those whose turn it may be. A waiter
// whose session ends joins the line again. It is not reentrant.
type Lock struct {
	Store metadata.Store
	Path  string
}

// Lock waits until no one else holds it.
func (l Lock) Lock(ctx context.Context) (*Hold, error) { return l.acquire(ctx, exclusive, nil, true) }

// TryLock fails with ErrHeld if Lock would wait for anyone.
func (l Lock) TryLock(ctx context.Context) (*Hold, error) {
	return l.acquire(ctx, exclusive, nil, false)
}

// RLock waits until no earlier caller of Lock holds it or waits for it.
func (l Lock) RLock(ctx context.Context) (*Hold, error) { return l.acquire(ctx, shared, nil, true) }

func (l Lock) acquire(ctx context.Context, kind string, data []byte, wait bool) (*Hold, error) {
	for {
		h, err := directory{l.Store, l.Path}.hold(ctx, data, always(kind))
		if err == nil {
			if err = h.During(ctx, func(ctx context.Context) error { return h.awaitTurn(ctx, kind, wait) }); err == nil {
				return h, nil
			}
			h.Abandon()
		}
		if !errors.Is(err, ErrLost) {
			return nil, err
		}
	}
}

// awaitTurn can do with stale listings: each has every node older than its own.
func (h *Hold) awaitTurn(ctx context.Context, kind string, wait bool) error {
	return until(ctx, func() (<-chan struct{}, error) {
		names, err := h.dir.names(ctx)
		own := slices.Index(names, path.Base(h.path))
		if err != nil || own < 0 {
			return nil, cmp.Or(err, ErrLost)
		}
		for _, name := range slices.Backward(names[:own]) {
			if kind == shared && strings.HasSuffix(name, shared) {
				continue
			} else if !wait {
				return nil, ErrHeld
			}
			if changed, err := h.dir.store.WatchChildren(ctx, h.dir.child(name)); !errors.Is(err, metadata.ErrNotFound) {
				return changed, err
			}
		}
		return nil, nil
	})
}
