// Package node assembles Daybook's server from the packages below it, and starts and stops the parts in order.
// cmd/bookie calls Serve or Standalone, and then Process.Run. Tests and examples call Start for a single Node.
//
// There are three main types:
//
//   - A Node (node.go, the file to read first) is one bookie and one gateway behind one gRPC server.
//   - A Halted (halted.go) runs in place of a Node while the metadata is lost or out of date.
//   - A Process (process.go) owns the listeners, the metadata store and the metrics. It runs one Node on
//     ZooKeeper, or one or more on an embedded store (standalone.go, standalone_restore.go).
//
// restart.go replaces a Process when it halts and when the halt ends. waiting.go and loss.go hold a start back
// until it is possible and safe. listen.go and descriptors.go set up the listeners; http.go, kafka.go and
// discovery.go serve on them. tasks.go and journal.go run the background work.
package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/gateway"
	"github.com/daybook-storage/daybook/internal/gateway/logs"
	"github.com/daybook-storage/daybook/internal/gateway/segments"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/kafka/view"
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

// drainTimeout bounds a graceful stop: how long a Node may take to close its open ledgers, and a Halted to
// finish its calls.
const drainTimeout = 5 * time.Second

// Config configures Start.
type Config struct {
	Bookie bookie.Config
	// Listener is the gRPC listener. Node.Stop closes it, and so does Start if that fails.
	Listener net.Listener
	// DedicatedConnections, if set, bounds the dedicated connections among the listener's.
	DedicatedConnections int
	// Ledger configures both of the gateway's ledger clients.
	Ledger ledger.Options
	// LogPool and SegmentPool are the pools of bookies for logs and segments that are created through this
	// node and name no pool.
	LogPool, SegmentPool string
	Interceptors         []rpc.Interceptor
	// Guard checks incoming calls, and holds the credentials for the calls that the node makes. If it is nil,
	// there is no TLS and anyone may do anything.
	Guard *access.Guard
	// Restore handles the RestoreMetadata call. Only a standalone server sets it.
	Restore restoreFunc
	// Settings holds this node's defaults for the cluster-wide settings that no operator has set. If it is the
	// zero value, the node takes no part in repair.
	Settings settings.Values
	// TidyOnDemand is for tests. The background tasks then run only when Tidy is called, and the collector
	// deletes a new ledger that is in no chain without waiting for orphanAge.
	TidyOnDemand bool
	// LocalCalls turns on local calls: ledger clients in this process add to and read from the bookie directly,
	// bypassing Listener, Interceptors and Guard.
	LocalCalls bool

	// secondary is set for every node of a standalone server but the one that clients connect to
	// (Process.front). A secondary node leaves the journal's upkeep to that one.
	secondary bool
}

// Node is a running bookie and gateway, which share one gRPC server.
type Node struct {
	config Config
	log    *slog.Logger
	bookie *bookie.Bookie
	// journal is the metadata store that every part of the node uses. It wraps Config.Bookie.Metadata and
	// copies each change to the bookies' journal. Closing the bookie closes it.
	journal *journal.Store
	// restored is closed once no restore of the metadata is running, which is normally so from the start.
	// While it is open, clients are refused and the background tasks, repair and the Kafka broker wait.
	restored chan struct{}

	// ledgers is the ledger client for segments, repair and the admin service, and logLedgers is the one for
	// logs. A client limits the bytes that it has in flight, so sharing one would let bulk writes delay logs.
	ledgers, logLedgers *ledger.Client
	tails               *tails.Table
	pacer               *gateway.Pacer
	brokerPeers         *view.Peers
	segments            *storageledger.Store
	logs                *logs.Store
	repair              *repair.Repairer
	admin               *admin.Service

	health *health.Server
	server *rpc.Server
	// localServer takes local calls to the bookie, if Config.LocalCalls is set.
	localServer *local.Server
	// serving waits for the goroutine that runs server.Serve, and failed receives that call's result.
	serving sync.WaitGroup
	failed  chan error

	// backgroundCtx is the context of the goroutines in backgroundWork. Drain and Stop cancel it with
	// stopBackground before they close anything.
	backgroundCtx  context.Context
	stopBackground context.CancelFunc
	backgroundWork sync.WaitGroup
}

// Start starts a Node, and returns once its bookie is registered in the cluster and it is serving.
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
	config.Ledger.Credentials = config.Guard.Own
	config.Bookie.Credentials = config.Guard.Own
	return &Node{
		config:   config,
		log:      cmp.Or(config.Bookie.Logger, slog.Default()),
		restored: make(chan struct{}),
		health:   health.NewServer(),
		failed:   make(chan error, 1),
	}
}

// serve builds the gateway, registers every service, and starts the gRPC server and the background work. The
// caller has called open, and it has succeeded.
func (n *Node) serve(ctx context.Context) {
	config, log := n.config, n.log
	store, clusterID := n.journal, n.bookie.ClusterID()
	n.tails = tails.NewTable(clusterID, config.Bookie.Address, config.Guard.Own)
	n.segments = storageledger.NewOnBackend(lifecycle.NewBackend(n.ledgers, n.tails), config.SegmentPool)
	n.logs = logs.NewStore(lifecycle.NewBackend(n.logLedgers, n.tails), config.LogPool)

	n.repair = repair.New(repair.Config{
		Metadata:    store,
		Ledgers:     n.ledgers,
		Defaults:    cmp.Or(config.Settings, settings.Defaults),
		Address:     config.Bookie.Address,
		Log:         log,
		Credentials: config.Guard.Own,
	})

	n.server = rpc.NewServer(clusterID, config.Guard.ServerTLS("h2"), n.admit, append(config.Interceptors, config.Guard.Interceptors()...)...)
	if config.DedicatedConnections > 0 {
		n.server.LimitDedicated(config.DedicatedConnections)
	}
	n.bookie.Register(n.server)
	n.localServer = local.NewServer(clusterID, n.bookie.ID())
	if config.LocalCalls {
		n.bookie.Register(n.localServer)
	}
	n.tails.Register(n.server)
	n.brokerPeers = &view.Peers{Address: config.Bookie.Address, Pool: n.tails.Peers()}
	n.brokerPeers.Register(n.server)
	reads := gateway.NewReads(log)
	n.pacer = gateway.NewPacer()
	logs.Register(n.server, n.logs, reads, n.pacer)
	segments.Register(n.server, n.segments, reads, n.pacer, n.tails)
	gatewayv1.RegisterDiscoveryServiceServer(n.server, discovery{clusterID: clusterID, metadata: store})
	n.admin = &admin.Service{
		ClusterID: clusterID,
		Metadata:  store,
		Ledgers:   n.ledgers,
		Repair:    n.repair,
		Segments:  n.segments,
		Logs:      n.logs,
		Dir:       config.Bookie.Dir,
		BenchPool: config.SegmentPool,
		Own:       config.Guard.Own,
	}
	adminv1.RegisterAdminServiceServer(n.server, n.admin)
	adminv1.RegisterRestoreServiceServer(n.server, restoreService{restore: config.Restore})
	for service := range n.server.GetServiceInfo() {
		n.health.SetServingStatus(service, healthv1.HealthCheckResponse_SERVING)
	}
	healthv1.RegisterHealthServer(n.server, n.health)
	reflection.Register(n.server)
	n.serving.Go(func() { n.failed <- n.server.Serve(gateway.Listen(config.Listener)) })

	ctx, n.stopBackground = context.WithCancel(context.WithoutCancel(ctx))
	n.backgroundCtx = ctx
	if !n.isRestored() {
		n.backgroundWork.Go(func() { n.awaitRestored(ctx) })
	}
	if !config.secondary {
		n.startKeeper(ctx)
	}
	if !config.TidyOnDemand {
		n.goAfterRestore(ctx, func() { janitor.Run(ctx, store, config.Bookie.Address, log, n.tasks()) })
	}
	if n.takesPartInRepair() {
		n.goAfterRestore(ctx, func() { n.repair.Run(ctx) })
	}
}

func (n *Node) takesPartInRepair() bool { return n.config.Settings != settings.Values{} }

// goAfterRestore calls run in a background goroutine as soon as no restore is running, unless ctx ends first.
func (n *Node) goAfterRestore(ctx context.Context, run func()) {
	n.backgroundWork.Go(func() {
		select {
		case <-n.restored:
			run()
		case <-ctx.Done():
		}
	})
}

// open opens the bookie and the two ledger clients. If it fails, it leaves nothing open.
func (n *Node) open(ctx context.Context) (err error) {
	if err := placement.ValidatePool(n.config.LogPool); err != nil {
		return err
	}
	if err := placement.ValidatePool(n.config.SegmentPool); err != nil {
		return err
	}

	n.bookie, err = bookie.Open(ctx, n.config.Bookie)
	if err != nil {
		return err
	}
	n.journal = n.bookie.Metadata().(*journal.Store)
	if err := n.checkRestored(ctx); err != nil {
		return errors.Join(err, n.bookie.Close())
	}

	n.ledgers, err = ledger.NewClient(ctx, n.journal, n.config.Ledger)
	if err != nil {
		return errors.Join(err, n.bookie.Close())
	}
	forLogs := n.config.Ledger
	forLogs.Tier1 = true
	n.logLedgers, err = ledger.NewClient(ctx, n.journal, forLogs)
	if err != nil {
		n.ledgers.Close()
		return errors.Join(err, n.bookie.Close())
	}
	return nil
}

// Drain is the first half of a graceful stop, and Stop is the second. It ends the background work and closes
// the ledgers that the gateway is writing, so that no one has to recover them. The bookie goes on serving,
// since those ledgers may need it in order to close.
func (n *Node) Drain() {
	n.health.Shutdown()
	n.stopBackground()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	var tiers sync.WaitGroup
	tiers.Go(func() { n.logs.Close(ctx) })
	tiers.Go(func() { n.segments.Close(ctx) })
	tiers.Wait()
	n.backgroundWork.Wait()
}

// Stop shuts the node down and closes its bookie. Unless Drain was called first, the gateway's ledgers stay
// open, and whoever needs one next recovers it.
func (n *Node) Stop() error {
	// With a context that has already ended, the stores below close without waiting for their ledgers.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	n.stopBackground()

	// server.Stop waits for the handlers, and the log service's handlers wait for their ledgers. So close the
	// logs first.
	n.logLedgers.Close()
	n.logs.Close(ended)
	n.localServer.Stop()
	n.server.Stop()
	n.serving.Wait()

	n.ledgers.Close()
	n.segments.Close(ended)
	n.tails.Close()
	n.repair.Close()
	n.backgroundWork.Wait()
	return n.bookie.Close()
}
