package lifecycle

import (
	"bytes"
	"context"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/rpc"
)

const (
	// recentBytes bounds the batches that are kept for followers.
	recentBytes = 16 << 20
	// entryOverhead is about what an entry takes in memory beside its payload.
	entryOverhead = 128
	// unwatchedWait is how long followers without a watch wait for the holder, before they check that it is not fenced.
	unwatchedWait = 2 * time.Second
)

// followers is what the followers at one gateway share. Those that wait at the same place make one call for
// news, and then read the next batch once. A follower shares nothing until it has caught up and waits for the
// first time. It is safe for concurrent use.
type followers struct {
	waits sharedCalls[waitKey, view]
	reads sharedCalls[batchKey, [][]byte]

	mu sync.Mutex
	// recent has the latest batches that followers have read, and bytes is their total cost. Acknowledged
	// entries never change, so a batch cannot be out of date.
	recent *simplelru.LRU[batchKey, [][]byte]
	bytes  int
}

// waitKey is all that a cursor knows. Cursors share a wait only if they know the same, so its result is never
// older than what any of them knows. The name and the tail are in the key because a rollback of the metadata can
// give a head's id and version to another head.
type waitKey struct {
	name      string
	headID    uint64
	version   int64
	tail      ledgerref.Ref
	lastEntry int64
	// watching is false if the cursor has no watch on the head. Its wait then returns early, with one if it can.
	watching bool
}

// batchKey is where a batch starts. It names a ledger and not a position in the chain, because
// a salvage can give a position to other data.
type batchKey struct {
	ledger ledgerref.Ref
	offset int64
}

func newFollowers() *followers {
	f := &followers{}
	// The cache is bounded by bytes, not by count. NewLRU fails only for a count below 1.
	f.recent, _ = simplelru.NewLRU(math.MaxInt, func(_ batchKey, batch [][]byte) { f.bytes -= costOf(batch) })
	return f
}

func costOf(batch [][]byte) (cost int) {
	for _, piece := range batch {
		cost += len(piece) + entryOverhead
	}
	return cost
}

// batchAt returns a batch that starts at a place in a ledger, and calls read only if no follower has just read one.
// The batch may be shorter or longer than at.Remaining.
func (f *followers) batchAt(ctx context.Context, at chain.Position, read func(context.Context) ([][]byte, error)) ([][]byte, error) {
	key := batchKey{at.Ledger, at.Offset}
	if batch, kept := f.lookUp(key); kept {
		return batch, nil
	}
	return f.reads.do(ctx, key, func(ctx context.Context) ([][]byte, error) {
		// Another follower's read may have ended since the first look.
		if batch, kept := f.lookUp(key); kept {
			return batch, nil
		}
		var loan rpc.Loan
		defer loan.Release()
		batch, err := read(loan.Attach(ctx))
		if err == nil {
			f.keep(key, batch)
		}
		return batch, err
	})
}

func (f *followers) lookUp(key batchKey) ([][]byte, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.recent.Get(key)
}

func (f *followers) keep(key batchKey, batch [][]byte) {
	// The pieces point into the pooled buffer of a bookie's reply.
	for i, piece := range batch {
		batch[i] = bytes.Clone(piece)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.recent.Add(key, batch)
	f.bytes += costOf(batch)
	for f.bytes > recentBytes {
		f.recent.RemoveOldest()
	}
}

// awaitNews returns the view that follows known: when the tail has grown or the head has changed, or after some
// seconds without news. Like measure, it may return a view together with an error.
func (c *Chains[R]) awaitNews(ctx context.Context, known view) (view, error) {
	if known.isWatched() {
		if tail, headIsCurrent := c.Tails.Await(ctx, known.changed, known.Tail, known.tail); headIsCurrent {
			known = known.withTail(tail)
			c.views.noteTail(known)
			return known, nil
		}
	}
	if !known.isWatched() && known.Tail != nil {
		var ok bool
		if known, ok = c.awaitNewsWithoutWatch(ctx, known); ok {
			return known, nil
		}
	}

	// The holder has gone, or only the metadata store can tell whether there is more.
	h, watched, err := c.load(ctx, known.name, known.id, true)
	if err != nil {
		return known, err
	}
	next, err := c.measure(ctx, h, known)
	next.changed = watched.changed
	return next, err
}

// awaitNewsWithoutWatch takes the cached view if that is watched. If it is not, the metadata store is probably away,
// and the tail's holder is followed without it. A holder that has no news must then show that it is not fenced, or
// the follower could wait for ever on a tail that has been replaced.
func (c *Chains[R]) awaitNewsWithoutWatch(ctx context.Context, known view) (view, bool) {
	cached, found := c.cached(ctx, known.name, known.id)
	if found && (cached.version > known.version || cached.hasSameHead(known) && cached.isWatched()) {
		if cached.TailLedger() == known.TailLedger() {
			cached = cached.withTail(known.tail)
		} else if cached.Tail != nil {
			tail, _ := c.Tails.Ask(ctx, cached.Tail) // if the holder has gone, the next wait finds that out
			cached = cached.withTail(tail)
		}
		return cached, true
	}
	tail, _ := c.Tails.Await(ctx, closedAfter(unwatchedWait), known.Tail, known.tail)
	if tail.LastEntry == known.tail.LastEntry {
		return c.prove(ctx, known)
	}
	known = known.withTail(tail)
	c.views.noteTail(known)
	return known, true
}
