package rpc

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcmetadata "google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	// unaryConns bounds a Pool's dedicated connections for unary calls to one server, which has a limit on the
	// connections of all its clients. Further calls share the gRPC connection.
	unaryConns = 4
	// keptTime is how long such a connection is kept without a call.
	keptTime = 30 * time.Second
	// A call that fails loses its connection, and a server may take none. So after dialBurst of them, a Pool dials only
	// one in each dialInterval.
	dialBurst    = 2 * unaryConns
	dialInterval = time.Second
)

// dedicatedClient makes calls to one server. A call of one of the dedicatedMethods gets a dedicated connection if it can.
// All others go by gRPC, which so also reports why a server cannot be reached.
type dedicatedClient struct {
	shared *grpc.ClientConn
	*dialer
}

// dialer makes a Pool's dedicated connections to one server, and keeps those of unary calls for the next.
type dialer struct {
	pool    *Pool
	address string
	dials   *rate.Limiter

	mu sync.Mutex
	// idle has the connections that wait for a unary call, the most recently used last. inUse counts the others.
	idle  []*dialedConn
	inUse int
}

func newDialer(pool *Pool, address string) *dialer {
	return &dialer{pool: pool, address: address, dials: rate.NewLimiter(rate.Every(dialInterval), dialBurst)}
}

// dialedConn is the client's end of a dedicated connection.
type dialedConn struct {
	*packetConn
	// close closes the connection. It may be called more than once.
	close func()
	// expiry is set while the connection is idle.
	expiry *time.Timer
}

// Invoke implements grpc.ClientConnInterface.
func (c dedicatedClient) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	// An idle connection may have been closed by its server. The call is then repeated, on at most one new connection.
	for range unaryConns + 1 {
		if !dedicatedMethods[method] || ctx.Err() != nil {
			break
		}
		conn, wasIdle := c.take(ctx)
		if conn == nil {
			break
		}
		stop := context.AfterFunc(ctx, conn.close)
		err := conn.call(c.headers(ctx, method), request, reply, options)
		c.giveBack(conn, stop() && err == nil)
		if _, isStatus := status.FromError(err); isStatus || !wasIdle {
			return statusOfCall(ctx, err)
		}
	}
	return c.shared.Invoke(ctx, method, request, reply, options...)
}

// NewStream implements grpc.ClientConnInterface. The stream's connection lasts until ctx ends, or until RecvMsg fails.
func (c dedicatedClient) NewStream(ctx context.Context, description *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if dedicatedMethods[method] {
		if conn, err := c.dial(ctx); err == nil {
			context.AfterFunc(ctx, conn.close)
			_ = conn.send(c.headers(ctx, method)) // RecvMsg reports a failure
			return dialedStream{conn: conn, ctx: ctx}, nil
		}
	}
	return c.shared.NewStream(ctx, description, method, options...)
}

// headers returns the packet that begins a call.
func (d *dialer) headers(ctx context.Context, method string) packet {
	outgoing, _ := grpcmetadata.FromOutgoingContext(ctx)
	values := url.Values(grpcmetadata.Join(outgoing, grpcmetadata.New(d.pool.headers.values())))
	values.Set(methodHeader, method)
	return packetOf(headersPacket, []byte(values.Encode()))
}

// dial makes a connection, which ends with the Pool at the latest. It fails if the server knows only gRPC.
func (d *dialer) dial(ctx context.Context) (*dialedConn, error) {
	ctx, cancel := context.WithTimeout(ctx, ConnectTimeout)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", d.address)
	if err != nil {
		return nil, err
	}
	// Closing then resets the connection. Otherwise the server would hear of it only after all that is still unsent.
	_ = raw.(*net.TCPConn).SetLinger(0)
	closeSocket := func() { _ = raw.Close() }
	leavePool := context.AfterFunc(d.pool.ctx, closeSocket)
	conn := &dialedConn{close: func() {
		leavePool()
		closeSocket()
	}}

	stop := context.AfterFunc(ctx, conn.close)
	secured, _, err := transportCredentials(d.pool.own.TLS).ClientHandshake(ctx, d.address, raw)
	if err == nil {
		_, err = io.WriteString(secured, dedicatedPreface)
	}
	if err == nil {
		err = readPreface(secured, dedicatedPreface)
	}
	if !stop() || err != nil {
		conn.close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	conn.packetConn = newPacketConn(secured)
	return conn, nil
}

// take returns a connection for a unary call, or nil if the call must go by gRPC. The caller must give it back.
func (d *dialer) take(ctx context.Context) (conn *dialedConn, wasIdle bool) {
	conn, mayDial := d.reserve()
	if !mayDial {
		return conn, true
	}
	conn, err := d.dial(ctx)
	if err != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.inUse--
	}
	return conn, false
}

// reserve returns an idle connection or else, if it can, makes room for a new one.
func (d *dialer) reserve() (idle *dialedConn, mayDial bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if n := len(d.idle); n > 0 {
		idle = d.idle[n-1]
		idle.expiry.Stop()
		d.idle = slices.Delete(d.idle, n-1, n)
	} else if d.inUse == unaryConns || !d.dials.Allow() {
		return nil, false
	}
	d.inUse++
	return idle, idle == nil
}

func (d *dialer) giveBack(conn *dialedConn, keep bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inUse--
	if !keep {
		conn.close()
		return
	}
	d.idle = append(d.idle, conn)
	conn.expiry = time.AfterFunc(keptTime, func() { d.closeIfIdle(conn) })
}

func (d *dialer) closeIfIdle(conn *dialedConn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i := slices.Index(d.idle, conn); i >= 0 {
		d.idle = slices.Delete(d.idle, i, i+1)
		conn.close()
	}
}

// call makes a unary call. An error that is no status is a failure of the socket.
func (c *dialedConn) call(headers packet, request, reply any, options []grpc.CallOption) error {
	body, err := encodePacket(request)
	if err != nil {
		return err
	}
	if err := c.send(headers, body); err != nil {
		return err
	}
	var decoder codec
	for _, option := range options {
		if borrow, ok := option.(Borrow); ok {
			decoder.into = borrow.into
		}
	}
	ended, err := c.receive(decoder, reply)
	if ended {
		return errUnexpected(statusPacket)
	}
	return err
}

// receive receives a message, or returns the server's status as an error. For the status OK it reports that the call has ended.
func (c *dialedConn) receive(decoder codec, message any) (ended bool, _ error) {
	kind, size, err := c.next()
	for err == nil && kind == pingPacket && size == 0 {
		kind, size, err = c.next()
	}
	switch {
	case err != nil:
		return false, err
	case kind == messagePacket:
		return false, decoder.read(c.reader, size, message)
	case kind != statusPacket:
		return false, errUnexpected(kind)
	}
	body, err := c.readBody(size)
	if err != nil {
		return false, err
	}
	outcome := &statuspb.Status{}
	if err := proto.Unmarshal(body, outcome); err != nil {
		return false, errDecoding(err)
	}
	err = status.ErrorProto(outcome)
	return err == nil, err
}

// statusOfCall gives a failure of a call's socket the status that gRPC would.
func statusOfCall(ctx context.Context, err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	return status.Errorf(codes.Unavailable, "the connection has failed: %v", err)
}

// dialedStream implements only the methods that Daybook's clients call. The embedded interface is nil, and just completes the type.
type dialedStream struct {
	grpc.ClientStream
	conn *dialedConn
	ctx  context.Context
}

// SendMsg returns io.EOF if the connection has failed, as gRPC does. RecvMsg then tells why.
func (s dialedStream) SendMsg(message any) error {
	request, err := encodePacket(message)
	if err != nil {
		s.conn.close()
		return err
	}
	if s.conn.send(request) != nil {
		return io.EOF
	}
	return nil
}

func (s dialedStream) RecvMsg(message any) error {
	ended, err := s.conn.receive(codec{}, message)
	if ended || err != nil {
		s.conn.close()
	}
	if ended {
		return io.EOF
	}
	return statusOfCall(s.ctx, err)
}
