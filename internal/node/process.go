package node

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/cli/clusterflags"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/internal/node/metrics"
	"github.com/daybook-storage/daybook/internal/repair"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// Settings holds the flags of a server process. The help texts in cmd/bookie describe each one.
type Settings struct {
	Dir string
	// Listen is the gRPC address to bind, and Advertise is the one that others dial, if it differs. HTTP is
	// the address of the status page, metrics and health checks, or empty for none.
	Listen, Advertise, HTTP string
	// HTTPHosts lists further host names that the HTTP listener accepts when it has no TLS.
	HTTPHosts                 []string
	Insecure, Pprof, NewDisk  bool
	Access                    access.Config
	DiskReserve, Tier1Reserve uint64
	RepairDelay               cli.Duration
	Kafka                     KafkaSettings
	MaxFormat                 uint32
	// Started, if set, is called with the Process once it has started. It is called again with each Process
	// that Run starts in its place, as when the server halts or a restore ends.
	Started func(*Process)

	// Only `bookie serve` has the flags in this group.
	ZooKeeper                  clusterflags.ZooKeeper
	ID, Rack                   string
	Pool, LogPool, SegmentPool string

	// Bookies is how many bookies Standalone runs. Zero means as many as Dir has data for, or one if Dir is
	// new.
	Bookies int

	// standalone is set by Standalone.
	standalone bool
	// rejoining is set when the process restarts because another server or a salvage has retired the
	// incarnation of its bookie. See bookie.Config.Rejoining.
	rejoining bool
}

// Process is everything that one `bookie` command runs: the listeners, the metadata store, the metrics, and a
// Node or a Halted for each bookie. It either serves or is halted for its whole life. To change between the
// two, Run stops it and starts another Process.
type Process struct {
	// Address is the gRPC address at which clients reach the process.
	Address string
	// Kafka is the broker's advertised address, or empty if there is no broker.
	Kafka string
	// HTTP is the URL of the HTTP listener, or empty if there is none.
	HTTP string
	// Quorum is the default quorum of new ledgers.
	Quorum fencing.Quorum
	// Halted is nil in a process that serves. Otherwise it says why the process refuses clients until the
	// metadata is restored.
	Halted error

	settings   Settings
	deployment deployment
	// store is the metadata store itself, without the journal. It is nil in a halted standalone server.
	store   metadata.Store
	guard   *access.Guard
	metrics *metrics.Metrics

	// listener is the gRPC listener. The other two are nil if they are off, and are wrapped in TLS if the
	// server has a certificate.
	listener, kafkaListener, httpListener net.Listener
	// bound holds the same listeners without the TLS wrapper. The key is the listener's flag.
	bound       map[string]*boundedListener
	descriptors descriptors

	// nodes has a Node for each bookie, in the order of their start. It is empty if Halted is set.
	nodes []*Node
	// halted has a Halted for each bookie if Halted is set.
	halted []*Halted
	// restoring is locked by a restore of the embedded metadata. A restore that succeeds never unlocks it,
	// since this Process is about to be replaced.
	restoring sync.Mutex

	// restart asks Run to stop this Process and launch another.
	restart chan struct{}
	// stopped is nil until the nodes begin to stop, and then holds the reason.
	stopped atomic.Pointer[error]
	// closers lists what has been started, other than nodes. stop closes the last one first.
	closers []io.Closer
}

// Serve starts one server of a cluster whose metadata is in ZooKeeper. It waits while ZooKeeper is out of
// reach. The caller must then call Run.
func Serve(ctx context.Context, settings Settings) (*Process, error) {
	return launch(ctx, settings, deployment{serve: (*Process).serveOnZooKeeper, halt: (*Process).haltOnZooKeeper}, false)
}

// connectToZooKeeper sets p.store. It binds the listeners first, so that callers can be told why the server is
// waiting if ZooKeeper is out of reach.
func (p *Process) connectToZooKeeper(ctx context.Context) error {
	if err := p.listen(1); err != nil {
		return err
	}
	return p.retryWhileStarting(ctx, func() error {
		store, err := p.settings.ZooKeeper.Dial(ctx)
		if err != nil {
			return err
		}
		p.store = store
		p.closers = append(p.closers, store)
		return nil
	})
}

func (p *Process) serveOnZooKeeper(ctx context.Context) error {
	if err := p.connectToZooKeeper(ctx); err != nil {
		return err
	}
	return p.startNode(ctx, p.settings.Dir, p.settings.ID, p.Address, p.listener)
}

func (p *Process) haltOnZooKeeper(ctx context.Context) error {
	if err := p.connectToZooKeeper(ctx); err != nil {
		return err
	}
	return p.startHalted(ctx, p.settings.Dir, p.settings.ID, p.Address, p.listener)
}

func (p *Process) addMetrics() {
	p.metrics.Gauge("metadata_connected", "1 if this server has a session with the metadata store.", func() float64 {
		return metrics.One(p.checkMetadata(context.Background()) == nil)
	})
	p.metrics.Gauge("halted", "1 while this server waits for its metadata to be restored.", func() float64 {
		return metrics.One(p.Halted != nil)
	})
	p.metrics.Gauge("bulk_share", "The part of their own rate that large reads and writes of segments get beside logs.", func() float64 {
		share := 1.0
		for _, n := range p.nodes {
			share = min(share, n.pacer.Share())
		}
		return share
	})
	p.metrics.AddAudit(func() (latest *repair.Audit) {
		for _, n := range p.nodes {
			latest = cmp.Or(latest, n.repair.LatestAudit())
		}
		return latest
	})
}

// front returns the node that listens on p.Address, which is the one started last. Only a standalone server
// has other nodes, and a halted process has none.
func (p *Process) front() *Node { return p.nodes[len(p.nodes)-1] }

// startNode starts a Node for the bookie in dir, and waits for as long as the bookie cannot join yet. If it
// fails, it closes listener.
func (p *Process) startNode(ctx context.Context, dir, id, address string, listener net.Listener) error {
	defaults := settings.Defaults
	defaults.RepairDelay = p.settings.RepairDelay
	config := Config{
		Bookie:               p.bookieConfig(dir, id, address),
		Listener:             listener,
		DedicatedConnections: p.descriptors.connections["--listen"] / 2,
		Ledger:               ledger.Options{Quorum: p.Quorum},
		LogPool:              p.settings.LogPool,
		SegmentPool:          p.settings.SegmentPool,
		Interceptors:         p.metrics.Interceptors(),
		Guard:                p.guard,
		Restore:              p.restoreFunc(),
		Settings:             defaults,
		LocalCalls:           true,
		secondary:            listener != p.listener,
	}

	var n *Node
	err := p.retryWhileStarting(ctx, func() error {
		n = newNode(config)
		return n.open(ctx)
	})
	if err != nil {
		return errors.Join(err, listener.Close())
	}

	n.serve(ctx)
	p.nodes = append(p.nodes, n)
	p.Quorum = n.ledgers.DefaultQuorum()
	p.metrics.AddBookie(n.bookie.Status, n.bookie.Tables)
	return nil
}

// startHalted starts a Halted for the bookie in dir. It has startNode's signature, for startBookies.
func (p *Process) startHalted(_ context.Context, dir, id, address string, listener net.Listener) error {
	h, err := StartHalted(HaltedConfig{
		Bookie:   p.bookieConfig(dir, id, address),
		Listener: listener,
		Guard:    p.guard,
		Reason:   p.Halted,
		Restore:  p.restoreFunc(),
	})
	if err != nil {
		return err
	}
	p.halted = append(p.halted, h)
	p.closers = append(p.closers, h)
	return nil
}

func (p *Process) bookieConfig(dir, id, address string) bookie.Config {
	return bookie.Config{
		Dir:          dir,
		ID:           id,
		Address:      address,
		Pool:         p.settings.Pool,
		Rack:         p.settings.Rack,
		Metadata:     p.store,
		DiskReserve:  p.settings.DiskReserve,
		Tier1Reserve: p.settings.Tier1Reserve,
		MaxFormat:    p.settings.MaxFormat,
		Standalone:   p.settings.standalone,
		MaxOpenFiles: p.descriptors.files,
		CheckLoss:    p.checkLoss,
		NewDisk:      p.settings.NewDisk,
		Rejoining:    p.settings.rejoining,
	}
}

func (p *Process) restoreFunc() restoreFunc {
	if p.settings.standalone {
		return p.restoreEmbedded
	}
	return nil
}

// stopNodes stops every node; a second call does nothing. With drain set, it drains all nodes before it stops
// any, since one node's ledgers may need another node's bookie in order to close.
func (p *Process) stopNodes(reason error, drain bool) (failures error) {
	if !p.stopped.CompareAndSwap(nil, &reason) {
		return nil
	}
	if drain {
		for _, n := range p.nodes {
			n.Drain()
		}
	}
	for _, n := range p.nodes {
		failures = errors.Join(failures, n.Stop())
	}
	return failures
}

// stop drains and stops the nodes, unless they have been stopped already, and then closes everything else.
func (p *Process) stop() error {
	failures := p.stopNodes(errors.New("this server is stopping"), true)
	for _, closer := range slices.Backward(p.closers) {
		if err := closer.Close(); !errors.Is(err, net.ErrClosed) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}
