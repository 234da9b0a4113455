// Package democluster runs a small cluster inside the calling process, so that examples work with nothing
// installed. It takes the place of ZooKeeper and `bookie serve` processes: the servers are the same, but they
// share an embedded metadata store, listen on loopback, keep their data in a temporary directory, and run no
// repair. Tests use test/inproc instead.
package democluster

import (
	"context"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/node"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/embedded"
)

// Cluster is a running cluster.
type Cluster struct {
	// Metadata is what zookeeper.Dial returns for a real cluster.
	Metadata metadata.Store
	// Addresses are those of the servers, for the Dial of either tier.
	Addresses []string

	dir string
	// nodes has nil in the place of a server that was killed.
	nodes []*node.Node
}

// Start returns a cluster of this many bookies, once all of them are serving.
func Start(ctx context.Context, bookies int) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "daybook-demo-")
	if err != nil {
		return nil, err
	}
	store, err := embedded.Open(filepath.Join(dir, "metadata"))
	if err != nil {
		_ = os.RemoveAll(dir)
		return nil, err
	}

	c := &Cluster{Metadata: store, dir: dir}
	for range bookies {
		if err := c.addBookie(ctx); err != nil {
			c.Stop()
			return nil, err
		}
	}
	return c, nil
}

func (c *Cluster) addBookie(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	started, err := node.Start(ctx, node.Config{Listener: listener, Bookie: bookie.Config{
		Dir:         filepath.Join(c.dir, strconv.Itoa(len(c.nodes))),
		Address:     listener.Addr().String(),
		Metadata:    c.Metadata,
		DiskReserve: 64 << 20,
		Logger:      slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	}})
	if err != nil {
		return err
	}
	c.nodes = append(c.nodes, started)
	c.Addresses = append(c.Addresses, listener.Addr().String())
	return nil
}

// Kill ends the server at Addresses[i] as a crash would: it cuts the connections and closes no ledger.
func (c *Cluster) Kill(i int) {
	if c.nodes[i] != nil {
		_ = c.nodes[i].Stop()
		c.nodes[i] = nil
	}
}

// Stop stops the bookies and removes their data.
func (c *Cluster) Stop() {
	for i := range c.nodes {
		c.Kill(i)
	}
	_ = c.Metadata.Close()
	_ = os.RemoveAll(c.dir)
}
