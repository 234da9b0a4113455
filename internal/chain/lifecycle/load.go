package lifecycle

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// reloadPatience is how long reads wait for a head that may have changed. They then go by the view that is
	// cached, so that an outage of the metadata store does not hold them up.
	reloadPatience = 250 * time.Millisecond
	// maxWatches bounds the watches that reads set. A watch cannot be removed, and lasts until its head changes or
	// the connection breaks. Heads without a tail may never change, so unless followed they get only the first half.
	maxWatches = 32768
	// unwatchedTime is how long a head is taken as unchanged if there is no room to watch it.
	unwatchedTime = time.Second
)

// loads is the state of a gateway's loading of views.
type loads struct {
	mu sync.Mutex
	// running has the reloads in progress, by head id.
	running map[uint64]*reload
	// watches has the watches that were set, by head id. Those that have fired are swept out when it is full.
	watches map[uint64]<-chan struct{}
	sweptAt time.Time
}

// reload is a load in the background, which the reads of one head share.
type reload struct {
	began time.Time
	// done is closed once err is set.
	done chan struct{}
	err  error
}

// hasRoomToWatch reports whether a head is watched already, or there are fewer than limit watches.
func (l *loads) hasRoomToWatch(id uint64, limit int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.watches) >= limit && time.Since(l.sweptAt) > time.Second {
		maps.DeleteFunc(l.watches, func(_ uint64, watch <-chan struct{}) bool { return !background.IsWatching(watch) })
		l.sweptAt = time.Now()
	}
	return len(l.watches) < limit || l.watches[id] != nil
}

// watch returns a channel that is closed when a head may have changed.
func (c *Chains[R]) watch(ctx context.Context, v view, followed bool) (<-chan struct{}, error) {
	limit := maxWatches
	if v.Tail == nil && !followed {
		limit /= 2
	}
	if !c.loads.hasRoomToWatch(v.id, limit) {
		return closedAfter(unwatchedTime), nil
	}
	changed, err := c.Heads.Watch(ctx, v.id)
	if err == nil {
		c.loads.mu.Lock()
		defer c.loads.mu.Unlock()
		c.loads.watches[v.id] = changed
	}
	return changed, err
}

func closedAfter(d time.Duration) <-chan struct{} {
	expired := make(chan struct{})
	time.AfterFunc(d, func() { close(expired) })
	return expired
}

// load returns the latest head and its view, which it caches under a watch.
func (c *Chains[R]) load(ctx context.Context, name string, id uint64, followed bool) (catalog.Head[R], view, error) {
	// The head is read before it is watched, since a watch on one that does not exist would stay for ever.
	h, err := c.Heads.Read(ctx, name, id)
	if err != nil {
		return h, view{}, err
	}
	return c.cacheUnderWatch(ctx, c.views.of(h), followed)
}

// cacheUnderWatch watches the head of known, and then reads and caches it, so that no change can fall between the read
// and the watch. It passes no barrier, so the head is only sure to be as new as known.
func (c *Chains[R]) cacheUnderWatch(ctx context.Context, known view, followed bool) (h catalog.Head[R], _ view, _ error) {
	name, id := known.name, known.id
	keep := c.views.beginLoad(id)
	changed, err := c.watch(ctx, known, followed)
	if err != nil {
		return h, view{}, err
	}
	h, err = c.Heads.Peek(ctx, id)
	if errors.Is(err, metadata.ErrNotFound) || err == nil && h.Record.GetName() != name {
		h, err = c.Heads.Read(ctx, name, id)
	}
	if err != nil {
		return h, view{}, err
	}
	v := c.views.of(h)
	v.changed = changed
	keep(v)
	return h, v, nil
}

// cached returns a view of a head that lags by no more than a moment, unless the metadata store is away. It makes
// no call while the head is unchanged. It reports false if the caller must load the head.
func (c *Chains[R]) cached(ctx context.Context, name string, id uint64) (view, bool) {
	v, found := c.views.get(name, id)
	if found && !v.isWatched() {
		running := c.startReload(ctx, v)
		select {
		case <-running.done:
			if running.err != nil && !isOutage(running.err) {
				return view{}, false
			}
		case <-time.After(reloadPatience - time.Since(running.began)):
		case <-ctx.Done():
		}
		v, found = c.views.get(name, v.id)
	}
	return v.withTail(c.Tails.Own(v.Tail)), found
}

// isOutage reports whether the metadata store is merely away. If it was rolled back or restored, what was cached
// from it may no longer hold.
func isOutage(err error) bool {
	return errors.Is(err, metadata.ErrUnavailable) && !errors.Is(err, journal.ErrHalted) && !errors.Is(err, journal.ErrRestored)
}

// startReload begins to load a head in the background, unless that is under way. It goes on after ctx has ended, or
// a metadata store that is slower than reloadPatience would never bring the view up to date.
func (c *Chains[R]) startReload(ctx context.Context, stale view) *reload {
	l := &c.loads
	l.mu.Lock()
	defer l.mu.Unlock()
	if running := l.running[stale.id]; running != nil {
		return running
	}
	started := &reload{began: time.Now(), done: make(chan struct{})}
	l.running[stale.id] = started
	go func() {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		detach := context.AfterFunc(c.Lifetime, cancel)
		defer detach()
		// Before its first watch, a head whose tail this gateway holds is taken to exist. If it has just been deleted, one
		// watch is wasted.
		if stale.changed == nil && c.Tails.Holds(stale.Tail) {
			_, _, started.err = c.cacheUnderWatch(ctx, stale, false)
		} else {
			_, _, started.err = c.load(ctx, stale.name, stale.id, false)
		}

		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.running, stale.id)
		close(started.done)
	}()
	return started
}

// prove asks the holder of v's tail how much it has acknowledged, and returns v with that. It reports whether the
// holder has also shown that there was nothing past that when the call began.
func (c *Chains[R]) prove(ctx context.Context, v view) (_ view, isLatest bool) {
	if v.Tail == nil || v.isHolderGone() {
		return v, false
	}
	answer, held := c.Tails.Prove(ctx, v.Tail)
	if held {
		v = v.withTail(answer.State)
		c.views.noteTail(v)
	} else if ctx.Err() == nil {
		v.holderGoneAt = time.Now()
	}
	return v, answer.Unfenced
}

// IsTailOf reports whether a head had a tail that is written for epoch when the call began, if the holder can show
// that without the metadata store.
func (c *Chains[R]) IsTailOf(ctx context.Context, name string, id uint64, epoch fencing.Epoch) bool {
	v, _ := c.views.get(name, id)
	if cluster.EpochOf(v.Tail.GetEpoch()) != epoch {
		return false
	}
	_, isLatest := c.prove(ctx, v)
	return isLatest
}

// measure returns the view of h that covers all that was acknowledged before h was read. It does not wait again for
// a holder that an earlier view has just found gone. With an error it still returns a valid view, which lacks the tail.
func (c *Chains[R]) measure(ctx context.Context, h catalog.Head[R], earlier view) (view, error) {
	var gone ledgerref.Ref
	if earlier.isHolderGone() {
		gone = earlier.TailLedger()
	}
	h, tail, err := c.measureTail(ctx, h, gone)
	return c.views.of(h).withTail(tail), err
}
