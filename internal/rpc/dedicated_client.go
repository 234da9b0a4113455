package rpc

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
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
	// keptConns bounds the dedicated connections that a Pool keeps from call to call for one server, which has a limit on the
	// connections of all its clients. Further calls share the gRPC connection.
	keptConns = 4
	// keptTime is how long such a connection is kept without a call.
	keptTime = 30 * time.Second
	// keptUnusedTime replaces that before its first call, for which a server waits only handshakeTimeout.
	keptUnusedTime = handshakeTimeout / 2
	// A call that fails loses its connection, and some servers accept no dedicated connections at all. So once a Pool
	// has dialed dialBurst of them, it dials only one in each dialInterval.
	dialBurst    = 2 * keptConns
	dialInterval = time.Second
)

// dedicatedClient makes calls to one server. A call of one of the dedicatedMethods gets a dedicated connection if it can.
// All other calls go by gRPC. If the server cannot be reached, gRPC's error gives the reason.
type dedicatedClient struct {
	shared *grpc.ClientConn
	*dialer
}

// dialer makes a Pool's dedicated connections to one server, and keeps those of reads and of Bulk streams for the next call.
type dialer struct {
	pool     *Pool
	address  string
	dials    *rate.Limiter
	liveness liveness
	// heard is nil unless the Pool is a Monitor's.
	heard *atomic.Bool

	mu sync.Mutex
	// idle has the connections that wait for a call, the most recently used last. busy counts the others, and
	// those that are being dialed.
	idle []*dialedConn
	busy int
}

func newDialer(pool *Pool, address string) *dialer {
	d := &dialer{pool: pool, address: address, dials: rate.NewLimiter(rate.Every(dialInterval), dialBurst), liveness: clientLiveness}
	if pool.heardFrom != nil {
		d.heard = pool.heardFrom(address)
	}
	return d
}

// dialedConn is the client's end of a dedicated connection.
type dialedConn struct {
	*packetConn
	// socket is the connection under any TLS.
	socket net.Conn
	// close closes the connection. It may be called more than once.
	close func()
	// expiry is set while the connection is idle.
	expiry *time.Timer
}

// Invoke implements grpc.ClientConnInterface.
func (c dedicatedClient) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	if !dedicatedMethods[method] || ctx.Err() != nil {
		return c.shared.Invoke(ctx, method, request, reply, options...)
	}
	if conn := c.take(); conn != nil {
		stop := context.AfterFunc(ctx, conn.close)
		err := conn.call(c.headers(ctx, method), request, reply, options)
		if !stop() || err != nil {
			conn.close()
			conn = nil
		}
		c.giveBack(conn, keptTime)
		// If the socket has failed, the server may just have closed it while it was idle. So gRPC repeats the call.
		if _, isStatus := status.FromError(err); isStatus {
			return err
		}
	}
	return c.shared.Invoke(ctx, method, request, reply, options...)
}

// headers returns the packet that begins a call.
func (d *dialer) headers(ctx context.Context, method string) packet {
	outgoing, _ := grpcmetadata.FromOutgoingContext(ctx)
	values := url.Values(grpcmetadata.Join(outgoing, grpcmetadata.New(d.pool.headers.values())))
	values.Set(methodHeader, method)
	return packetOf(headersPacket, []byte(values.Encode()))
}

// ordinaryCalls is the opposite of WithRawCalls.
func ordinaryCalls(conn *net.TCPConn) net.Conn { return conn }

// dial makes a connection, which ends with the Pool at the latest. It fails if the server knows only gRPC.
// withCalls is WithRawCalls or ordinaryCalls.
func (d *dialer) dial(ctx context.Context, withCalls func(*net.TCPConn) net.Conn) (*dialedConn, error) {
	ctx, cancel := context.WithTimeout(ctx, ConnectTimeout)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", d.address)
	if err != nil {
		return nil, err
	}
	// Closing then resets the connection. Otherwise the server would hear of it only after all that is still unsent.
	_ = raw.(*net.TCPConn).SetLinger(0)
	UseRenoWithinHost(raw)
	raw = withCalls(raw.(*net.TCPConn))
	closeSocket := func() { _ = raw.Close() }
	leavePool := context.AfterFunc(d.pool.ctx, closeSocket)
	conn := &dialedConn{socket: raw, close: func() {
		leavePool()
		closeSocket()
	}}

	stop := context.AfterFunc(ctx, conn.close)
	secured, security, err := transportCredentials(d.pool.own.TLS).ClientHandshake(ctx, d.address, raw)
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
	conn.packetConn = newPacketConn(secured, security)
	conn.takesPieces = !conn.hasTLS
	conn.heard = d.heard
	return conn, nil
}

// take returns an idle connection for a unary call, which the caller must give back. If there is none it returns nil,
// and dials one for later calls. The caller does not wait for that, since a read that is late gets sent to another bookie.
func (d *dialer) take() *dialedConn {
	conn, mayDial := d.reserve()
	if mayDial {
		go func() {
			conn, _ := d.dial(d.pool.ctx, ordinaryCalls) // calls go by gRPC after a failure
			d.giveBack(conn, keptUnusedTime)
		}()
	}
	return conn
}

// reserve returns an idle connection, or else reports whether the caller may dial one. In both cases the caller must call giveBack.
func (d *dialer) reserve() (_ *dialedConn, mayDial bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if n := len(d.idle); n > 0 {
		conn := d.idle[n-1]
		conn.expiry.Stop()
		d.idle = slices.Delete(d.idle, n-1, n)
		d.busy++
		return conn, false
	}
	if d.busy < keptConns && d.dials.Allow() {
		d.busy++
		return nil, true
	}
	return nil, false
}

// giveBack makes a busy connection idle, and closes it if it stays so for a time. conn is nil if it was lost.
func (d *dialer) giveBack(conn *dialedConn, keep time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.busy--
	if conn != nil {
		d.idle = append(d.idle, conn)
		conn.expiry = time.AfterFunc(keep, func() { d.closeIfIdle(conn) })
	}
}

func (d *dialer) closeIdle() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, conn := range d.idle {
		conn.expiry.Stop()
		conn.close()
	}
	d.idle = nil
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
