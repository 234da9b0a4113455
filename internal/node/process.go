package node

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/access"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/clusterflags"
	"github.com/daybook-storage/daybook/internal/metrics"
	"github.com/daybook-storage/daybook/internal/repair"
	"github.com/daybook-storage/daybook/internal/settings"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// Settings are a server process's flags.
type Settings struct {
	Dir, Listen, Advertise, HTTP string
	Insecure, Pprof              bool
	Access                       access.Config
	DiskReserve, Tier1Reserve    uint64
	RepairDelay                  cli.Duration
	Kafka                        KafkaSettings

	// For Serve.
	ZooKeeper                  clusterflags.ZooKeeper
	ID, Rack                   string
	Pool, LogPool, SegmentPool string

	// For Standalone. Zero means as many as before, or one.
	Bookies int
}

// Process is everything that one `bookie` command runs.
type Process struct {
	// Address is where clients reach it. If it has such listeners, Kafka is where Kafka's do, and HTTP is a URL.
	Address, Kafka, HTTP string
	Quorum               fencing.Quorum

	settings                              Settings
	store                                 metadata.Store
	guard                                 *access.Guard
	listener, kafkaListener, httpListener net.Listener
	nodes                                 []*Node
	metrics                               *metrics.Metrics
	// era is that of the metadata that it started on, and restored is nil unless that was being restored.
	era      uint64
	restored chan struct{}
	// stopped says why the nodes are stopping, once they are.
	stopped atomic.Pointer[error]
	// closers end what was started, in reverse.
	closers []io.Closer
}

// Serve starts one member of a ZooKeeper cluster.
func Serve(ctx context.Context, settings Settings) (*Process, error) {
	p := &Process{settings: settings}
	return p, p.start(func() (err error) {
		if err := p.listen(); err != nil {
			return err
		}
		if p.store, err = settings.ZooKeeper.Dial(ctx); err != nil {
			return err
		}
		p.closers = append(p.closers, p.store)
		if err := p.readEra(ctx); err != nil {
			return err
		}
		return p.startNode(ctx, settings.Dir, settings.ID, p.Address, p.listener)
	})
}

func (p *Process) start(steps func() error) error {
	p.metrics = metrics.New()
	if err := steps(); err != nil {
		_ = p.stop()
		return err
	}
	p.metrics.Gauge("metadata_connected", "1 if this server has a session with the metadata store.", func() float64 {
		return metrics.One(p.checkMetadata(context.Background()) == nil)
	})
	p.metrics.AddAudit(func() (latest *repair.Audit) {
		for _, n := range p.nodes {
			latest = cmp.Or(latest, n.repair.LatestAudit())
		}
		return latest
	})
	return nil
}

// front is the node at the process's address.
func (p *Process) front() *Node { return p.nodes[len(p.nodes)-1] }

func (p *Process) startNode(ctx context.Context, dir, id, address string, listener net.Listener) error {
	defaults := settings.Defaults
	defaults.RepairDelay = p.settings.RepairDelay
	n, err := Start(ctx, Config{
		Bookie: bookie.Config{
			Dir: dir, ID: id, Address: address, Pool: p.settings.Pool, Rack: p.settings.Rack, Metadata: p.store,
			DiskReserve: p.settings.DiskReserve, Tier1Reserve: p.settings.Tier1Reserve,
		},
		Settings: defaults, Shortcut: true, Guard: p.guard, Restored: p.restored, ServerOptions: p.metrics.ServerOptions(),
		Listener: listener, Ledger: ledger.Options{Quorum: p.Quorum}, LogPool: p.settings.LogPool, SegmentPool: p.settings.SegmentPool,
	})
	if err == nil {
		p.nodes, p.Quorum = append(p.nodes, n), n.ledgers.DefaultQuorum()
		p.metrics.AddBookie(n.bookie.Status)
	}
	return err
}

// Run serves until ctx ends or the listener fails, and then stops everything.
func (p *Process) Run(ctx context.Context) error {
	if p.httpListener != nil {
		p.serveHTTP()
	}
	if p.kafkaListener != nil {
		p.serveKafka()
	}
	serving, end := context.WithCancelCause(ctx)
	defer end(nil)
	var watching sync.WaitGroup
	watching.Go(func() {
		p.awaitLoss(serving)
		end(ErrRestored)
	})
	var err error
	select {
	case <-serving.Done():
	case err = <-p.front().failed:
		end(err)
	}
	if watching.Wait(); errors.Is(context.Cause(serving), ErrRestored) {
		err = p.awaitRestore(ctx)
	}
	slog.Info("shutting down")
	return errors.Join(err, p.stop())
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
