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

// isWorthWaitingFor reports whether err, from a step of the start, may go away without any change to this
// server, as when ZooKeeper or other bookies come back.
func (p *Process) isWorthWaitingFor(err error) bool {
	if errors.Is(err, bookie.ErrHalted) {
		return false
	}
	// Another running server has this bookie's id. If this process exited, its supervisor would start it again
	// without rejoining set, and it could then take the id away from that server. So it waits.
	if p.settings.rejoining && errors.Is(err, bookie.ErrUnusableID) {
		return true
	}
	return errors.Is(err, bookie.ErrNeeded) ||
		errors.Is(err, metadata.ErrUnavailable) ||
		errors.Is(err, metadata.ErrOutcomeUnknown) ||
		errors.Is(err, metadata.ErrSessionExpired) ||
		errors.Is(err, context.DeadlineExceeded)
}

// retryWhileStarting repeats a step of the start for as long as its failure is worth waiting for. From the
// first failure on, /healthz succeeds, and /readyz and gRPC calls fail with the latest reason. Each new reason
// is logged.
func (p *Process) retryWhileStarting(ctx context.Context, step func() error) error {
	pauses := backoff.NewExponentialBackOff()
	pauses.MaxInterval = longestStartPause
	var reason atomic.Pointer[error]
	for {
		err := step()
		if ctx.Err() != nil || !p.isWorthWaitingFor(err) {
			return err
		}

		latest := fmt.Errorf("this server is waiting to start: %w", err)
		earlier := reason.Swap(&latest)
		if earlier == nil {
			stopRefusing := p.refuseCallers(func() error { return *reason.Load() })
			defer stopRefusing()
		}
		if earlier == nil || (*earlier).Error() != latest.Error() {
			slog.Warn("waiting to start", "reason", err)
		}
		if err := background.Pause(ctx, pauses.NextBackOff()); err != nil {
			return err
		}
	}
}

// refuseCallers runs temporary servers on the process's listeners, which refuse callers with reason(). stop
// ends those servers and leaves the sockets open for the real ones.
func (p *Process) refuseCallers(reason func() error) (stop func()) {
	var serving sync.WaitGroup
	rpcServer := rpc.NewServer("", p.guard.ServerTLS("h2"), func(ctx context.Context, method string) error {
		if err := p.guard.Admit(ctx, method); err != nil {
			return err
		}
		return status.Error(codes.Unavailable, reason().Error())
	}, p.guard.Interceptors()...)
	notReady := checkHandler(func(context.Context) error { return reason() })
	httpServer := p.newHTTPServer([]Route{aliveRoute, {"GET /readyz", access.Connect, notReady}, {"GET /", access.Monitor, notReady}})
	serve := map[string]func(net.Listener) error{
		"--listen": rpcServer.Serve,
		"--http":   func(listener net.Listener) error { return httpServer.Serve(p.securedForHTTP(listener)) },
		"--kafka":  resetConnections,
	}

	var temporaries []*temporaryListener
	for flag, listener := range p.bound {
		temporary := &temporaryListener{boundedListener: listener}
		temporaries = append(temporaries, temporary)
		serving.Go(func() { _ = serve[flag](temporary) })
	}

	return func() {
		rpcServer.Stop()
		_ = httpServer.Close()
		for _, temporary := range temporaries {
			_ = temporary.Close()
		}
		serving.Wait()
		for _, temporary := range temporaries {
			_ = temporary.SetDeadline(time.Time{}) // undoes Close, so that the real server can accept
		}
	}
}

// resetConnections resets every connection that listener accepts, which makes Kafka's clients try again later.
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

// temporaryListener lets a temporary server use a socket without closing it. Close only interrupts Accept, by
// setting a deadline that has passed.
type temporaryListener struct {
	*boundedListener
	ended atomic.Bool
}

func (l *temporaryListener) Accept() (net.Conn, error) {
	conn, err := l.boundedListener.Accept()
	if err != nil && l.ended.Load() {
		return nil, net.ErrClosed
	}
	return conn, err
}

func (l *temporaryListener) Close() error {
	l.ended.Store(true)
	return l.SetDeadline(time.Now())
}
