package coord_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestMain(m *testing.M) { harness.Main(m) }

// client has a session of its own, behind a proxy.
type client struct {
	*inproc.Store
	proxy             *harness.Proxy
	listings, watches atomic.Int64
}

func (c *client) Children(ctx context.Context, path string) ([]string, error) {
	c.listings.Add(1)
	return c.Store.Children(ctx, path)
}

func (c *client) WatchChildren(ctx context.Context, path string) (<-chan struct{}, error) {
	defer c.watches.Add(1)
	return c.Store.WatchChildren(ctx, path)
}

type fixture struct {
	*require.Assertions
	t       *testing.T
	ctx     context.Context
	clients []*client
	// observer is a client into which no faults are injected.
	observer metadata.Store
}

// start returns six clients of a real ZooKeeper. The first has a brief session.
func start(t *testing.T) fixture {
	t.Parallel()
	server, root := harness.SharedZooKeeper(t), rand.Text()
	f := fixture{Assertions: require.New(t), t: t, ctx: harness.Context(t)}
	dial := func(address string, timeout time.Duration) metadata.Store {
		store, err := zookeeper.Dial(f.ctx, "zk://"+address+"/"+root, zookeeper.Options{SessionTimeout: timeout, Logger: slog.New(slog.DiscardHandler)})
		f.NoError(err)
		t.Cleanup(func() { _ = store.Close() })
		return store
	}
	f.observer = dial(server.Address, time.Minute)
	for _, timeout := range append([]time.Duration{5 * time.Second}, slices.Repeat([]time.Duration{time.Minute}, 5)...) {
		proxy := harness.StartProxy(t, server.Address)
		f.clients = append(f.clients, &client{Store: &inproc.Store{Store: dial(proxy.Address, timeout)}, proxy: proxy})
	}
	return f
}

// loseCreates makes each client lose the reply to its next create of a child. For every other client the
// create is applied first. For the rest it is delayed until after the client has repeated it.
func (f fixture) loseCreates() {
	for i, c := range f.clients {
		var lost atomic.Bool
		var late atomic.Pointer[[]metadata.Op]
		c.SetHook(func(ops []metadata.Op, apply func() error) error {
			if len(ops) > 1 && ops[1].Kind == metadata.OpCreate && !lost.Swap(true) {
				if i%2 == 0 {
					return inproc.LoseReply(apply)
				}
				late.Store(&ops)
				return metadata.ErrOutcomeUnknown
			}
			err := apply()
			if ops := late.Swap(nil); ops != nil {
				_, _ = c.Store.Store.Commit(f.ctx, *ops...)
			}
			return err
		})
		f.t.Cleanup(func() { f.True(lost.Load(), "client %d made no node", i) })
	}
}

func (f fixture) awaitNodes(path string, n int) {
	f.t.Helper()
	harness.Await(f.t, fmt.Sprint(path, " has ", n, " nodes"), func() bool {
		names, _ := f.observer.Children(f.ctx, path)
		return len(names) == n
	})
}

type outcome[T any] struct {
	value T
	err   error
}

// call is the result of a call that runs in the background.
type call[T any] chan outcome[T]

func begin[T any](ctx context.Context, do func(context.Context) (T, error)) call[T] {
	c := make(call[T], 1)
	go func() {
		value, err := do(ctx)
		c <- outcome[T]{value, err}
	}()
	return c
}

func beginWait(ctx context.Context, do func(context.Context) error) call[bool] {
	return begin(ctx, func(ctx context.Context) (bool, error) { return true, do(ctx) })
}

func (c call[T]) result(f fixture) T {
	f.t.Helper()
	o := harness.Receive(f.t, "a call", c)
	f.NoError(o.err)
	return o.value
}

func (c call[T]) fails(f fixture, want error) {
	f.t.Helper()
	f.ErrorIs(harness.Receive(f.t, "a call", c).err, want)
}

// watcher has the latest value of a watch.
type watcher struct{ latest atomic.Value }

func watch[T any](values iter.Seq2[T, error]) *watcher {
	w := &watcher{}
	go func() {
		for value, err := range values {
			if err == nil {
				w.latest.Store(fmt.Sprintf("%s", any(value)))
			}
		}
	}()
	return w
}

func (f fixture) allSee(watchers []*watcher, want string) {
	f.t.Helper()
	for _, w := range watchers {
		harness.Await(f.t, "a watcher sees "+want, func() bool { return w.latest.Load() == want })
	}
}

// expire cuts the first client off until its session has ended.
func (f fixture) expire() {
	session, err := f.clients[0].Session(f.ctx)
	f.NoError(err)
	f.clients[0].proxy.Partition()
	harness.Receive(f.t, "the session's end", session.Done)
	f.clients[0].proxy.Heal()
}
