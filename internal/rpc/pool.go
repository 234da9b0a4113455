package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
)

// ConnectTimeout bounds an attempt to connect.
const ConnectTimeout = 3 * time.Second

// ErrClosed means that the client was closed.
var ErrClosed = errors.New("client is closed")

// Pool keeps one connection for each server address.
type Pool struct {
	clusterID string
	mu        sync.Mutex
	conns     map[string]*grpc.ClientConn // nil once closed
}

// NewPool returns a pool whose calls only clusterID's servers accept, or any
// server if it is empty.
func NewPool(clusterID string) *Pool {
	return &Pool{clusterID: clusterID, conns: map[string]*grpc.ClientConn{}}
}

// Get returns the connection to address. One that has failed is replaced, so
// that a call never fails merely because gRPC is backing off from a server
// that has since returned; callers pace their own retries.
func (p *Pool) Get(address string) (*grpc.ClientConn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns == nil {
		return nil, ErrClosed
	}
	if conn := p.conns[address]; conn != nil {
		if conn.GetState() != connectivity.TransientFailure {
			return conn, nil
		}
		// Whoever was just handed it should fail with its cause, not with "closing".
		time.AfterFunc(time.Second, func() { _ = conn.Close() })
	}
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithPerRPCCredentials(clusterTag(p.clusterID)),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes), grpc.ForceCodecV2(codec{})),
		experimental.WithBufferPool(buffers),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithWriteBufferSize(socketBuffer),
		grpc.WithReadBufferSize(socketBuffer),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: ConnectTimeout}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: keepaliveTime, Timeout: keepaliveTimeout}))
	if err != nil {
		return nil, fmt.Errorf("server address %q: %w", address, err)
	}
	p.conns[address] = conn
	return conn, nil
}

// Close ends every call in progress.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.conns = nil
}

type clusterTag string

func (t clusterTag) RequireTransportSecurity() bool { return false }

func (t clusterTag) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if t == "" {
		return nil, nil
	}
	return map[string]string{clusterHeader: string(t)}, nil
}
