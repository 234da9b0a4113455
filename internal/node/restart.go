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

// errRestart ends a Process that has halted, whose halt is over, or whose bookie's record is no longer its own.
// All that it remembers of the metadata is void.
var errRestart = errors.New("this server is starting again, as its metadata has been replaced")

// kind is how a Process starts: to serve, and if the metadata does not allow that, halted.
type kind struct {
	serve, halt func(*Process, context.Context) error
}

// launch starts a Process that serves or, if the metadata is lost or out of date, one that is halted. Another cluster's
// metadata is an error at the first start, where the flags are most likely wrong. After a restart it means a loss.
func launch(ctx context.Context, settings Settings, kind kind, restarted bool) (*Process, error) {
	p := &Process{settings: settings, kind: kind}
	err := p.start(ctx, kind.serve)
	if errors.Is(err, bookie.ErrHalted) || restarted && errors.Is(err, bookie.ErrWrongCluster) {
		p = &Process{settings: settings, kind: kind, Halted: err}
		if halt, ok := errors.AsType[*journal.HaltError](err); ok {
			p.Halted = halt
		}
		if url := settings.ZooKeeper.URL(); url != "" {
			p.Halted = fmt.Errorf("%w; check that %s is the right place, and give it to that command as --metadata", p.Halted, url)
		}
		slog.Error("halted", "reason", p.Halted)
		err = p.start(ctx, kind.halt)
	}
	if err == nil && settings.Started != nil {
		settings.Started(p)
	}
	return p, err
}

func (p *Process) start(ctx context.Context, steps func(*Process, context.Context) error) error {
	p.metrics, p.restart = metrics.New(), make(chan struct{}, 1)
	if err := steps(p, ctx); err != nil {
		_ = p.stop()
		return err
	}
	p.addMetrics()
	return nil
}

// Run serves until ctx ends or the listener fails, and then stops everything. If the metadata is lost or
// goes back in time it halts, and it serves again after a restore.
func (p *Process) Run(ctx context.Context) error {
	for {
		reason := p.serve(ctx)
		if !errors.Is(reason, errRestart) {
			slog.Info("shutting down")
			return errors.Join(reason, p.stop())
		}
		// Closing open ledgers would take the metadata.
		if err := errors.Join(p.stopNodes(reason, false), p.stop()); err != nil {
			return err
		}
		settings := p.sameAddresses()
		settings.rejoining = slices.ContainsFunc(p.nodes, (*Node).isReplaced)
		var err error
		if p, err = launch(ctx, settings, p.kind, true); err != nil && ctx.Err() == nil {
			return err
		} else if err != nil {
			return nil //nolint:nilerr // it was asked to stop
		}
	}
}

// serve returns nil when ctx ends.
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
			if reason := n.journal.AwaitHalt(ctx); ctx.Err() == nil {
				slog.Error("no longer serving", "reason", reason)
				p.askRestart()
			}
		})
	}
	for _, n := range p.nodes {
		watching.Go(func() {
			select {
			case <-n.bookie.Replaced():
				slog.Warn("starting again, since another server or a salvage has retired this bookie's incarnation", "bookie", n.bookie.ID())
				p.askRestart()
			case <-ctx.Done():
			}
		})
	}
	var failed chan error
	if p.Halted == nil {
		failed = p.front().failed
	} else if !p.settings.standalone {
		watching.Go(func() {
			if p.halted[0].AwaitRestore(ctx) == nil {
				p.askRestart()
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

func (n *Node) isReplaced() bool {
	select {
	case <-n.bookie.Replaced():
		return true
	default:
		return false
	}
}

func (p *Process) askRestart() {
	background.Signal(p.restart)
}

// sameAddresses keeps the ports that the system has chosen.
func (p *Process) sameAddresses() Settings {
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
