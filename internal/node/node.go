// Package node wires a bookie and the gateway services into one server, and
// starts and stops them in order.
package node

import (
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/admin"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/tier2"
)

// drainTimeout bounds the closing of a gateway's open ledgers.
const drainTimeout = 5 * time.Second

// Config describes a Node.
type Config struct {
	Bookie bookie.Config
	// Listener becomes the Node's, even if Start fails.
	Listener      net.Listener
	Ledger        ledger.Options
	ServerOptions []grpc.ServerOption
}

// Node is a running bookie and gateway.
type Node struct {
	bookie  *bookie.Bookie
	ledgers *ledger.Client
	storage *tier2.Server
	probes  *rpc.Pool
	health  *health.Server
	server  *grpc.Server
	served  chan error
}

// Start returns once the node is registered and serving.
func Start(ctx context.Context, config Config) (*Node, error) {
	store := config.Bookie.Metadata
	b, err := bookie.Open(ctx, config.Bookie)
	if err != nil {
		return nil, errors.Join(err, config.Listener.Close())
	}
	ledgers, err := ledger.NewClient(ctx, store, config.Ledger)
	if err != nil {
		return nil, errors.Join(err, b.Close(), config.Listener.Close())
	}
	clusterID := b.ClusterID()
	n := &Node{
		bookie: b, ledgers: ledgers, probes: rpc.NewPool(clusterID), health: health.NewServer(),
		server: rpc.NewServer(clusterID, config.ServerOptions...), served: make(chan error, 1),
		storage: tier2.NewServer(tier2.ServerConfig{Metadata: store, Ledgers: ledgers, ClusterID: clusterID, Address: config.Bookie.Address}),
	}
	b.Register(n.server)
	n.storage.Register(n.server)
	adminv1.RegisterAdminServiceServer(n.server, &admin.Service{
		ClusterID: clusterID, Metadata: store, Ledgers: ledgers, Bookies: n.probes, Dir: config.Bookie.Dir,
	})
	for service := range n.server.GetServiceInfo() {
		n.health.SetServingStatus(service, healthv1.HealthCheckResponse_SERVING)
	}
	healthv1.RegisterHealthServer(n.server, n.health)
	reflection.Register(n.server)
	go func() { n.served <- n.server.Serve(config.Listener) }()
	return n, nil
}

// Drain closes the ledgers that the gateway writes, while its bookie still
// serves, so that no one has to recover them.
func (n *Node) Drain() {
	n.health.Shutdown()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	n.storage.Close(ctx)
}

// Stop ends the node. Without Drain first, its open ledgers are left to recovery.
func (n *Node) Stop() error {
	n.server.Stop()
	n.ledgers.Close()
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	n.storage.Close(ended)
	n.probes.Close()
	return n.bookie.Close()
}
