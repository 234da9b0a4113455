package lifecycle

import (
	"cmp"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/tails"
)

const (
	// viewBytes bounds the memory of the cached views, which is estimated from the two costs below.
	viewBytes = 64 << 20
	viewCost  = 512
	linkCost  = 192
)

// view is what a cursor reads by: a head as it was at one version, and how much of its tail is known to be
// acknowledged. A view may be out of date. What it covers is still right, because acknowledged data never changes.
type view struct {
	name    string
	id      uint64
	version int64
	Chain
	tail tails.State
	// holderGoneAt is when a question last showed that the tail's holder has gone. It is zero in a cached view.
	holderGoneAt time.Time
	// changed is closed when the head may have changed. It is nil if no watch is set.
	changed <-chan struct{}
}

func (v view) isWatched() bool { return background.IsWatching(v.changed) }

// isHolderGone reports whether the holder was found gone so recently that it need not be waited for again.
func (v view) isHolderGone() bool { return time.Since(v.holderGoneAt) < time.Second }

// hasSameHead reports whether two views are of one version of one head. It compares the names and the tails too,
// because a rollback of the metadata can give a head's id and version to another head.
func (v view) hasSameHead(other view) bool {
	return v.id == other.id && v.version == other.version && v.name == other.name && v.TailLedger() == other.TailLedger()
}

// withTail returns v with a state of its tail, unless it has a later one.
func (v view) withTail(state tails.State) view {
	if state.LastEntry > v.tail.LastEntry {
		v.tail = state
	}
	return v
}

// views is a gateway's cache of views. It is the catalog's Observer, so it has each head that the gateway has
// read exactly or written, and never hides the gateway's own changes. It is safe for concurrent use.
type views[R catalog.Record] struct {
	chainOf func(R) Chain

	mu sync.Mutex
	// byID's values are replaced when the head changes, and changed in place when only the tail has grown.
	byID  *simplelru.LRU[uint64, *view]
	idOf  map[string]uint64
	bytes int
}

func newViews[R catalog.Record](chainOf func(R) Chain) *views[R] {
	c := &views[R]{chainOf: chainOf, idOf: map[string]uint64{}}
	// The cache is bounded by bytes, not by count. NewLRU fails only for a count below 1.
	c.byID, _ = simplelru.NewLRU(math.MaxInt, func(id uint64, evicted *view) {
		c.bytes -= evicted.cost()
		if c.idOf[evicted.name] == id {
			delete(c.idOf, evicted.name)
		}
	})
	return c
}

func (v view) cost() int { return viewCost + len(v.name) + linkCost*len(v.Links) }

// of returns the view of a head, with nothing known of its tail.
func (c *views[R]) of(h catalog.Head[R]) view {
	return view{name: h.Record.GetName(), id: h.ID, version: h.Version, Chain: c.chainOf(h.Record), tail: tails.Empty}
}

// Saw implements catalog.Observer.
func (c *views[R]) Saw(h catalog.Head[R]) { c.note(c.of(h)) }

// Gone implements catalog.Observer.
func (c *views[R]) Gone(id uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byID.Remove(id)
}

// get returns the cached view of a head. An id of 0 stands for the head that was last seen with the name.
func (c *views[R]) get(name string, id uint64) (view, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cached, found := c.byID.Get(cmp.Or(id, c.idOf[name]))
	if !found || cached.name != name {
		return view{}, false
	}
	return *cached, true
}

// note keeps a view, without its watch, unless a later one is cached.
func (c *views[R]) note(v view) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cached, found := c.byID.Peek(v.id); !found || cached.version < v.version {
		v.changed = nil
		c.put(v)
	}
}

// noteTail keeps what v says of its tail, if the cached view has the same one.
func (c *views[R]) noteTail(v view) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cached, found := c.byID.Peek(v.id); found && cached.TailLedger() == v.TailLedger() {
		*cached = cached.withTail(v.tail)
	}
}

// beginLoad returns the function that keeps a view of a head, which the caller is about to read under a watch. That
// replaces even a higher version, which a rollback may have undone. But it does nothing if the cached view has been
// replaced or removed meanwhile, because the watch reports this gateway's own changes a moment late too.
func (c *views[R]) beginLoad(id uint64) (keep func(view)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, _ := c.byID.Peek(id)
	return func(v view) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if cached, found := c.byID.Peek(id); found && cached == before {
			c.put(v)
		}
	}
}

// put replaces the cached view of a head. The caller holds mu.
func (c *views[R]) put(v view) {
	if cached, found := c.byID.Peek(v.id); found && cached.TailLedger() == v.TailLedger() {
		v = v.withTail(cached.tail)
	}
	c.byID.Remove(v.id)
	c.byID.Add(v.id, &v)
	c.idOf[v.name] = v.id
	c.bytes += v.cost()
	for c.bytes > viewBytes {
		c.byID.RemoveOldest()
	}
}
