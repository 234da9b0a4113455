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

// The suffixes of a Lock's nodes.
const (
	exclusive = "-exclusive"
	shared    = "-shared"
)

// Lock is a read-write lock that is granted in order of arrival. It is not reentrant. Each waiter watches only
// the nearest earlier node that blocks it, so a release does not wake them all. A waiter whose session ends
// queues again at the back.
type Lock struct {
	Store metadata.Store
	Path  string
}

// Lock waits until the caller holds the lock exclusively.
func (l Lock) Lock(ctx context.Context) (*Hold, error) { return l.acquire(ctx, exclusive, nil, true) }

// TryLock is like Lock, but fails with ErrHeld if anyone else holds the lock or waits for it.
func (l Lock) TryLock(ctx context.Context) (*Hold, error) {
	return l.acquire(ctx, exclusive, nil, false)
}

// RLock acquires the lock shared with other readers. It waits for every earlier caller of Lock, whether that
// caller holds the lock or still waits for it.
func (l Lock) RLock(ctx context.Context) (*Hold, error) { return l.acquire(ctx, shared, nil, true) }

func (l Lock) acquire(ctx context.Context, kind string, data []byte, wait bool) (*Hold, error) {
	for {
		h, err := directory{l.Store, l.Path}.newHold(ctx, data, fixedSuffix(kind))
		if err == nil {
			err = h.During(ctx, func(ctx context.Context) error { return h.awaitPredecessors(ctx, kind, wait) })
			if err == nil {
				return h, nil
			}
			h.Abandon()
		}
		if !errors.Is(err, ErrLost) {
			return nil, err
		}
	}
}

// awaitPredecessors returns once no earlier node blocks h. If wait is false, it fails with ErrHeld instead of
// waiting. It needs no Sync: even a stale listing that includes h's node includes every earlier node that
// still exists.
func (h *Hold) awaitPredecessors(ctx context.Context, kind string, wait bool) error {
	return waitUntil(ctx, func() (<-chan struct{}, error) {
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
			// The node has no children. WatchChildren fires when the node is deleted and, unlike Watch, fails if it
			// is gone already.
			if changed, err := h.dir.store.WatchChildren(ctx, h.dir.child(name)); !errors.Is(err, metadata.ErrNotFound) {
				return changed, err
			}
		}
		return nil, nil
	})
}
