package rpc

import (
	"context"
	"log/slog"
	"net"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/proto"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
)

const (
	// meterBytes bounds the messages that a server's gRPC holds for all connections together.
	meterBytes = 256 << 20
	// maxCalls bounds the open calls of all connections. The last sixteenth is kept for connections with fewer than
	// fewCalls, and for the questions that servers ask each other.
	maxCalls = 80 << 10
	fewCalls = 1024
	// messagePrefix is what gRPC puts before each message.
	messagePrefix = 5
)

// meter bounds the memory that a server's callers tie up inside gRPC: open calls, requests that no handler has taken
// or that are still being answered, and replies that the client has not taken. gRPC limits those only for each call.
//
// Past three quarters of the limit, the connections that hold much are read slowly. That is enough for a client that only
// writes faster than the disks. Past the limit, the connection that holds the most is closed. Nothing milder would do:
// gRPC cannot drop what it has queued, and to stop reading would leave half-received messages in memory for good.
type meter struct {
	byteLimit, callLimit int64
	total, calls         atomic.Int64

	mu    sync.Mutex
	conns map[*meteredConn]struct{}
}

func newMeter(byteLimit, callLimit int64) *meter {
	return &meter{byteLimit: byteLimit, callLimit: callLimit, conns: map[*meteredConn]struct{}{}}
}

// watch begins to count a connection. unread is what the caller has taken from it, which Read returns first. conn must
// be the connection above any TLS, since the meter must see HTTP/2's frames.
func (m *meter) watch(conn net.Conn, unread []byte) *meteredConn {
	metered := newMeteredConn(conn, m)
	metered.unread = unread
	m.mu.Lock()
	defer m.mu.Unlock()
	m.conns[metered] = struct{}{}
	return metered
}

// meterOptions returns the options through which a meter sees a gRPC server's messages. The server
// must also have it watch each connection, and call openCall for each new call.
func meterOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		// meteredConn does the buffering, so that it knows which frame gRPC is at.
		grpc.ReadBufferSize(0),
		grpc.ChainUnaryInterceptor(meterUnary),
		grpc.ChainStreamInterceptor(meterStream),
	}
}

// enforce closes connections until the total is within the limit.
func (m *meter) enforce() {
	for m.total.Load() > m.byteLimit {
		largest, bytes := m.takeLargest()
		if largest == nil {
			return
		}
		slog.Warn("closed a connection that tied up too much memory in requests, or in replies not taken",
			"client", largest.Conn.RemoteAddr(), "bytes", bytes)
		// Closing a TLS connection can block on a write.
		go func() { _ = largest.Close() }()
	}
}

// takeLargest stops counting the connection that holds the most, if the total is still past the limit, and returns it.
func (m *meter) takeLargest() (largest *meteredConn, bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.total.Load() <= m.byteLimit {
		return nil, 0
	}
	for c := range m.conns {
		if held := c.holding(); held > bytes {
			largest, bytes = c, held
		}
	}
	if largest != nil {
		largest.stopCounting()
	}
	return largest, bytes
}

// meteredCall names one call of a connection.
type meteredCall struct {
	conn   *meteredConn
	stream uint32
}

type meteredCallKey struct{}

// openCall begins to count a new call, and returns its context, or refuses it. It must be called from the server's tap
// handle, which gRPC runs on the goroutine that has just read the call's headers.
func openCall(ctx context.Context, call *tap.Info) (context.Context, error) {
	remote, _ := peer.FromContext(ctx)
	conn := remote.Addr.(meteredAddr).conn
	var size int64
	for key, values := range call.Header {
		for _, value := range values {
			size += int64(len(key) + len(value))
		}
	}
	// A server that refuses another's question is taken for dead.
	service := strings.TrimPrefix(path.Dir(call.FullMethodName), "/")
	urgent := service == gatewayv1.PeerService_ServiceDesc.ServiceName || service == gatewayv1.BrokerService_ServiceDesc.ServiceName
	if !conn.open(conn.latestHeaders, urgent) {
		return ctx, status.Error(codes.Unavailable, "this server has too many calls open; end some, or add servers")
	}
	conn.add(conn.latestHeaders, size)
	return context.WithValue(ctx, meteredCallKey{}, meteredCall{conn, conn.latestHeaders}), nil
}

func callOf(ctx context.Context) meteredCall { return ctx.Value(meteredCallKey{}).(meteredCall) }

func wireSize(message any) int64 {
	return int64(messagePrefix + proto.Size(MessageOf(message).(proto.Message)))
}

func meterUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	response, err := handle(ctx, request)
	if err == nil {
		call := callOf(ctx)
		call.conn.add(call.stream, wireSize(response))
	}
	return response, err
}

func meterStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return handle(service, meteredStream{stream, callOf(stream.Context()), info.IsClientStream})
}

type meteredStream struct {
	grpc.ServerStream
	meteredCall
	// hasManyRequests is set if the handler has a budget of its own for the requests that it takes. A call's only
	// request counts until the call ends.
	hasManyRequests bool
}

func (s meteredStream) RecvMsg(message any) error {
	err := s.ServerStream.RecvMsg(message)
	if err == nil && s.hasManyRequests {
		s.conn.add(s.stream, -wireSize(message))
	}
	return err
}

func (s meteredStream) SendMsg(message any) error {
	s.conn.add(s.stream, wireSize(message))
	return s.ServerStream.SendMsg(message)
}
