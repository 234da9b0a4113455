// Package inproc runs whole Daybook servers (nodes) inside a test's process, on real Pebble and real gRPC.
// Unlike with the processes of package harness, a test can intercept each gRPC message (Hook) and each call
// to the metadata store (Store), and so place a fault at an exact step. The nodes merge, collect and apply
// retention only when the test calls Node.Tidy.
//
// inproc.go has Cluster and Node, and store.go the faults of the metadata store. audit.go checks that nothing
// has leaked. history.go runs a cluster at format 1, and rolls records back unnoticed. restore.go rolls back or
// wipes the whole store, and restores it.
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

// Cluster is a set of nodes that share a metadata store.
type Cluster struct {
	t testing.TB
	// Metadata is the shared store itself. The faults that a test sets on a node's Store do not affect it.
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

// OnBothStores runs test twice in parallel, on n nodes each: with the embedded metadata store, and with
// ZooKeeper. The package's TestMain must call harness.Main.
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

// Add adds a node without starting it, so that the test can change its configuration first.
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

// Node returns the node with a bookie id, such as one from a ledger's ensemble. A node's id is its address.
func (c *Cluster) Node(id string) *Node {
	for _, n := range c.Nodes {
		if n.Config.Address == id {
			return n
		}
	}
	require.FailNow(c.t, "no node "+id)
	return nil
}

// Ledgers returns a new ledger client and its Store. Faults set on that Store affect only this client.
func (c *Cluster) Ledgers(options ledger.Options) (*ledger.Client, *Store) {
	store := &Store{Store: c.Metadata}
	client, err := ledger.NewClient(harness.Context(c.t), store, options)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	store.onCrash(client.Close)
	store.awaitClients(c.t, 1)
	return client, store
}

// Hook is called with each gRPC message that a node has received or is about to send. It may block, or change
// the message. If it returns an error, the call fails with that error.
type Hook func(ctx context.Context, message any) error

// Node is one server: a bookie and a gateway.
type Node struct {
	t      testing.TB
	Config bookie.Config
	// Metadata and Disk are where a test injects this node's faults.
	Metadata *Store
	Disk     *Disk
	// Settings are the node's default settings. The node takes part in repair only if they are set.
	Settings settings.Values
	// LocalCalls lets every client in this process add to and read from the bookie by local calls. Those bypass
	// gRPC, and so the hook.
	LocalCalls bool
	hook       atomic.Pointer[Hook]
	running    *node.Node
}

// TryStart starts the node on whatever its directory holds.
func (n *Node) TryStart() error {
	ctx := harness.Context(n.t)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", n.Config.Address)
	require.NoError(n.t, err)
	before := n.Metadata.rolloverReads.Load()
	n.running, err = node.Start(ctx, node.Config{
		Bookie: n.Config, Listener: listener, LocalCalls: n.LocalCalls, Settings: n.Settings, TidyOnDemand: true,
		Interceptors: []rpc.Interceptor{{Unary: n.hookCall, Stream: n.hookStream}},
	})
	if err == nil {
		// A node has two ledger clients, one for each tier.
		n.Metadata.awaitClients(n.t, before+2)
	}
	return err
}

// hookCall passes a unary call's request and response to the hook.
func (n *Node) hookCall(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if err := n.see(ctx, request); err != nil {
		return nil, err
	}
	response, err := handle(ctx, request)
	if err != nil {
		return nil, err
	}
	return response, n.see(ctx, response)
}

func (n *Node) hookStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return handle(service, hookedStream{stream, n})
}

// Start is TryStart that must succeed.
func (n *Node) Start() { require.NoError(n.t, n.TryStart()) }

// Drain closes the ledgers that the node's gateway writes, as on SIGTERM. Its bookie goes on serving.
func (n *Node) Drain() { n.running.Drain() }

// Tidy runs each of the gateway's background tasks once, such as merging, collection and retention. These
// nodes never run them by themselves. It then does one step of the journal's upkeep.
func (n *Node) Tidy() error {
	ctx, cancel := context.WithCancel(harness.Context(n.t))
	defer cancel()
	n.Metadata.onCrash(cancel)
	return n.running.Tidy(ctx)
}

// Sweep has the bookie collect its garbage now.
func (n *Node) Sweep() error { return n.running.Sweep(harness.Context(n.t)) }

// Holds reports whether the bookie stores an entry under a ledger id, whatever that ledger's identity is.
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

// LoseOnce loses the next reply of type Message that the node sends. The node has done the work by then. In
// place of the reply, the function meanwhile runs, and then the call fails with Unavailable. LoseOnce replaces
// the node's hook.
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

// SetFull sets whether every node's disk claims to be full, and waits until the bookies have noticed.
func (c *Cluster) SetFull(full bool) {
	for _, n := range c.Nodes {
		n.Disk.Full.Store(full)
	}
	for _, n := range c.Nodes {
		harness.Await(c.t, "the bookie notices", func() bool { return n.Probe().ReadOnly == full })
	}
}

// Stop stops the node without closing the ledgers that it writes, so they are left open as after a crash.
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

// Conn returns a new connection to the node.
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

// hookedStream passes a stream's messages to the node's hook.
type hookedStream struct {
	grpc.ServerStream
	node *Node
}

func (s hookedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	return s.node.see(s.Context(), rpc.MessageOf(message))
}

func (s hookedStream) SendMsg(message any) error {
	if err := s.node.see(s.Context(), rpc.MessageOf(message)); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(message)
}

// Disk is a real filesystem that reports no free space while Full is set. Writes still succeed.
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
