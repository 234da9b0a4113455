package lifecycle

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// reloadPatience is how long reads wait for a head that may have changed. They then go by the view that is
	// cached, so that an outage of the metadata store does not hold them up.
	reloadPatience = 250 * time.Millisecond
	// maxWatches bounds the watches that reads set. A watch cannot be removed, and lasts until its head changes or
	// the connection breaks. Further heads are read again for each read.
	maxWatches = 32768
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

// hasRoomToWatch reports whether a watch on a head would stay within maxWatches.
func (l *loads) hasRoomToWatch(id uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.watches) >= maxWatches && time.Since(l.sweptAt) > time.Second {
		maps.DeleteFunc(l.watches, func(_ uint64, watch <-chan struct{}) bool { return !background.IsWatching(watch) })
		l.sweptAt = time.Now()
	}
	return len(l.watches) < maxWatches || l.watches[id] != nil
}

// load returns the latest head's view, and caches it under a watch if there is room for one.
func (c *Chains[R]) load(ctx context.Context, name string, id uint64) (view, error) {
	// The head is read before it is watched, since a watch on one that does not exist would stay for ever.
	h, err := c.Heads.Read(ctx, name, id)
	if err != nil {
		return view{}, err
	}
	if !c.loads.hasRoomToWatch(id) {
		v := c.views.of(h)
		c.views.beginLoad(id)(v)
		return v, nil
	}
	_, v, err := c.watch(ctx, h)
	return v, err
}

// watch sets a watch on a head, and then reads it again so that no change can fall between the two.
func (c *Chains[R]) watch(ctx context.Context, h catalog.Head[R]) (catalog.Head[R], view, error) {
	keep := c.views.beginLoad(h.ID)
	changed, err := c.Heads.Watch(ctx, h.ID)
	if err != nil {
		return h, view{}, err
	}
	c.loads.mu.Lock()
	if len(c.loads.watches) < maxWatches {
		c.loads.watches[h.ID] = changed
	}
	c.loads.mu.Unlock()

	latest, err := c.Heads.Peek(ctx, h.ID)
	if errors.Is(err, metadata.ErrNotFound) {
		latest, err = c.Heads.Reread(ctx, h)
	}
	if err != nil {
		return h, view{}, err
	}
	v := c.views.of(latest)
	v.changed = changed
	keep(v)
	return latest, v, nil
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
		_, started.err = c.load(ctx, stale.name, stale.id)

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
	if v.Tail == nil {
		return v, false
	}
	answer, held := c.Tails.Prove(ctx, v.Tail)
	if held {
		v = v.withTail(answer.State)
		c.views.noteTail(v)
	}
	return v, answer.Unfenced
}

// ProveTail returns the tail of a head, if its holder can show without the metadata store that it was still the tail
// when the call began. Otherwise it returns nil.
func (c *Chains[R]) ProveTail(ctx context.Context, name string, id uint64) *recordsv1.Tail {
	v, _ := c.views.get(name, id)
	if _, isLatest := c.prove(ctx, v); !isLatest {
		return nil
	}
	return v.Tail
}

// measure returns the view of h that covers all that was acknowledged before h was read. With an error it
// still returns a valid view, which lacks the tail.
func (c *Chains[R]) measure(ctx context.Context, h catalog.Head[R]) (view, error) {
	h, tail, err := c.MeasureTail(ctx, h)
	return c.views.of(h).withTail(tail), err
}
