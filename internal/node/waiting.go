package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/metadata"
)

// longestStartPause is what the pause between two attempts to start grows to.
const longestStartPause = 5 * time.Second

// isWorthWaitingFor reports whether a failure to start can end without a change to this server.
func (p *Process) isWorthWaitingFor(err error) bool {
	if errors.Is(err, bookie.ErrHalted) {
		return false
	}
	// If it exited, its supervisor would start it afresh, and it would displace the server that has its id.
	if p.settings.rejoining && errors.Is(err, bookie.ErrIdentity) {
		return true
	}
	return errors.Is(err, bookie.ErrNeeded) || errors.Is(err, metadata.ErrUnavailable) || errors.Is(err, metadata.ErrOutcomeUnknown) ||
		errors.Is(err, metadata.ErrSessionExpired) || errors.Is(err, context.DeadlineExceeded)
}

// await repeats a step of the start for as long as its failure is worth waiting for. Meanwhile
// the server is alive and not ready, and tells its log and whoever calls it why.
func (p *Process) await(ctx context.Context, step func() error) error {
	pauses := backoff.NewExponentialBackOff()
	pauses.MaxInterval = longestStartPause
	var reason atomic.Pointer[error]
	for {
		err := step()
		if ctx.Err() != nil || !p.isWorthWaitingFor(err) {
			return err
		}
		earlier := reason.Swap(new(fmt.Errorf("this server is waiting to start: %w", err)))
		if earlier == nil {
			defer p.turnAway(func() error { return *reason.Load() })()
		}
		if earlier == nil || (*earlier).Error() != (*reason.Load()).Error() {
			slog.Warn("waiting to start", "reason", err)
		}
		if err := background.Pause(ctx, pauses.NextBackOff()); err != nil {
			return err
		}
	}
}

// turnAway borrows the listeners, and answers every caller with the reason until stop is called.
func (p *Process) turnAway(reason func() error) (stop func()) {
	var serving sync.WaitGroup
	rpcServer := rpc.NewServer("", func(ctx context.Context, method string) error {
		if err := p.guard.Admit(ctx, method); err != nil {
			return err
		}
		return status.Error(codes.Unavailable, reason().Error())
	}, p.guard.ServerOptions()...)
	notReady := verdict(func(context.Context) error { return reason() })
	httpServer := p.newHTTPServer([]Route{aliveRoute, {"GET /readyz", access.Connect, notReady}, {"GET /", access.Monitor, notReady}})
	serve := map[string]func(net.Listener) error{
		"--listen": rpcServer.Serve,
		"--http":   func(listener net.Listener) error { return httpServer.Serve(p.securedForHTTP(listener)) },
		"--kafka":  resetConnections,
	}
	var loans []*loan
	for flag, listener := range p.bound {
		lent := &loan{boundedListener: listener}
		loans = append(loans, lent)
		serving.Go(func() { _ = serve[flag](lent) })
	}
	return func() {
		rpcServer.Stop()
		_ = httpServer.Close()
		for _, lent := range loans {
			_ = lent.Close()
		}
		serving.Wait()
		for _, lent := range loans {
			_ = lent.SetDeadline(time.Time{})
		}
	}
}

// resetConnections is how Kafka's clients learn to try again.
func resetConnections(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		reset(conn.(*boundedConn).TCPConn)
		_ = conn.Close()
	}
}

// loan is a listener whose Close ends the borrower's Accept, and leaves the socket open.
type loan struct {
	*boundedListener
	ended atomic.Bool
}

func (l *loan) Accept() (net.Conn, error) {
	conn, err := l.boundedListener.Accept()
	if err != nil && l.ended.Load() {
		return nil, net.ErrClosed
	}
	return conn, err
}

func (l *loan) Close() error {
	l.ended.Store(true)
	return l.SetDeadline(time.Now())
}
