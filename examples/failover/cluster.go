package main

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/node"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/embedded"
)

// cluster stands in for ZooKeeper and `bookie serve` processes: the same servers,
// inside this process, in a temporary directory. Your program needs none of it.
type cluster struct {
	dir       string
	metadata  metadata.Store
	nodes     []*node.Node
	addresses []string
}

// startCluster returns a cluster that needs stop, even with an error.
func startCluster(ctx context.Context, bookies int) (c *cluster, err error) {
	c = &cluster{}
	if c.dir, err = os.MkdirTemp("", "daybook-failover-"); err != nil {
		return c, err
	}
	if c.metadata, err = embedded.Open(filepath.Join(c.dir, "metadata")); err != nil {
		return c, err
	}
	for i := range bookies {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return c, err
		}
		address := listener.Addr().String()
		started, err := node.Start(ctx, node.Config{Listener: listener, Bookie: bookie.Config{
			Dir: filepath.Join(c.dir, strconv.Itoa(i)), Address: address, Metadata: c.metadata, DiskReserve: 64 << 20,
		}})
		if err != nil {
			return c, err
		}
		c.nodes, c.addresses = append(c.nodes, started), append(c.addresses, address)
	}
	return c, nil
}

// kill cuts a server's connections and hands nothing over, as a crash would.
func (c *cluster) kill(i int) {
	if c.nodes[i] != nil {
		_ = c.nodes[i].Stop()
		c.nodes[i] = nil
	}
}

func (c *cluster) stop() {
	for i := range c.nodes {
		c.kill(i)
	}
	if c.metadata != nil {
		_ = c.metadata.Close()
	}
	_ = os.RemoveAll(c.dir)
}
