package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	grpcmetadata "google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
)

// Bulk is a call option for a stream of large writes to a segment, which is then worth one of a Pool's few kept connections.
var Bulk grpc.CallOption = bulkOption{}

type bulkOption struct{ grpc.EmptyCallOption }

// NewStream implements grpc.ClientConnInterface. A stream has its connection until ctx ends, or until RecvMsg fails.
func (c dedicatedClient) NewStream(ctx context.Context, description *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	switch {
	case method == bookiev1.BookieService_Add_FullMethodName:
		// A client has one stream of adds to a bookie, for as long as both run. So its connection is not among the kept ones.
		conn, err := c.dial(ctx, WithRawCalls)
		if err == nil {
			return c.beginStream(ctx, conn, method, func(bool) { conn.close() }), nil
		}
		// The socket's own deadline can pass a moment before the context's.
		timedOut := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
		if timedOut && c.shared.GetState() != connectivity.Ready {
			// gRPC would wait as long again, and fare no better.
			return nil, statusOfCall(ctx, fmt.Errorf("%s did not answer within %v", c.address, ConnectTimeout))
		}
	case slices.Contains(options, Bulk) && ctx.Err() == nil:
		if conn := c.takeForStream(ctx); conn != nil {
			return c.beginStream(ctx, conn, method, func(isClean bool) { c.endKeptStream(conn, isClean) }), nil
		}
	}
	return c.shared.NewStream(ctx, description, method, options...)
}

// takeForStream is like take, but waits for a new connection, since a stream may last for long.
func (c dedicatedClient) takeForStream(ctx context.Context) *dialedConn {
	conn, mayDial := c.reserve()
	// What is sent on a dead connection would count as perhaps stored. The loop ends, since each turn drops one of the few.
	for conn != nil && isClosedByPeer(conn.socket) {
		c.endKeptStream(conn, false)
		conn, mayDial = c.reserve()
	}
	if mayDial {
		if conn, _ = c.dial(ctx, ordinaryCalls); conn == nil { // gRPC gives the reason, if it fails too
			c.giveBack(nil, 0)
		}
	}
	return conn
}

func (d *dialer) endKeptStream(conn *dialedConn, isClean bool) {
	if isClean {
		conn.allowSilence()
	} else {
		conn.close()
		conn = nil
	}
	d.giveBack(conn, keptTime)
}

// dialedStream is the grpc.ClientStream of a dedicated connection, on which a server sends no headers or trailers.
type dialedStream struct {
	dialer *dialer
	conn   *dialedConn
	ctx    context.Context
	// sentAll is set by CloseSend.
	sentAll atomic.Bool
	// outcome is what RecvMsg has failed with. The connection may have another call by then.
	outcome error

	stopPings context.CancelFunc
	ending    sync.Once
	// release takes the connection. After a clean end, another call may follow on it.
	release func(isClean bool)
}

func (d *dialer) beginStream(ctx context.Context, conn *dialedConn, method string, release func(isClean bool)) *dialedStream {
	s := &dialedStream{dialer: d, conn: conn, ctx: ctx, release: release}
	ctx, s.stopPings = context.WithCancel(ctx)
	headers, _ := grpcmetadata.FromOutgoingContext(ctx)
	conn.carriesLogs.Store(len(headers[logsHeader]) > 0)
	conn.closeOnSilence(d.liveness.silenceTimeout, conn.close)
	context.AfterFunc(ctx, func() { s.end(false) })
	_ = conn.send(d.headers(ctx, method)) // RecvMsg reports a failure
	go d.liveness.ping(ctx, conn.send)
	return s
}

func (s *dialedStream) end(isClean bool) {
	s.ending.Do(func() { s.release(isClean) })
	s.stopPings()
}

func (s *dialedStream) Context() context.Context       { return s.ctx }
func (*dialedStream) Header() (grpcmetadata.MD, error) { return nil, nil }
func (*dialedStream) Trailer() grpcmetadata.MD         { return nil }

func (s *dialedStream) CloseSend() error {
	if !s.sentAll.Swap(true) {
		_ = s.conn.send(packet{kind: endPacket}) // RecvMsg reports a failure
	}
	return nil
}

// SendMsg returns io.EOF if the connection has failed, as gRPC does. RecvMsg then tells why.
func (s *dialedStream) SendMsg(message any) error {
	if s.sentAll.Load() {
		return errUnexpected(messagePacket)
	}
	request, err := encodePacket(message)
	if err != nil {
		s.end(false)
		return err
	}
	if s.conn.send(request) != nil {
		return io.EOF
	}
	return nil
}

func (s *dialedStream) RecvMsg(message any) error {
	if s.outcome != nil {
		return s.outcome
	}
	ended, err := s.conn.receive(codec{}, message)
	if !ended && err == nil {
		return nil
	}
	s.end(ended && s.sentAll.Load())
	if _, isStatus := status.FromError(err); !isStatus && s.ctx.Err() == nil {
		// The server may have restarted, and then the idle connections are dead too.
		s.dialer.closeIdle()
	}
	if s.outcome = statusOfCall(s.ctx, err); ended {
		s.outcome = io.EOF
	}
	return s.outcome
}
