package inproc

import (
	"context"
	"net"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/backup"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/node"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/embedded"
	"github.com/daybook-storage/daybook/test/harness"
)

// Replaceable is an embedded metadata store that can be copied, rolled back or wiped while clients use it. To
// the clients, each of those looks like a restart of ZooKeeper: sessions end, and watches fire.
type Replaceable struct {
	t   testing.TB
	dir string
	// mu is held for writing while store is closed and reopened.
	mu    sync.RWMutex
	store metadata.Store
}

// StartReplaceable is like Start, but on a Replaceable.
func StartReplaceable(t testing.TB, n int) (*Cluster, *Replaceable) {
	r := &Replaceable{t: t, dir: t.TempDir()}
	var err error
	r.store, err = embedded.Open(r.dir)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	return StartOn(t, r, n), r
}

func (r *Replaceable) whileClosed(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	require.NoError(r.t, r.store.Close())
	do()
	var err error
	r.store, err = embedded.Open(r.dir)
	require.NoError(r.t, err)
}

// Copy saves the store's present state, and returns a function that rolls the store back to it.
func (r *Replaceable) Copy() (putBack func()) {
	saved := r.t.TempDir()
	r.whileClosed(func() { require.NoError(r.t, os.CopyFS(saved, os.DirFS(r.dir))) })
	return func() {
		r.whileClosed(func() {
			require.NoError(r.t, os.RemoveAll(r.dir))
			require.NoError(r.t, os.CopyFS(r.dir, os.DirFS(saved)))
		})
	}
}

// Wipe empties the store.
func (r *Replaceable) Wipe() { r.whileClosed(func() { require.NoError(r.t, os.RemoveAll(r.dir)) }) }

// Get implements metadata.Store.
func (r *Replaceable) Get(ctx context.Context, path string) (metadata.Node, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.store.Get(ctx, path)
}

// Children implements metadata.Store.
func (r *Replaceable) Children(ctx context.Context, path string) ([]string, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.store.Children(ctx, path)
}

// Commit implements metadata.Store.
func (r *Replaceable) Commit(ctx context.Context, ops ...metadata.Op) ([]metadata.Result, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.store.Commit(ctx, ops...)
}

// Sync implements metadata.Store.
func (r *Replaceable) Sync(ctx context.Context) error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.store.Sync(ctx)
}

// Watch implements metadata.Store.
func (r *Replaceable) Watch(ctx context.Context, path string) (<-chan struct{}, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.store.Watch(ctx, path)
}

// WatchChildren implements metadata.Store.
func (r *Replaceable) WatchChildren(ctx context.Context, path string) (<-chan struct{}, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.store.WatchChildren(ctx, path)
}

// Session implements metadata.Store.
func (r *Replaceable) Session(ctx context.Context) (metadata.Session, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.store.Session(ctx)
}

// Close implements metadata.Store.
func (r *Replaceable) Close() error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.store.Close()
}

// Journal returns the journalling store through which the running node reads and changes the metadata.
func (n *Node) Journal() *journal.Store { return n.running.Journal() }

// RenewJournal begins a generation of the journal, and takes its snapshot.
func (n *Node) RenewJournal() {
	require.NoError(n.t, (&journal.Keeper{Store: n.Journal(), Log: n.Config.Logger}).Renew(harness.Context(n.t)))
}

// Halt stops the node, and has its bookie wait for a restore until stop is called.
func (n *Node) Halt() (stop func()) {
	n.Stop()
	ctx, cancel := context.WithCancel(harness.Context(n.t))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", n.Config.Address)
	require.NoError(n.t, err)
	halted, err := node.StartHalted(node.HaltedConfig{Bookie: n.Config, Listener: listener, Guard: &access.Guard{}, Reason: bookie.ErrHalted})
	require.NoError(n.t, err)
	var announcing sync.WaitGroup
	announcing.Go(func() { halted.Announce(ctx) })
	stop = sync.OnceFunc(func() {
		cancel()
		announcing.Wait()
		require.NoError(n.t, halted.Close())
	})
	n.t.Cleanup(stop)
	return stop
}

// TryRestore stops every node, and restores the metadata with the help of all bookies but the absent ones. If
// the restore succeeds, it starts the nodes that took part, and waits until they serve.
func (c *Cluster) TryRestore(options backup.Options, absent ...*Node) (*backup.Report, error) {
	ctx := harness.Context(c.t)
	for _, n := range c.Nodes {
		n.Stop()
	}
	present := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return slices.Contains(absent, n) })
	var stops []func()
	for _, n := range present {
		stops = append(stops, n.Halt())
	}
	harness.Await(c.t, "the halted bookies are announced", func() bool {
		halted, err := journal.Announced(ctx, c.Metadata)
		return err == nil && len(halted) == len(present)
	})
	if options.Progress == nil {
		options.Progress = func(step string) { c.t.Log(step) }
	}
	report, err := backup.Restore(ctx, c.Metadata, options)
	for _, stop := range stops {
		stop()
	}
	if err != nil {
		return nil, err
	}
	for _, n := range present {
		n.Start()
	}
	return report, backup.AwaitServing(ctx, c.Metadata, harness.Patience)
}
