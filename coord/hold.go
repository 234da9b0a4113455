package coord

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/daybook-storage/daybook/metadata"
)

// cleanupWait is how long a cancelled call waits for its node to be removed.
// The removal goes on after that.
const cleanupWait = time.Second

// Hold is a lock, a leadership, a membership or a claim. It lasts until it is
// released or its session ends.
type Hold struct {
	dir    directory
	number int64
	path   string

	// held ends with ErrLost, and ended once the node is gone or about to expire.
	held    context.Context
	release context.CancelCauseFunc
	ended   chan struct{}
}

// Token is above that of every earlier Hold of the recipe. Send it with each
// request to a resource, which should refuse a lower one than it has seen.
func (h *Hold) Token() int64 { return h.number }

// Lost is closed when the Hold has ended. For a holder that is cut off, that is
// before the store lets anyone else have it. A paused process needs Token too.
func (h *Hold) Lost() <-chan struct{} { return h.held.Done() }

// Check is an operation that fails a transaction, with metadata.ErrNotFound, once others can have the Hold.
func (h *Hold) Check() metadata.Op { return metadata.Check(h.path, 0) }

// Release returns once others can have it, or its session has ended. If ctx ends
// first, the release goes on.
func (h *Hold) Release(ctx context.Context) error {
	h.release(ErrLost)
	select {
	case <-h.ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Abandon is Release that waits for a second at most, which suits a defer.
func (h *Hold) Abandon() {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupWait)
	defer cancel()
	_ = h.Release(ctx)
}

// During runs work under a context that also ends when the Hold does, and then returns ErrLost.
func (h *Hold) During(ctx context.Context, work func(context.Context) error) error {
	both, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.held, cancel)()
	err := work(both)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return cmp.Or(context.Cause(h.held), err)
}

// hold adds an ephemeral node. A goroutine sees it through to its removal, whenever the caller leaves.
func (d directory) hold(ctx context.Context, data []byte, plan planner) (*Hold, error) {
	node, err := newNode(data)
	if err != nil {
		return nil, err
	}
	session, err := persist(ctx, func() (metadata.Session, error) { return d.store.Session(ctx) })
	if err != nil {
		return nil, err
	}
	h, added := &Hold{dir: d, ended: make(chan struct{})}, make(chan error, 1)
	h.held, h.release = context.WithCancelCause(context.Background())
	go h.live(session, addition{node: node, owner: session.ID, plan: plan}, added)
	select {
	case err = <-added:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		h.Abandon()
		return nil, err
	}
	return h, nil
}

func (h *Hold) live(session metadata.Session, a addition, added chan<- error) {
	defer close(h.ended)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-session.Done:
			h.release(ErrLost)
			cancel()
		case <-ctx.Done():
		}
	}()
	var err error
	if h.number, h.path, err = h.dir.add(ctx, a); err != nil && ctx.Err() != nil || errors.Is(err, metadata.ErrSessionExpired) {
		err = ErrLost
	}
	if added <- err; err != nil {
		return
	}
	// Someone may remove the node by hand.
	_ = until(h.held, func() (<-chan struct{}, error) { return h.dir.store.WatchChildren(h.held, h.path) })
	h.release(ErrLost)
	_ = h.remove(ctx)
}

// remove deletes the node, and others with it.
func (h *Hold) remove(ctx context.Context, others ...metadata.Op) error {
	_, err := persist(ctx, func() ([]metadata.Result, error) {
		return h.dir.store.Commit(ctx, append(others, metadata.Delete(h.path, 0))...)
	})
	return err
}
