package sim

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/gateway/logs"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/storageledger"
)

// Segments and logs are blocking code, with goroutines of their own. To make them deterministic, they run in
// a testing/synctest bubble. Their calls to the metadata store and to ledgers are posted to the world. After
// each step the world waits until every goroutine is blocked again, and then serves the posted calls in
// sorted order, so the Go scheduler cannot affect the run.

// clockStep is how far the bubble's clock moves after a commit that its caller will retry. The caller pauses
// for a random time that the seed does not control. clockStep is longer than any such pause, and no timeout
// lies within such a pause of a multiple of it, so the pause cannot change what happens.
const clockStep = 1300 * time.Millisecond

// posted is a call that waits for the world. Calls are served in order of key.
type posted struct {
	key string
	do  func()
}

// bridge carries calls from the goroutines of segments and logs to the world.
type bridge struct {
	*world
	mu    sync.Mutex
	inbox []posted
	// syncs has the replies to the syncs among the calls that are being served, by who made them.
	syncs map[string][]func(int, error)
}

// post hands work to the world's goroutine. Work with equal keys keeps the order in which it was posted.
func (b *bridge) post(key string, do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inbox = append(b.inbox, posted{key, do})
}

func (b *bridge) collect() (inbox []posted) {
	b.mu.Lock()
	defer b.mu.Unlock()
	inbox, b.inbox = b.inbox, nil
	return inbox
}

func (b *bridge) serve() {
	for inbox := b.collect(); len(inbox) > 0; inbox = b.collect() {
		slices.SortStableFunc(inbox, func(x, y posted) int { return strings.Compare(x.key, y.key) })
		b.syncs = map[string][]func(int, error){}
		for _, p := range inbox {
			p.do()
		}
	}
}

func stepClock() {
	<-time.After(clockStep)
	synctest.Wait()
}

type actorKey struct{}

// actorOf returns the name of the client that makes a call. It is empty for a gateway's own goroutines.
func actorOf(ctx context.Context) string {
	actor, _ := ctx.Value(actorKey{}).(string)
	return actor
}

// gateway is a simulated server process that runs the real stores of segments and logs. It implements the
// metadata.Store and ledgerapi.Client that they rest on.
type gateway struct {
	// The embedded Store is nil. It supplies the methods that segments and logs never call.
	metadata.Store
	*process
	bridge *bridge
	ctx    context.Context
	stop   context.CancelFunc

	// metadata is what segments and logs use: the gateway itself, or a journal.Store on top of it.
	metadata metadata.Store
	segments *storageledger.Store
	logs     *logs.Store
}

func (b *bridge) newGateway() *gateway {
	return b.newGatewayWith(func(g *gateway) metadata.Store { return g })
}

func (b *bridge) newGatewayWith(connect func(*gateway) metadata.Store) *gateway {
	g := &gateway{process: b.spawn("gateway"), bridge: b}
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.metadata = connect(g)
	backend := lifecycle.Backend{Metadata: g.metadata, Ledgers: g}
	g.segments = storageledger.NewOnBackend(backend, "")
	g.logs = logs.NewStore(backend, "")
	return g
}

func (g *gateway) crash() {
	g.dead = true
	g.stop()
	synctest.Wait()
	for _, w := range g.writers {
		w.state.Abort(ledger.ErrClientClosed)
		w.report()
	}
	go g.segments.Close(g.ctx)
	go g.logs.Close(g.ctx)
	synctest.Wait()
}

// await runs start on the world's goroutine, and blocks until start's reply function is called.
func await[T any](ctx context.Context, g *gateway, what string, start func(reply func(T, error))) (value T, _ error) {
	if g.ctx.Err() != nil {
		return value, metadata.ErrUnavailable
	} else if ctx.Err() != nil {
		return value, ctx.Err()
	}
	var replied T
	outcome := make(chan error, 1)
	g.bridge.post(g.name+" "+actorOf(ctx)+" "+what, func() {
		start(func(value T, err error) {
			replied = value
			outcome <- err
			if synctest.Wait(); errors.Is(err, metadata.ErrConflict) || errors.Is(err, metadata.ErrOutcomeUnknown) {
				stepClock()
			}
		})
	})
	select {
	case err := <-outcome:
		return replied, err
	case <-ctx.Done():
		return value, ctx.Err()
	case <-g.ctx.Done():
		return value, metadata.ErrUnavailable
	}
}

// Sync answers in one step all the syncs that an actor has posted together. They name nothing to sort them by,
// so with an answer for each, their callers' random pauses would decide who goes on first.
func (g *gateway) Sync(ctx context.Context) error {
	_, err := await(ctx, g, "sync", func(reply func(int, error)) {
		syncs, caller := g.bridge.syncs, g.name+" "+actorOf(ctx)
		if syncs[caller] = append(syncs[caller], reply); len(syncs[caller]) > 1 {
			return
		}
		g.query(true, func(transaction int, err error) {
			for _, reply := range syncs[caller] {
				reply(transaction, err)
			}
		})
	})
	return err
}

func (g *gateway) Get(ctx context.Context, path string) (metadata.Node, error) {
	return await(ctx, g, path, func(reply func(metadata.Node, error)) {
		g.query(false, func(transaction int, err error) {
			n := g.world.store.at(path, transaction)
			if err == nil && !n.exists {
				err = metadata.ErrNotFound
			}
			reply(n.Node, err)
		})
	})
}

// Watch sets a watch that only a broken connection fires. A real one may lag by any time, so this is the worst case
// for whatever is cached under it.
func (g *gateway) Watch(ctx context.Context, path string) (<-chan struct{}, error) {
	return await(ctx, g, "watch "+path, func(reply func(<-chan struct{}, error)) {
		g.query(false, func(_ int, err error) {
			watch := make(chan struct{})
			g.watches = append(g.watches, watch)
			reply(watch, err)
		})
	})
}

func (g *gateway) Children(ctx context.Context, dir string) ([]string, error) {
	return await(ctx, g, dir, func(reply func([]string, error)) {
		g.query(false, func(transaction int, err error) { reply(g.world.store.children(dir, transaction), err) })
	})
}

func (g *gateway) Commit(ctx context.Context, ops ...metadata.Op) ([]metadata.Result, error) {
	// An empty commit only waits for the journal, and there is none here.
	if len(ops) == 0 {
		return nil, nil
	}
	return await(ctx, g, "commit "+ops[len(ops)-1].Path, func(reply func([]metadata.Result, error)) {
		g.commit(ops, func(err error) { reply(nil, err) })
	})
}
