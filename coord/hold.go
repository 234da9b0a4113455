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

// Hold is the possession of a lock, a leadership, a group membership or a queue's item. It is an ephemeral
// node, and lasts until it is released, its node is removed or its session ends.
type Hold struct {
	dir    directory
	number int64
	path   string

	// held is cancelled, with the cause ErrLost, when the Hold ends for any reason. release cancels it.
	held    context.Context
	release context.CancelCauseFunc
	// ended is closed once the node is removed, or its session is over.
	ended chan struct{}
}

// Token returns a fencing token, which is greater than that of every Hold that queued earlier at the recipe.
// Send it with each request to the protected resource, which should refuse a token below the highest that it
// has seen. Holds that coexist, such as those of RLock, have different tokens too, so apply that rule only
// among Holds that exclude each other.
func (h *Hold) Token() int64 { return h.number }

// Lost returns a channel that is closed when the Hold has ended. If the client is cut off from the store, the
// channel is closed before the store lets anyone else acquire what was held. A process that is paused notices
// too late, so the protected resource should check Token too.
func (h *Hold) Lost() <-chan struct{} { return h.held.Done() }

// Check returns an operation that makes a transaction depend on the Hold. The transaction fails with
// metadata.ErrNotFound once the Hold's node is gone, which is when others can acquire it.
func (h *Hold) Check() metadata.Op { return metadata.Check(h.path, 0) }

// Release gives up the Hold, and returns once its node is removed or its session has ended. If ctx ends first,
// the removal goes on in the background.
func (h *Hold) Release(ctx context.Context) error {
	h.release(ErrLost)
	select {
	case <-h.ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Abandon is like Release, but takes no context and waits for a second at most, which suits a defer.
func (h *Hold) Abandon() {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupWait)
	defer cancel()
	_ = h.Release(ctx)
}

// During runs work with a context that ends when ctx or the Hold does. If the Hold has ended by the time work
// returns, During returns ErrLost. If work fails after ctx has ended, it returns ctx's error.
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

// newHold creates an ephemeral node and returns its Hold. The node belongs to a goroutine that outlives this
// call, so it is removed even if ctx ends while the create is still in flight.
func (d directory) newHold(ctx context.Context, data []byte, plan planner) (*Hold, error) {
	node, err := newNode(data)
	if err != nil {
		return nil, err
	}
	session, err := retry(ctx, func() (metadata.Session, error) { return d.store.Session(ctx) })
	if err != nil {
		return nil, err
	}

	h := &Hold{dir: d, ended: make(chan struct{})}
	added := make(chan error, 1)
	h.held, h.release = context.WithCancelCause(context.Background())
	go h.maintain(session, addition{node: node, owner: session.ID, plan: plan}, added)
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

// maintain creates the Hold's node and sends the outcome to added. It then waits for the Hold to end, and
// removes the node. Only the end of the session interrupts the creation and the removal.
func (h *Hold) maintain(session metadata.Session, a addition, added chan<- error) {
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
	h.number, h.path, err = h.dir.add(ctx, a)
	if err != nil && ctx.Err() != nil || errors.Is(err, metadata.ErrSessionExpired) {
		err = ErrLost
	}
	added <- err
	if err != nil {
		return
	}

	// Wait until the Hold is released, or until someone else removes the node, which makes WatchChildren fail.
	_ = waitUntil(h.held, func() (<-chan struct{}, error) { return h.dir.store.WatchChildren(h.held, h.path) })
	h.release(ErrLost)
	_ = h.remove(ctx)
}

// remove deletes the Hold's node, in one transaction with the operations in others.
func (h *Hold) remove(ctx context.Context, others ...metadata.Op) error {
	_, err := retry(ctx, func() ([]metadata.Result, error) {
		return h.dir.store.Commit(ctx, append(others, metadata.Delete(h.path, 0))...)
	})
	return err
}
