// Package inproc runs whole nodes inside a test, on real Pebble and real gRPC,
// with hooks on their calls and on the metadata store.
package inproc

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/node"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/embedded"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
	"github.com/daybook-storage/daybook/test/harness"
)

// Cluster is nodes that share a metadata store.
type Cluster struct {
	t testing.TB
	// Metadata is free of faults.
	Metadata metadata.Store
	Nodes    []*Node
}

// Start starts n nodes on an embedded metadata store.
func Start(t testing.TB, n int) *Cluster {
	store, err := embedded.Open(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return StartOn(t, store, n)
}

// OnBothStores runs test, in parallel, on n nodes with each kind of metadata
// store. The package's TestMain must be harness.Main.
func OnBothStores(t *testing.T, n int, test func(*testing.T, *Cluster)) {
	t.Parallel()
	t.Run("Embedded", func(t *testing.T) {
		t.Parallel()
		test(t, Start(t, n))
	})
	t.Run("ZooKeeper", func(t *testing.T) {
		t.Parallel()
		store, err := zookeeper.Dial(harness.Context(t), harness.SharedZooKeeper(t).URL(rand.Text()), zookeeper.Options{SessionTimeout: time.Minute})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, store.Close()) })
		test(t, StartOn(t, store, n))
	})
}

// StartOn starts n nodes on store.
func StartOn(t testing.TB, store metadata.Store, n int) *Cluster {
	c := &Cluster{t: t, Metadata: store}
	for range n {
		c.Add().Start()
	}
	return c
}

// Add describes another node, which is not started yet.
func (c *Cluster) Add() *Node {
	n := &Node{t: c.t, Metadata: &Store{Store: c.Metadata}, Disk: &Disk{FS: vfs.Default}}
	n.Config = bookie.Config{
		Dir: filepath.Join(c.t.TempDir(), "data"), Address: harness.Address(c.t), Metadata: n.Metadata, FS: n.Disk,
		DiskReserve: 1 << 20, Logger: slog.New(slog.DiscardHandler),
	}
	c.t.Cleanup(n.Stop)
	c.Nodes = append(c.Nodes, n)
	return n
}

// Node returns the node that a ledger names by id.
func (c *Cluster) Node(id string) *Node {
	for _, n := range c.Nodes {
		if n.Config.Address == id {
			return n
		}
	}
	require.FailNow(c.t, "no node "+id)
	return nil
}

// Ledgers returns a client, with a view of the metadata store that is its own to break.
func (c *Cluster) Ledgers(options ledger.Options) (*ledger.Client, *Store) {
	store := &Store{Store: c.Metadata}
	client, err := ledger.NewClient(harness.Context(c.t), store, options)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	store.onCrash(client.Close)
	store.awaitClients(c.t, 1)
	return client, store
}

// Hook sees each message that a node receives or is about to send. It may block
// or change the message; an error ends the call.
type Hook func(ctx context.Context, message any) error

// Node is a bookie and gateway.
type Node struct {
	t        testing.TB
	Config   bookie.Config
	Metadata *Store
	Disk     *Disk
	// Settings, if set, has the node take part in repair.
	Settings settings.Values
	// Shortcut has all clients in the process add and read past the hook.
	Shortcut bool
	hook     atomic.Pointer[Hook]
	running  *node.Node
}

// TryStart starts the node on whatever its directory holds.
func (n *Node) TryStart() error {
	ctx := harness.Context(n.t)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", n.Config.Address)
	require.NoError(n.t, err)
	before := n.Metadata.boardReads.Load()
	n.running, err = node.Start(ctx, node.Config{Bookie: n.Config, Listener: listener, Shortcut: n.Shortcut, Settings: n.Settings, TidyOnDemand: true, ServerOptions: []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if err := n.see(ctx, request); err != nil {
				return nil, err
			}
			response, err := handle(ctx, request)
			if err != nil {
				return nil, err
			}
			return response, n.see(ctx, response)
		}),
		grpc.ChainStreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return handle(service, hookedStream{stream, n})
		}),
	}})
	if err == nil {
		n.Metadata.awaitClients(n.t, before+2)
	}
	return err
}

// Start is TryStart that must succeed.
func (n *Node) Start() { require.NoError(n.t, n.TryStart()) }

// Drain hands over as on SIGTERM. The node's bookie goes on serving.
func (n *Node) Drain() { n.running.Drain() }

// Tidy does the background work, which these nodes do at no other time.
func (n *Node) Tidy() error {
	ctx, cancel := context.WithCancel(harness.Context(n.t))
	defer cancel()
	n.Metadata.onCrash(cancel)
	return n.running.Tidy(ctx)
}

// Sweep has the bookie collect its garbage now.
func (n *Node) Sweep() error { return n.running.Sweep(harness.Context(n.t)) }

// Holds reports whether the bookie has an entry, of whichever ledger has that id there.
func (n *Node) Holds(ledger uint64, entry int64) bool {
	conn := n.Conn()
	defer func() { _ = conn.Close() }()
	service := bookiev1.NewBookieServiceClient(conn)
	held, err := service.ListLedgers(n.t.Context(), &bookiev1.ListLedgersRequest{AfterId: ledger - 1})
	if err != nil || len(held.Ledgers) == 0 {
		return false
	}
	response, err := service.Read(n.t.Context(), &bookiev1.ReadRequest{
		LedgerId: ledger, LedgerIdentity: held.Ledgers[0].LedgerIdentity, FirstEntry: entry, LastEntry: entry,
	})
	return err == nil && len(response.Entries) > 0
}

// LoseOnce fails the next call that sends a Message, after the work is done.
func LoseOnce[Message any](n *Node, meanwhile func()) {
	var fired atomic.Bool
	n.SetHook(On(func(context.Context, Message) error {
		if fired.Swap(true) {
			return nil
		}
		meanwhile()
		return status.Error(codes.Unavailable, "reply lost")
	}))
}

// SetFull makes every disk claim to be full, or stop, and waits until the bookies notice.
func (c *Cluster) SetFull(full bool) {
	for _, n := range c.Nodes {
		n.Disk.Full.Store(full)
	}
	for _, n := range c.Nodes {
		harness.Await(c.t, "the bookie notices", func() bool { return n.Probe().ReadOnly == full })
	}
}

// Stop ends the node without closing the ledgers that it writes.
func (n *Node) Stop() {
	if n.running != nil {
		require.NoError(n.t, n.running.Stop())
		n.running = nil
	}
}

// Wipe restarts the node on an empty directory.
func (n *Node) Wipe() {
	n.Stop()
	require.NoError(n.t, os.RemoveAll(n.Config.Dir))
	n.Start()
}

// SetHook replaces the hook. Nil removes it.
func (n *Node) SetHook(hook Hook) { n.hook.Store(&hook) }

func (n *Node) see(ctx context.Context, message any) error {
	if hook := n.hook.Load(); hook != nil && *hook != nil {
		return (*hook)(ctx, message)
	}
	return nil
}

// On makes a hook for messages of one type.
func On[Message any](hook func(context.Context, Message) error) Hook {
	return func(ctx context.Context, message any) error {
		if typed, ok := message.(Message); ok {
			return hook(ctx, typed)
		}
		return nil
	}
}

// Hold makes a hook that keeps messages of one type waiting until release is closed.
func Hold[Message any](release <-chan struct{}) Hook {
	return On(func(ctx context.Context, _ Message) error {
		select {
		case <-release:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// Conn is a new connection to the node.
func (n *Node) Conn() *grpc.ClientConn {
	pool := rpc.NewPool("", auth.Credentials{})
	n.t.Cleanup(pool.Close)
	conn, err := pool.Get(n.Config.Address)
	require.NoError(n.t, err)
	return conn
}

// Probe asks the bookie about itself.
func (n *Node) Probe() *bookiev1.ProbeResponse {
	conn := n.Conn()
	defer func() { _ = conn.Close() }()
	response, err := bookiev1.NewBookieServiceClient(conn).Probe(harness.Context(n.t), &bookiev1.ProbeRequest{})
	require.NoError(n.t, err)
	return response
}

type hookedStream struct {
	grpc.ServerStream
	node *Node
}

func (s hookedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	if borrowed, ok := message.(*rpc.Borrowed); ok {
		message = borrowed.Message
	}
	return s.node.see(s.Context(), message)
}

func (s hookedStream) SendMsg(message any) error {
	if err := s.node.see(s.Context(), message); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(message)
}

// Disk is a real filesystem that can claim to be full.
type Disk struct {
	vfs.FS
	Full atomic.Bool
}

// GetDiskUsage implements vfs.FS.
func (d *Disk) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	usage, err := d.FS.GetDiskUsage(path)
	if d.Full.Load() {
		usage.AvailBytes = 0
	}
	return usage, err
}
