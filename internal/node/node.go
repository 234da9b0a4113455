// Package node wires a bookie and the gateway services into one server, and
// starts and stops them in order.
package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/gateway/logs"
	"github.com/daybook-storage/daybook/internal/gateway/segments"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/internal/node/admin"
	"github.com/daybook-storage/daybook/internal/node/janitor"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
	"github.com/daybook-storage/daybook/internal/repair"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/local"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/storageledger"
)

// drainTimeout bounds the closing of a gateway's open ledgers.
const drainTimeout = 5 * time.Second

// Config describes a Node.
type Config struct {
	Bookie bookie.Config
	// Listener becomes the Node's, even if Start fails.
	Listener net.Listener
	Ledger   ledger.Options
	// LogPool and SegmentPool are the defaults for what is created through this node.
	LogPool, SegmentPool string
	ServerOptions        []grpc.ServerOption
	// Guard also has the credentials of the calls that the node makes. Unset, there is no security.
	Guard *access.Guard
	// Secondary is set for the further bookies of a standalone server, which leave the journal's upkeep to the first.
	Secondary bool
	// Restore, if set, answers RestoreMetadata.
	Restore restoreFunc
	// Settings are this node's defaults for what the cluster has not set. Unset, the node takes no part in repair.
	Settings settings.Values
	// TidyOnDemand leaves background work to calls of Tidy, and makes every unlinked ledger an orphan.
	TidyOnDemand bool
	// Shortcut lets this process add to and read from the bookie directly, past Listener, ServerOptions and Guard.
	Shortcut bool
}

// Node is a running bookie and gateway.
type Node struct {
	config Config
	log    *slog.Logger
	bookie *bookie.Bookie
	// journal is the metadata as every part of the node uses it. The bookie owns it.
	journal *journal.Store
	// restored is closed unless a restore is going on. Until then only the bookie and the journal's upkeep work.
	restored chan struct{}
	// Each tier has its own ledger client, so that bulk writes spend none of the log's budget.
	ledgers, logLedgers *ledger.Client
	tails               *tails.Table
	segments            *storageledger.Store
	logs                *logs.Store
	repair              *repair.Repairer
	admin               *admin.Service
	health              *health.Server
	server              *grpc.Server
	shortcut            *local.Server
	// failed gets the error of a listener that fails.
	failed chan error
	// background ends, by stopJanitor, before the node stops serving.
	background  context.Context
	stopJanitor context.CancelFunc
	janitor     sync.WaitGroup
	serving     sync.WaitGroup
}

// Start returns once the node is registered and serving.
func Start(ctx context.Context, config Config) (*Node, error) {
	n := newNode(config)
	if err := n.open(ctx); err != nil {
		return nil, errors.Join(err, config.Listener.Close())
	}
	n.serve(ctx)
	return n, nil
}

func newNode(config Config) *Node {
	config.Guard = cmp.Or(config.Guard, &access.Guard{})
	config.Ledger.Credentials, config.Bookie.Credentials = config.Guard.Own, config.Guard.Own
	log := cmp.Or(config.Bookie.Logger, slog.Default())
	return &Node{config: config, log: log, restored: make(chan struct{}), health: health.NewServer(), failed: make(chan error, 1)}
}

// serve follows an open that has succeeded.
func (n *Node) serve(ctx context.Context) {
	config, log := n.config, n.log
	store, clusterID := n.journal, n.bookie.ClusterID()
	n.tails = tails.NewTable(clusterID, config.Bookie.Address, config.Guard.Own)
	n.segments = storageledger.NewOnBackend(lifecycle.NewBackend(n.ledgers, n.tails), config.SegmentPool)
	n.logs = logs.NewStore(lifecycle.NewBackend(n.logLedgers, n.tails), config.LogPool)

	n.repair = repair.New(repair.Config{
		Metadata: store, Ledgers: n.ledgers, Defaults: cmp.Or(config.Settings, settings.Defaults), Address: config.Bookie.Address, Log: log,
		Credentials: config.Guard.Own,
	})
	n.server = rpc.NewServer(clusterID, n.admit, append(config.ServerOptions, config.Guard.ServerOptions()...)...)
	n.bookie.Register(n.server)
	if n.shortcut = local.NewServer(clusterID, n.bookie.ID()); config.Shortcut {
		n.bookie.Register(n.shortcut)
	}
	n.tails.Register(n.server)
	logs.Register(n.server, n.logs)
	segments.Register(n.server, n.segments, n.tails.Peers())
	gatewayv1.RegisterDiscoveryServiceServer(n.server, discovery{clusterID: clusterID, metadata: store})
	n.admin = &admin.Service{
		ClusterID: clusterID, Metadata: store, Ledgers: n.ledgers, Repair: n.repair, Dir: config.Bookie.Dir, BenchPool: config.SegmentPool,
		Segments: n.segments, Logs: n.logs, Own: config.Guard.Own,
	}
	adminv1.RegisterAdminServiceServer(n.server, n.admin)
	adminv1.RegisterRestoreServiceServer(n.server, restoreService{restore: config.Restore})
	for service := range n.server.GetServiceInfo() {
		n.health.SetServingStatus(service, healthv1.HealthCheckResponse_SERVING)
	}
	healthv1.RegisterHealthServer(n.server, n.health)
	reflection.Register(n.server)
	n.serving.Go(func() { n.failed <- n.server.Serve(config.Listener) })

	ctx, n.stopJanitor = context.WithCancel(context.WithoutCancel(ctx))
	n.background = ctx
	if !n.isRestored() {
		n.janitor.Go(func() { n.awaitRestored(ctx) })
	}
	if !config.Secondary {
		n.startKeeper(ctx)
	}
	if !config.TidyOnDemand {
		n.inBackground(ctx, func() { janitor.Run(ctx, store, config.Bookie.Address, log, n.chores()) })
	}
	if config.Settings != (settings.Values{}) {
		n.inBackground(ctx, func() { n.repair.Run(ctx) })
	}
}

func (n *Node) inBackground(ctx context.Context, run func()) {
	n.janitor.Go(func() {
		select {
		case <-n.restored:
			run()
		case <-ctx.Done():
		}
	})
}

func (n *Node) open(ctx context.Context) (err error) {
	if err := cmp.Or(placement.ValidatePool(n.config.LogPool), placement.ValidatePool(n.config.SegmentPool)); err != nil {
		return err
	}
	if n.bookie, err = bookie.Open(ctx, n.config.Bookie); err != nil {
		return err
	}
	n.journal = n.bookie.Metadata().(*journal.Store)
	if err := n.noteRestored(ctx); err != nil {
		return errors.Join(err, n.bookie.Close())
	}
	if n.ledgers, err = ledger.NewClient(ctx, n.journal, n.config.Ledger); err != nil {
		return errors.Join(err, n.bookie.Close())
	}
	forLogs := n.config.Ledger
	forLogs.Tier1 = true
	if n.logLedgers, err = ledger.NewClient(ctx, n.journal, forLogs); err != nil {
		n.ledgers.Close()
		return errors.Join(err, n.bookie.Close())
	}
	return nil
}

// Drain closes the ledgers that the gateway writes, while its bookie still
// serves, so that no one has to recover them.
func (n *Node) Drain() {
	n.health.Shutdown()
	n.stopJanitor()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	var tiers sync.WaitGroup
	tiers.Go(func() { n.logs.Close(ctx) })
	tiers.Go(func() { n.segments.Close(ctx) })
	tiers.Wait()
	n.janitor.Wait()
}

// Stop ends the node. Without Drain first, its open ledgers are left to recovery.
func (n *Node) Stop() error {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	n.stopJanitor()
	// The server waits for its handlers, and those of logs for their ledgers.
	n.logLedgers.Close()
	n.logs.Close(ended)
	n.shortcut.Stop()
	n.server.Stop()
	n.serving.Wait()
	n.ledgers.Close()
	n.segments.Close(ended)
	n.tails.Close()
	n.repair.Close()
	n.janitor.Wait()
	return n.bookie.Close()
}
