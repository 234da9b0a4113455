package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/settings"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
)

// Settings are a server process's flags.
type Settings struct {
	Dir, Listen, Advertise, HTTP string
	Insecure                     bool
	DiskReserve, Tier1Reserve    uint64
	RepairDelay                  cli.Duration

	// For Serve.
	Metadata, ID, Rack         string
	Pool, LogPool, SegmentPool string
	SessionTimeout             time.Duration

	// For Standalone. Zero means as many as before, or one.
	Bookies int
}

// Process is everything that one `bookie` command runs.
type Process struct {
	// Address is where clients reach it.
	Address string
	Quorum  fencing.Quorum

	settings Settings
	store    metadata.Store
	listener net.Listener
	nodes    []*Node
	// serveHTTP is nil without --http.
	serveHTTP func()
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
		if p.store, err = zookeeper.Dial(ctx, settings.Metadata, zookeeper.Options{SessionTimeout: settings.SessionTimeout}); err != nil {
			return err
		}
		p.closers = append(p.closers, p.store)
		return p.startNode(ctx, settings.Dir, settings.ID, p.Address, p.listener)
	})
}

func (p *Process) start(steps func() error) error {
	err := steps()
	if err != nil {
		_ = p.stop()
	}
	return err
}

// resolve refuses an address before anything listens on it.
func (p *Process) resolve(flag, address string) (*net.TCPAddr, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; write it as host:port", flag, err)
	}
	if !resolved.IP.IsLoopback() && !p.settings.Insecure {
		return nil, fmt.Errorf("%s %q is open to other hosts, without encryption or authentication; add --insecure to allow that", flag, address)
	}
	return resolved, nil
}

func (p *Process) bind(flag string, address *net.TCPAddr) (net.Listener, error) {
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with %s", err, flag)
	}
	p.closers = append(p.closers, listener)
	return listener, nil
}

func (p *Process) listen() error {
	address, err := p.resolve("--listen", p.settings.Listen)
	if err != nil {
		return err
	}
	if p.Address = p.settings.Advertise; p.Address != "" {
		if host, port, err := net.SplitHostPort(p.Address); err != nil || host == "" || port == "" {
			return fmt.Errorf("--advertise %q is not of the form host:port", p.Address)
		}
	} else if address.IP == nil || address.IP.IsUnspecified() {
		return fmt.Errorf("--listen %s does not tell others how to reach this server; add --advertise HOST:PORT", p.settings.Listen)
	}
	if p.listener, err = p.bind("--listen", address); err != nil {
		return err
	}
	if p.Address == "" {
		host, _, _ := net.SplitHostPort(p.settings.Listen) // it has just been resolved
		p.Address = net.JoinHostPort(host, strconv.Itoa(p.listener.Addr().(*net.TCPAddr).Port))
	}
	return p.listenHTTP()
}

func (p *Process) listenHTTP() error {
	if p.settings.HTTP == "" {
		return nil
	}
	address, err := p.resolve("--http", p.settings.HTTP)
	if err != nil {
		return err
	}
	listener, err := p.bind("--http", address)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second}
	p.serveHTTP = func() { _ = server.Serve(listener) }
	p.closers = append(p.closers, server)
	return nil
}

func (p *Process) startNode(ctx context.Context, dir, id, address string, listener net.Listener) error {
	defaults := settings.Defaults
	defaults.RepairDelay = p.settings.RepairDelay
	n, err := Start(ctx, Config{
		Bookie: bookie.Config{
			Dir: dir, ID: id, Address: address, Pool: p.settings.Pool, Rack: p.settings.Rack, Metadata: p.store,
			DiskReserve: p.settings.DiskReserve, Tier1Reserve: p.settings.Tier1Reserve,
		},
		Settings: defaults, Shortcut: true,
		Listener: listener, Ledger: ledger.Options{Quorum: p.Quorum}, LogPool: p.settings.LogPool, SegmentPool: p.settings.SegmentPool,
	})
	if err == nil {
		p.nodes, p.Quorum = append(p.nodes, n), n.ledgers.DefaultQuorum()
	}
	return err
}

// Run serves until ctx ends or the listener fails, and then stops everything.
func (p *Process) Run(ctx context.Context) error {
	if p.serveHTTP != nil {
		go p.serveHTTP()
	}
	var err error
	select {
	case <-ctx.Done():
		slog.Info("shutting down")
	case err = <-p.nodes[len(p.nodes)-1].failed:
	}
	return errors.Join(err, p.stop())
}

func (p *Process) stop() error {
	var failures error
	for _, n := range p.nodes {
		n.Drain()
	}
	for _, n := range p.nodes {
		failures = errors.Join(failures, n.Stop())
	}
	for _, closer := range slices.Backward(p.closers) {
		if err := closer.Close(); !errors.Is(err, net.ErrClosed) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}
