package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/node/metrics"
)

// errRestart is the reason for replacing a Process with a new one: it has to halt, its halt is over, or its
// bookie's incarnation has been retired. In each case nothing that it has cached from the metadata can be
// trusted, so every part is built again.
var errRestart = errors.New("this server is starting again, as its metadata has been replaced")

// deployment holds the steps that differ between a server on ZooKeeper and a standalone one. serve starts a
// Process that serves, and halt starts one that is halted.
type deployment struct {
	serve, halt func(*Process, context.Context) error
}

// launch starts a Process that serves or, if the metadata is lost or out of date, one that is halted.
//
// restarted says that an earlier Process has run with these settings. It matters if the metadata belongs to
// another cluster. At the first start that is an error, since the flags are most likely wrong. After a restart
// it means that this cluster's metadata was lost, so the process halts.
func launch(ctx context.Context, settings Settings, deployment deployment, restarted bool) (*Process, error) {
	p := &Process{settings: settings, deployment: deployment}
	err := p.start(ctx, deployment.serve)
	if errors.Is(err, bookie.ErrHalted) || restarted && errors.Is(err, bookie.ErrWrongCluster) {
		p = &Process{settings: settings, deployment: deployment, Halted: err}
		if halt, ok := errors.AsType[*journal.HaltError](err); ok {
			p.Halted = halt
		}
		if url := settings.ZooKeeper.URL(); url != "" {
			p.Halted = fmt.Errorf("%w; check that %s is the right place, and give it to that command as --metadata", p.Halted, url)
		}
		slog.Error("halted", "reason", p.Halted)
		err = p.start(ctx, deployment.halt)
	}
	if err == nil && settings.Started != nil {
		settings.Started(p)
	}
	return p, err
}

// start runs one of the deployment's two functions. If that fails, start stops whatever it had started.
func (p *Process) start(ctx context.Context, steps func(*Process, context.Context) error) error {
	p.metrics = metrics.New()
	p.restart = make(chan struct{}, 1)
	if err := steps(p, ctx); err != nil {
		_ = p.stop()
		return err
	}
	p.addMetrics()
	return nil
}

// Run serves until ctx ends or the gRPC listener fails, and then stops everything. If the metadata is lost or
// rolled back meanwhile, Run replaces p with a halted Process, and after a restore with one that serves again.
// It also replaces p if a bookie's incarnation is retired. Settings.Started is told of each replacement.
func (p *Process) Run(ctx context.Context) error {
	for {
		reason := p.serve(ctx)
		if !errors.Is(reason, errRestart) {
			slog.Info("shutting down")
			return errors.Join(reason, p.stop())
		}

		// Do not drain: closing a ledger writes to the metadata, which can no longer be trusted.
		nodesErr := p.stopNodes(reason, false)
		restErr := p.stop()
		if err := errors.Join(nodesErr, restErr); err != nil {
			return err
		}

		settings := p.settingsWithBoundPorts()
		settings.rejoining = slices.ContainsFunc(p.nodes, (*Node).isReplaced)
		next, err := launch(ctx, settings, p.deployment, true)
		if err != nil && ctx.Err() != nil {
			return nil //nolint:nilerr // the server was asked to stop while it restarted
		}
		if err != nil {
			return err
		}
		p = next
	}
}

// serve starts the HTTP server and the Kafka broker, and waits for a reason to stop. It returns nil when ctx
// ends, errRestart when the Process must be replaced, and the gRPC server's error if that fails.
func (p *Process) serve(ctx context.Context) error {
	if p.httpListener != nil {
		p.serveHTTP()
	}
	if p.kafkaListener != nil {
		p.serveKafka()
	}

	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	for _, n := range p.nodes {
		watching.Go(func() {
			reason := n.journal.AwaitHalt(ctx)
			if ctx.Err() == nil {
				slog.Error("no longer serving", "reason", reason)
				p.requestRestart()
			}
		})
	}
	for _, n := range p.nodes {
		watching.Go(func() {
			select {
			case <-n.bookie.Replaced():
				slog.Warn("starting again, since another server or a salvage has retired this bookie's incarnation",
					"bookie", n.bookie.ID())
				p.requestRestart()
			case <-ctx.Done():
			}
		})
	}
	var failed chan error
	if p.Halted == nil {
		failed = p.front().failed
	} else if !p.settings.standalone {
		// A standalone server has nothing to watch: it runs the restore itself, in restoreEmbedded.
		watching.Go(func() {
			if p.halted[0].awaitRestore(ctx) == nil {
				p.requestRestart()
			}
		})
	}

	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	case <-p.restart:
		return errRestart
	}
}

// isReplaced reports whether another server or a salvage has retired the incarnation of the node's bookie.
func (n *Node) isReplaced() bool {
	select {
	case <-n.bookie.Replaced():
		return true
	default:
		return false
	}
}

func (p *Process) requestRestart() {
	background.Signal(p.restart)
}

// settingsWithBoundPorts returns the settings with each listener's port replaced by the port that it has
// bound. A server that was given port 0 thus keeps its addresses across a restart.
func (p *Process) settingsWithBoundPorts() Settings {
	settings := p.settings
	keepPort := func(address *string, listener net.Listener) {
		if host, _, err := net.SplitHostPort(*address); err == nil && listener != nil {
			_, port, _ := net.SplitHostPort(listener.Addr().String())
			*address = net.JoinHostPort(host, port)
		}
	}
	keepPort(&settings.Listen, p.listener)
	keepPort(&settings.HTTP, p.httpListener)
	keepPort(&settings.Kafka.Listen, p.kafkaListener)
	return settings
}
