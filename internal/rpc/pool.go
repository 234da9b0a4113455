package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// ConnectTimeout bounds an attempt to connect.
const ConnectTimeout = 3 * time.Second

// A Pool replaces the failed connection to one address at most so often. Thousands of calls to a server that has just
// died would otherwise each try to connect, just when its takeover needs the processor.
const (
	redialsPerSecond = 20
	redialBurst      = 50
)

// ErrClosed means that the client was closed.
var ErrClosed = errors.New("client is closed")

// Pool keeps one gRPC connection for each server address, and any dedicated connections to it.
type Pool struct {
	headers headers
	own     auth.Credentials
	// ctx ends the dedicated connections. Close calls cancel.
	ctx    context.Context
	cancel context.CancelFunc
	// options are added to those of every connection.
	options []grpc.DialOption
	// heardFrom, if set, returns a flag to set whenever bytes arrive from an address.
	heardFrom func(address string) *atomic.Bool
	mu        sync.Mutex
	conns     map[string]*grpc.ClientConn // nil once closed
	// redials has a limiter for each address whose connection has failed.
	redials map[string]*rate.Limiter
	dialers map[string]*dialer
}

// NewPool returns a pool whose calls only the servers of that cluster accept, or any server
// if clusterID is empty. own is the caller's credentials.
func NewPool(clusterID string, own auth.Credentials) *Pool {
	p := &Pool{
		headers: headers{clusterID, own.Token}, own: own,
		conns: map[string]*grpc.ClientConn{}, redials: map[string]*rate.Limiter{}, dialers: map[string]*dialer{},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Dedicated is like Get, but the calls that carry bulk data get dedicated connections. Such a stream's Send
// waits until the system has taken the message.
func (p *Pool) Dedicated(address string) (grpc.ClientConnInterface, error) {
	// Get also refuses a token without TLS, which a dedicated connection would send in the clear.
	shared, err := p.Get(address)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dialers[address] == nil {
		p.dialers[address] = newDialer(p, address)
	}
	return dedicatedClient{shared, p.dialers[address]}, nil
}

// Get returns the connection to address. One that has failed is replaced, so that calls do not
// fail for as long as gRPC backs off from a server that has since returned; callers pace their own retries.
func (p *Pool) Get(address string) (*grpc.ClientConn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns == nil {
		return nil, ErrClosed
	}
	if conn := p.conns[address]; conn != nil {
		if conn.GetState() != connectivity.TransientFailure || !p.mayRedial(address) {
			return conn, nil
		}
		// The old connection is closed a little later. A caller that has just got it
		// should learn why it has failed, and not only that it is closing.
		time.AfterFunc(time.Second, func() { _ = conn.Close() })
	}
	conn, err := grpc.NewClient("passthrough:///"+address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(transportCredentials(p.own.TLS)),
		grpc.WithPerRPCCredentials(p.headers),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes), grpc.ForceCodecV2(codec{})),
		experimental.WithBufferPool(buffers.Shared),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithWriteBufferSize(socketBuffer),
		grpc.WithReadBufferSize(socketBuffer),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: ConnectTimeout}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: keepaliveTime, Timeout: keepaliveTimeout}),
	}, p.options...)...)
	if err != nil {
		return nil, fmt.Errorf("server address %q: %w", address, err)
	}
	p.conns[address] = conn
	return conn, nil
}

// GetFresh is Get for a caller that does not wait between its attempts. Where Get would return a failed connection, it waits the moment until
// that may be replaced. So a call is not refused for an outage that was over before it began.
func (p *Pool) GetFresh(ctx context.Context, address string) (*grpc.ClientConn, error) {
	conn, err := p.Get(address)
	if err != nil || conn.GetState() != connectivity.TransientFailure {
		return conn, err
	}
	if err := background.Pause(ctx, time.Second/redialsPerSecond); err != nil {
		return nil, err
	}
	return p.Get(address)
}

// mayRedial counts a replacement of a failed connection, if one is allowed now. The caller holds mu.
func (p *Pool) mayRedial(address string) bool {
	if p.redials[address] == nil {
		p.redials[address] = rate.NewLimiter(redialsPerSecond, redialBurst)
	}
	return p.redials[address].Allow()
}

// Close ends every call in progress.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.conns = nil
	p.cancel()
}
