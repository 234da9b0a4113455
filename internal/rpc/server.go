package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/tap"

	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// Server is a gRPC server that also takes dedicated connections.
type Server struct {
	*grpc.Server
	dedicated *dedicatedServer
}

// Interceptor is a step that each call passes before its handler, whichever kind of connection carries it.
type Interceptor struct {
	Unary  grpc.UnaryServerInterceptor
	Stream grpc.StreamServerInterceptor
}

// chain returns the Interceptor that runs some in order.
func chain(interceptors []Interceptor) Interceptor {
	if len(interceptors) == 0 {
		return Interceptor{
			Unary: func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
				return handle(ctx, request)
			},
			Stream: func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
				return handle(service, stream)
			},
		}
	}
	first, rest := interceptors[0], chain(interceptors[1:])
	return Interceptor{
		Unary: func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			return first.Unary(ctx, request, info, func(ctx context.Context, request any) (any, error) {
				return rest.Unary(ctx, request, info, handle)
			})
		},
		Stream: func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return first.Stream(service, stream, info, func(service any, stream grpc.ServerStream) error {
				return rest.Stream(service, stream, info, handle)
			})
		},
	}
}

// NewServer returns a server that refuses calls meant for another cluster. Addresses get reused, and
// nothing else would notice: another cluster's ledger 7 has valid checksums too.
//
// admit may then refuse each call, before any of its messages is read. A server that does not know
// its cluster yet gives an empty id, and its admit must let no call reach any data.
// config is the server's TLS configuration, or nil.
func NewServer(clusterID string, config *tls.Config, admit func(ctx context.Context, method string) error, interceptors ...Interceptor) *Server {
	return newServer(clusterID, config, admit, newMeter(meterBytes, maxCalls), interceptors)
}

func newServer(
	clusterID string, config *tls.Config, admit func(context.Context, string) error, m *meter, interceptors []Interceptor,
) *Server {
	transport := insecure.NewCredentials()
	if config != nil {
		transport = credentials.NewTLS(config)
	}
	admitOwn := func(ctx context.Context, method string) error {
		if err := checkHeader(ctx, clusterHeader, "belongs to cluster", clusterID); err != nil && clusterID != "" {
			return err
		}
		return admit(ctx, method)
	}
	interceptor := chain(interceptors)
	dedicated := newDedicatedServer(admitOwn, interceptor)
	return &Server{dedicated: dedicated, Server: grpc.NewServer(slices.Concat(meterOptions(), []grpc.ServerOption{
		grpc.Creds(sortingCredentials{transport, m, dedicated}),
		grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
			if err := admitOwn(ctx, info.FullMethodName); err != nil {
				return ctx, err
			}
			return openCall(ctx, info)
		}),
		grpc.ChainUnaryInterceptor(interceptor.Unary),
		grpc.ChainStreamInterceptor(interceptor.Stream),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.ForceServerCodecV2(codec{}),
		experimental.BufferPool(buffers.Shared),
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.WriteBufferSize(socketBuffer),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: keepaliveTime / 2, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 3 * keepaliveTime, Timeout: 3 * keepaliveTimeout, MaxConnectionIdle: maxIdleTime}),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.WaitForHandlers(true),
	})...)}
}

// RegisterService implements grpc.ServiceRegistrar.
func (s *Server) RegisterService(description *grpc.ServiceDesc, service any) {
	s.Server.RegisterService(description, service)
	s.dedicated.register(description, service)
}

// LimitDedicated bounds the dedicated connections, so that they cannot fill the listener. A client that is refused one
// makes its call by gRPC. It must be called before Serve.
func (s *Server) LimitDedicated(connections int) {
	s.dedicated.places = semaphore.NewWeighted(int64(connections))
}

// Stop closes all connections and waits for their handlers.
func (s *Server) Stop() {
	// A handler may wait for one on the other kind of connection, so end both kinds before waiting.
	var stopping sync.WaitGroup
	stopping.Go(s.dedicated.stop)
	s.Server.Stop()
	stopping.Wait()
}

// GracefulStop is like Stop, but lets the calls that came by gRPC finish.
func (s *Server) GracefulStop() {
	s.dedicated.stop()
	s.Server.GracefulStop()
}

// sortingCredentials gets each new connection once any TLS handshake is done. It has the meter count the connection,
// and passes it to gRPC or to the dedicatedServer, as its first byte asks.
type sortingCredentials struct {
	credentials.TransportCredentials
	meter     *meter
	dedicated *dedicatedServer
}

func (c sortingCredentials) Clone() credentials.TransportCredentials { return c }

func (c sortingCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	UseRenoWithinHost(raw)
	conn, security, err := c.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	first := make([]byte, 1)
	if _, err := io.ReadFull(conn, first); err != nil {
		return nil, nil, err
	}
	metered := c.meter.watch(conn, first)
	if first[0] != dedicatedPreface[0] {
		return metered, security, nil
	}
	if err := c.dedicated.accept(raw, metered, security); err != nil {
		return nil, nil, errors.Join(err, metered.Close())
	}
	return nil, nil, credentials.ErrConnDispatched
}
