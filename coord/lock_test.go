package coord_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/embedded"
	"github.com/daybook-storage/daybook/test/harness"
)

const path = "/recipes/r"

func lock(c metadata.Store) coord.Lock { return coord.Lock{Store: c, Path: path} }

// line makes the clients queue for a hold, one after another.
func (f fixture) line(ask func(i int, c *client) func(context.Context) (*coord.Hold, error)) (calls []call[*coord.Hold]) {
	for i, c := range f.clients {
		calls = append(calls, begin(f.ctx, ask(i, c)))
		f.awaitNodes(path, i+1)
	}
	return calls
}

func TestHoldPassesOnInOrderThroughExpiryDeathAndLostReplies(t *testing.T) {
	t.Parallel()
	for name, ask := range map[string]func(int, *client) func(context.Context) (*coord.Hold, error){
		"Lock": func(_ int, c *client) func(context.Context) (*coord.Hold, error) { return lock(c).Lock },
		"ReadWrite": func(i int, c *client) func(context.Context) (*coord.Hold, error) {
			return []func(context.Context) (*coord.Hold, error){lock(c).RLock, lock(c).Lock}[i%2]
		},
		"Election": func(_ int, c *client) func(context.Context) (*coord.Hold, error) {
			return func(ctx context.Context) (*coord.Hold, error) { return coord.Election(lock(c)).Campaign(ctx, nil) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			f.loseCreates()
			calls := f.line(ask)
			previous := calls[0].result(f)
			for i, next := range calls[1:] {
				f.Empty(next)
				switch i {
				case 0:
					f.clients[0].proxy.Partition()
				case 1:
					f.NoError(f.clients[1].Close())
				default:
					f.NoError(previous.Release(f.ctx))
				}
				hold := next.result(f)
				harness.Receive(t, "the signal of loss", previous.Lost())
				f.Greater(hold.Token(), previous.Token())
				previous = hold
			}
			f.NoError(previous.Release(f.ctx))
			f.awaitNodes(path, 0)
		})
	}
}

func TestOneReleaseWakesOneWaiter(t *testing.T) {
	f := start(t)
	calls := f.line(func(_ int, c *client) func(context.Context) (*coord.Hold, error) { return lock(c).Lock })
	hold := calls[0].result(f)
	for _, c := range f.clients[1:] {
		harness.Await(t, "it watches itself and its predecessor", func() bool { return c.watches.Load() >= 2 })
	}
	for _, next := range calls[1:] {
		f.NoError(hold.Release(f.ctx))
		hold = next.result(f)
	}
	for _, c := range f.clients[1:] {
		f.EqualValues(2, c.listings.Load(), "one on arrival, and one for its only wake-up")
	}
}

func TestReadersAndWritersAreServedInArrivalOrder(t *testing.T) {
	f := start(t)
	calls := f.line(func(i int, c *client) func(context.Context) (*coord.Hold, error) {
		if "rrwrrw"[i] == 'r' {
			return lock(c).RLock
		}
		return lock(c).Lock
	})
	for _, together := range []int{2, 1, 2, 1} {
		var holds []*coord.Hold
		for _, c := range calls[:together] {
			holds = append(holds, c.result(f))
		}
		calls = calls[together:]
		for _, hold := range slices.Backward(holds) {
			f.NoError(f.observer.Sync(f.ctx))
			for _, later := range calls {
				f.Empty(later)
			}
			f.NoError(hold.Release(f.ctx))
		}
	}
}

func TestCallsThatGiveUpLeaveNothing(t *testing.T) {
	f := start(t)
	hold := begin(f.ctx, lock(f.clients[1]).TryLock).result(f)
	begin(f.ctx, lock(f.clients[2]).TryLock).fails(f, coord.ErrHeld)

	waiting, cancel := context.WithCancel(f.ctx)
	waiter := begin(waiting, lock(f.clients[2]).Lock)
	f.awaitNodes(path, 2)
	cancel()
	waiter.fails(f, context.Canceled)

	// This one gives up in an outage, not knowing that its node is there.
	creating, cancel := context.WithCancel(f.ctx)
	defer cancel()
	f.clients[3].Once(metadata.OpCreate, path, func(apply func() error) error {
		defer cancel()
		return f.clients[3].Faults()["CrashAfter"](apply)
	})
	begin(creating, lock(f.clients[3]).Lock).fails(f, context.Canceled)
	f.awaitNodes(path, 2)
	f.clients[3].Heal()
	f.awaitNodes(path, 1)

	names, err := f.observer.Children(f.ctx, path)
	f.NoError(err)
	_, err = f.observer.Commit(f.ctx, metadata.Delete(path+"/"+names[0], 0))
	f.NoError(err)
	harness.Receive(t, "the signal of a removal by hand", hold.Lost())
	_, err = f.observer.Commit(f.ctx, hold.Check())
	f.ErrorIs(err, metadata.ErrNotFound)
}

func TestReleaseIsNotHeldUpByArrivals(t *testing.T) {
	f := start(t)
	hold := begin(f.ctx, lock(f.clients[1]).Lock).result(f)
	_, err := f.observer.Commit(f.ctx, hold.Check())
	f.NoError(err)
	f.clients[1].SetHook(func(_ []metadata.Op, apply func() error) error {
		begin(f.ctx, lock(f.clients[2]).TryLock).fails(f, coord.ErrHeld)
		return apply()
	})
	beginWait(f.ctx, hold.Release).result(f)
	f.awaitNodes(path, 0)
}

func TestLeaderThatIsCutOffStopsAndIsElectedAgain(t *testing.T) {
	f := start(t)
	type term struct {
		leader int
		over   <-chan struct{}
	}
	terms, resign := make(chan term, 9), make(chan struct{})
	for i, c := range f.clients {
		beginWait(f.ctx, func(ctx context.Context) error {
			return coord.Election(lock(c)).Lead(ctx, fmt.Append(nil, i), func(ctx context.Context, _ *coord.Hold) {
				terms <- term{i, ctx.Done()}
				select {
				case <-resign:
				case <-ctx.Done():
				}
			})
		})
		f.awaitNodes(path, i+1)
	}
	first := harness.Receive(t, "a term", terms)
	f.expire()
	harness.Receive(t, "the term's end", first.over)
	for i := 1; i <= len(f.clients); i++ {
		f.Equal(i%len(f.clients), harness.Receive(t, "a term", terms).leader)
		value, token, err := coord.Election(lock(f.observer)).Leader(f.ctx)
		f.NoError(err)
		f.Equal([]any{fmt.Sprint(i % len(f.clients)), int64(i + 1)}, []any{string(value), token})
		f.awaitNodes(path, len(f.clients))
		resign <- struct{}{}
	}
}

func TestLockExcludesOnTheEmbeddedStore(t *testing.T) {
	t.Parallel()
	store, err := embedded.Open(t.TempDir())
	require.NoError(t, err)
	defer func() { _ = store.Close() }()
	var holders, latest atomic.Int64
	var contenders sync.WaitGroup
	for range 40 {
		contenders.Go(func() {
			if hold, err := lock(store).Lock(harness.Context(t)); assert.NoError(t, err) {
				assert.EqualValues(t, 1, holders.Add(1))
				assert.NoError(t, store.Sync(t.Context()))
				assert.Equal(t, hold.Token()-1, latest.Swap(hold.Token()))
				holders.Add(-1)
				assert.NoError(t, hold.Release(t.Context()))
			}
		})
	}
	contenders.Wait()
}
