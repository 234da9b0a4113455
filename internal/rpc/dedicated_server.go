package rpc

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	grpcmetadata "google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// lingerTime is how long a server goes on reading after it has ended a stream. Closing a connection with unread bytes
// resets it, and the client could then lose the status.
const lingerTime = time.Second

// dedicatedServer serves a Server's dedicated connections.
type dedicatedServer struct {
	admit       func(ctx context.Context, method string) error
	interceptor Interceptor
	// methods is filled before the server serves.
	methods  map[string]dedicatedMethod
	liveness liveness
	// places limits the open connections.
	places      *semaphore.Weighted
	warnOfLimit rate.Sometimes

	// mu is held to cancel ctx and to start serving a connection, so that none starts after stop has begun to wait.
	mu      sync.Mutex
	ctx     context.Context
	cancel  context.CancelFunc
	serving sync.WaitGroup
}

// dedicatedMethod is a registered method. Either unary or stream is set.
type dedicatedMethod struct {
	service any
	unary   *grpc.MethodDesc
	stream  *grpc.StreamDesc
}

func newDedicatedServer(admit func(context.Context, string) error, interceptor Interceptor) *dedicatedServer {
	s := &dedicatedServer{
		admit: admit, interceptor: interceptor, methods: map[string]dedicatedMethod{},
		liveness: serverLiveness, places: semaphore.NewWeighted(math.MaxInt), warnOfLimit: rate.Sometimes{Interval: time.Minute},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// register takes those of a service's methods that are among the dedicatedMethods.
func (s *dedicatedServer) register(description *grpc.ServiceDesc, service any) {
	add := func(name string, method dedicatedMethod) {
		if name = "/" + description.ServiceName + "/" + name; dedicatedMethods[name] {
			s.methods[name] = method
		}
	}
	for _, unary := range description.Methods {
		add(unary.MethodName, dedicatedMethod{service: service, unary: &unary})
	}
	for _, stream := range description.Streams {
		add(stream.StreamName, dedicatedMethod{service: service, stream: &stream})
	}
}

// stop closes the connections and waits for their handlers.
func (s *dedicatedServer) stop() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.serving.Wait()
}

// accept takes over a connection from which the first byte of the preface has been read. raw is the socket under any TLS.
func (s *dedicatedServer) accept(raw net.Conn, metered *meteredConn, security credentials.AuthInfo) (err error) {
	if !s.places.TryAcquire(1) {
		s.warnOfLimit.Do(func() {
			slog.Warn("dedicated connections are at their limit, so further bulk data goes over HTTP/2, which is slower; raise the limit on open files",
				"client", raw.RemoteAddr())
		})
		return errors.New("too many dedicated connections")
	}
	defer func() {
		if err != nil {
			s.places.Release(1)
		}
	}()
	conn := metered.Conn
	if err := readPreface(conn, dedicatedPreface[1:]); err != nil {
		return err
	}
	if _, err := io.WriteString(conn, dedicatedPreface); err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.ctx.Err(); err != nil {
		return err
	}
	c := &servedConn{server: s, socket: raw, packets: newPacketConn(conn, security), metered: metered}
	c.ctx, c.close = context.WithCancel(peer.NewContext(s.ctx, &peer.Peer{
		Addr: conn.RemoteAddr(), LocalAddr: conn.LocalAddr(), AuthInfo: security,
	}))
	c.packets.closeOnStall(s.liveness.silenceTimeout, c.close)
	context.AfterFunc(c.ctx, func() {
		// The socket goes first, since closing a TLS connection can block on a write.
		_ = raw.Close()
		_ = metered.Close()
		s.places.Release(1)
	})
	s.serving.Go(c.serve)
	return nil
}

// servedConn is the server's end of a dedicated connection.
type servedConn struct {
	server *dedicatedServer
	// socket is the connection under any TLS.
	socket  net.Conn
	packets *packetConn
	// metered only counts what the connection holds. No bytes pass through it.
	metered *meteredConn
	// close ends ctx, and with it the connection and its call.
	ctx   context.Context
	close context.CancelFunc
	// callBytes is what the meter counts for the headers and the unary request of the latest call.
	callBytes int
}

// serve serves calls until the connection ends, or until a stream ends otherwise than cleanly at both ends. A unary
// call runs on another goroutine, so that this one notices when its client gives up.
func (c *servedConn) serve() {
	var unaryCall sync.WaitGroup
	defer unaryCall.Wait()
	defer c.close()
	expiry := time.AfterFunc(handshakeTimeout, c.close)
	defer expiry.Stop()
	for {
		earlierCall := c.callBytes
		c.callBytes = 0
		ctx, name, err := c.receiveHeaders()
		if err != nil {
			return
		}
		unaryCall.Wait()
		c.metered.add(0, -int64(earlierCall))
		method, known := c.server.methods[name]
		if err = c.server.admit(ctx, name); err == nil && !known {
			err = status.Errorf(codes.Unimplemented, "a dedicated connection does not carry %q", name)
		}

		switch {
		case err != nil:
		case method.stream != nil:
			expiry.Stop()
			var isClean bool
			if isClean, err = c.serveStream(ctx, name, method); isClean {
				expiry.Reset(maxIdleTime)
				_ = c.sendStatus(nil) // a failure closes the connection
				continue
			}
		default:
			var request []byte
			if request, err = c.receiveSmall(messagePacket); err == nil {
				expiry.Reset(maxIdleTime)
				unaryCall.Go(func() { c.answer(ctx, method, request) })
				continue
			}
		}

		expiry.Reset(lingerTime)
		if c.sendStatus(err) == nil {
			_, _ = io.Copy(io.Discard, c.packets.conn)
		}
		return
	}
}

// receiveSmall returns the body of the next packet, which must be of that kind and have at most maxHeaderBytes.
func (c *servedConn) receiveSmall(want packetKind) ([]byte, error) {
	kind, size, err := c.packets.next()
	switch {
	case err != nil:
		return nil, err
	case kind != want:
		return nil, errUnexpected(kind)
	case size > maxHeaderBytes:
		return nil, status.Errorf(codes.ResourceExhausted, "a request has %d bytes, and the limit is %d", size, maxHeaderBytes)
	}
	c.callBytes += size
	c.metered.add(0, int64(size))
	return c.packets.readBody(size)
}

// hold counts bytes against the server's meter, until release is called.
func (c *servedConn) hold(bytes int) (release func()) {
	c.metered.add(0, int64(bytes))
	return func() { c.metered.add(0, -int64(bytes)) }
}

// receiveHeaders waits for a call, and returns its context and its method's name.
func (c *servedConn) receiveHeaders() (context.Context, string, error) {
	query, err := c.receiveSmall(headersPacket)
	if err != nil {
		return nil, "", err
	}
	headers, err := url.ParseQuery(string(query))
	return grpcmetadata.NewIncomingContext(c.ctx, grpcmetadata.MD(headers)), headers.Get(methodHeader), err
}

// answer runs a unary call's handler, and sends its reply or its error.
func (c *servedConn) answer(ctx context.Context, method dedicatedMethod, request []byte) {
	decode := func(message any) error { return errDecoding(decodeCopying(request, message.(proto.Message))) }
	reply, err := method.unary.Handler(method.service, ctx, decode, c.server.interceptor.Unary)
	if err == nil {
		err = c.sendMessage(reply)
	}
	if err != nil {
		_ = c.sendStatus(err) // a failure closes the connection
	}
}

// serveStream runs a stream's handler. The end is clean if that has received all requests, and has succeeded.
func (c *servedConn) serveStream(ctx context.Context, name string, method dedicatedMethod) (isClean bool, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.packets.closeOnSilence(c.server.liveness.silenceTimeout, c.close)
	c.packets.carriesLogs.Store(len(grpcmetadata.ValueFromIncomingContext(ctx, logsHeader)) > 0)
	go c.server.liveness.ping(ctx, c.send)
	info := &grpc.StreamServerInfo{FullMethod: name, IsClientStream: method.stream.ClientStreams, IsServerStream: method.stream.ServerStreams}
	stream := &servedStream{conn: c, ctx: ctx}
	err := c.server.interceptor.Stream(method.service, stream, info, method.stream.Handler)
	// Until its last request is received, a goroutine of the handler may still be reading.
	if isClean = err == nil && stream.receivedAll.Load(); isClean {
		c.packets.allowSilence()
	}
	return isClean, err
}

func (c *servedConn) sendMessage(message any) error {
	reply, err := encodePacket(message)
	if err != nil {
		return err
	}
	return c.send(reply)
}

func (c *servedConn) sendStatus(err error) error {
	outcome, ok := status.FromError(err)
	if !ok {
		outcome = status.FromContextError(err)
	}
	body, err := proto.Marshal(outcome.Proto())
	if err != nil {
		// The text is not valid UTF-8.
		body, _ = proto.Marshal(status.Newf(outcome.Code(), "%q", outcome.Message()).Proto())
	}
	return c.send(packetOf(statusPacket, body))
}

// send closes the connection if it fails, or if the client does not take the packets within the silenceTimeout.
func (c *servedConn) send(packets ...packet) error {
	// A handler that the server's stop has ended returns Canceled. Its client must see a lost connection, which it may retry.
	if c.ctx.Err() != nil {
		_ = c.socket.Close()
	}
	size := 0
	for _, p := range packets {
		size += p.body.Len()
	}
	defer c.hold(size)()
	return c.failOn(c.packets.send(packets...))
}

// failOn closes the connection if err is a failure of its socket. A handler sees that as gRPC shows it: as a call
// that was cancelled.
func (c *servedConn) failOn(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	c.close()
	return status.Errorf(codes.Canceled, "the client has gone: %v", err)
}

// servedStream is the grpc.ServerStream of a dedicated connection.
type servedStream struct {
	conn        *servedConn
	ctx         context.Context
	receivedAll atomic.Bool
}

func (s *servedStream) Context() context.Context       { return s.ctx }
func (*servedStream) SetHeader(grpcmetadata.MD) error  { return errNotCarried }
func (*servedStream) SendHeader(grpcmetadata.MD) error { return errNotCarried }
func (*servedStream) SetTrailer(grpcmetadata.MD)       {}

func (s *servedStream) SendMsg(message any) error { return s.conn.sendMessage(message) }

// RecvMsg fails once the handler has returned. A goroutine that it has left behind then competes for bytes with the
// connection's lingering, and may have got a message with a gap.
func (s *servedStream) RecvMsg(message any) error {
	err := s.receive(message)
	if s.ctx.Err() != nil {
		return status.FromContextError(s.ctx.Err()).Err()
	}
	return err
}

func (s *servedStream) receive(message any) error {
	if s.receivedAll.Load() {
		return io.EOF
	}
	c := s.conn
	kind, size, err := c.packets.next()
	if err != nil {
		return c.failOn(err)
	}
	if kind == endPacket && size == 0 {
		s.receivedAll.Store(true)
		return io.EOF
	}
	if kind != messagePacket {
		return errUnexpected(kind)
	}
	defer c.hold(size)()
	err = codec{}.read(c.packets.reader, size, message)
	if borrowed, ok := message.(*Borrowed); ok {
		borrowed.IsLatest = c.packets.wasLatest(size)
	}
	return c.failOn(err)
}
