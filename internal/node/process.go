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

// Settings are a server process's flags.
type Settings struct {
	Dir, Listen, Advertise, HTTP string
	// HTTPHosts are more names under which HTTP answers without TLS.
	HTTPHosts                 []string
	Insecure, Pprof, NewDisk  bool
	Access                    access.Config
	DiskReserve, Tier1Reserve uint64
	RepairDelay               cli.Duration
	Kafka                     KafkaSettings
	MaxFormat                 uint32
	// Started, if set, is told of the Process, and of each that takes its place at a halt or a restore.
	Started func(*Process)

	// For Serve.
	ZooKeeper                  clusterflags.ZooKeeper
	ID, Rack                   string
	Pool, LogPool, SegmentPool string

	// For Standalone. Zero means as many as before, or one.
	Bookies    int
	standalone bool

	// rejoining is set when the process starts again since its bookie was replaced.
	rejoining bool
}

// Process is everything that one `bookie` command runs.
type Process struct {
	// Address is where clients reach it. If it has such listeners, Kafka is where Kafka's do, and HTTP is a URL.
	Address, Kafka, HTTP string
	Quorum               fencing.Quorum
	// Halted, if set, is why it serves no one until the metadata is restored.
	Halted error

	settings                              Settings
	store                                 metadata.Store
	guard                                 *access.Guard
	listener, kafkaListener, httpListener net.Listener
	// bound has the same listeners without TLS, by their flags.
	bound       map[string]*boundedListener
	descriptors descriptors
	nodes       []*Node
	metrics     *metrics.Metrics
	kind        kind
	// halted takes the place of nodes while Halted is set. restoring is held by a restore of embedded metadata.
	halted    []*Halted
	restoring sync.Mutex
	// restart asks Run to stop this Process and launch another.
	restart chan struct{}
	// stopped says why the nodes are stopping, once they are.
	stopped atomic.Pointer[error]
	// closers end what was started, in reverse.
	closers []io.Closer
}

// Serve starts one member of a ZooKeeper cluster.
func Serve(ctx context.Context, settings Settings) (*Process, error) {
	return launch(ctx, settings, kind{serve: (*Process).serveMember, halt: (*Process).haltMember}, false)
}

func (p *Process) connectMember(ctx context.Context) error {
	if err := p.listen(1); err != nil {
		return err
	}
	return p.await(ctx, func() error {
		store, err := p.settings.ZooKeeper.Dial(ctx)
		if err == nil {
			p.store, p.closers = store, append(p.closers, store)
		}
		return err
	})
}

func (p *Process) serveMember(ctx context.Context) error {
	if err := p.connectMember(ctx); err != nil {
		return err
	}
	return p.startNode(ctx, p.settings.Dir, p.settings.ID, p.Address, p.listener)
}

func (p *Process) haltMember(ctx context.Context) error {
	if err := p.connectMember(ctx); err != nil {
		return err
	}
	return p.startHalted(ctx, p.settings.Dir, p.settings.ID, p.Address, p.listener)
}

func (p *Process) addMetrics() {
	p.metrics.Gauge("metadata_connected", "1 if this server has a session with the metadata store.", func() float64 {
		return metrics.One(p.checkMetadata(context.Background()) == nil)
	})
	p.metrics.Gauge("halted", "1 while this server waits for its metadata to be restored.", func() float64 { return metrics.One(p.Halted != nil) })
	p.metrics.AddAudit(func() (latest *repair.Audit) {
		for _, n := range p.nodes {
			latest = cmp.Or(latest, n.repair.LatestAudit())
		}
		return latest
	})
}

// front is the node at the process's address.
func (p *Process) front() *Node { return p.nodes[len(p.nodes)-1] }

func (p *Process) startNode(ctx context.Context, dir, id, address string, listener net.Listener) error {
	defaults := settings.Defaults
	defaults.RepairDelay = p.settings.RepairDelay
	config := Config{
		Bookie: p.bookieConfig(dir, id, address), Secondary: listener != p.listener, Restore: p.restoreFunc(),
		Settings: defaults, Shortcut: true, Guard: p.guard, ServerOptions: p.metrics.ServerOptions(),
		Listener: listener, Ledger: ledger.Options{Quorum: p.Quorum}, LogPool: p.settings.LogPool, SegmentPool: p.settings.SegmentPool,
	}
	var n *Node
	err := p.await(ctx, func() error {
		n = newNode(config)
		return n.open(ctx)
	})
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	n.serve(ctx)
	p.nodes, p.Quorum = append(p.nodes, n), n.ledgers.DefaultQuorum()
	p.metrics.AddBookie(n.bookie.Status)
	return nil
}

func (p *Process) startHalted(_ context.Context, dir, id, address string, listener net.Listener) error {
	h, err := StartHalted(HaltedConfig{Bookie: p.bookieConfig(dir, id, address), Listener: listener, Guard: p.guard, Reason: p.Halted, Restore: p.restoreFunc()})
	if err == nil {
		p.halted, p.closers = append(p.halted, h), append(p.closers, h)
	}
	return err
}

func (p *Process) bookieConfig(dir, id, address string) bookie.Config {
	return bookie.Config{
		Dir: dir, ID: id, Address: address, Pool: p.settings.Pool, Rack: p.settings.Rack, Metadata: p.store,
		DiskReserve: p.settings.DiskReserve, Tier1Reserve: p.settings.Tier1Reserve, MaxFormat: p.settings.MaxFormat, Standalone: p.settings.standalone,
		MaxOpenFiles: p.descriptors.files, CheckLoss: p.checkLoss, NewDisk: p.settings.NewDisk, Rejoining: p.settings.rejoining,
	}
}

func (p *Process) restoreFunc() restoreFunc {
	if p.settings.standalone {
		return p.restoreEmbedded
	}
	return nil
}

func (p *Process) stopNodes(reason error, drain bool) (failures error) {
	if !p.stopped.CompareAndSwap(nil, &reason) {
		return nil
	}
	for i := 0; drain && i < len(p.nodes); i++ {
		p.nodes[i].Drain()
	}
	for _, n := range p.nodes {
		failures = errors.Join(failures, n.Stop())
	}
	return failures
}

func (p *Process) stop() error {
	failures := p.stopNodes(errors.New("this server is stopping"), true)
	for _, closer := range slices.Backward(p.closers) {
		if err := closer.Close(); !errors.Is(err, net.ErrClosed) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}
