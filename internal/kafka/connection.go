package kafka

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxProduceBytes bounds a Produce request. It is Kafka's default limit, which clients assume.
	maxProduceBytes = 100 << 20
	// maxRequestBytes bounds every other request.
	maxRequestBytes = 1 << 20
	// maxPreAuthBytes and maxPreAuthItems bound the requests that a client may send before it authenticates.
	maxPreAuthBytes = 16 << 10
	maxPreAuthItems = 16
	// maxPendingRequests bounds a connection's queue of requests that wait for their responses.
	maxPendingRequests = 32

	idleTimeout = 10 * time.Minute
	// stallTimeout is the time that a client has to authenticate, and to send each stallBytes of a request.
	stallTimeout = 10 * time.Second
	stallBytes   = 1 << 20
)

var errMalformed = errors.New("a malformed request")

// request is the state of one request, from when it is read until its response is written. The handlers are
// its methods.
type request struct {
	*server
	connection    *connection
	correlationID int32
	clientID      string
	rights        Rights
	// connected is a context without a deadline that ends with the connection. It is for waits that may outlast
	// storageTimeout, such as a rebalance. Only inOrder handlers have it.
	connected context.Context
	// releases give back what the request has reserved. They are called once the response is written.
	releases []func()
	// pooled is the request's body if that came from the buffer pool. The handler may pass it to recycle.
	pooled *[]byte
	// responseBytes is the size of the records in a fetch's response.
	responseBytes int
	// closeAfter ends the connection once the response is written.
	closeAfter bool
}

// answer produces a request's response. It is called once all earlier requests of the connection are
// answered. A nil response sends nothing, and an error ends the connection.
type answer func(context.Context) (kmsg.Response, error)

// pendingRequest is a request in its connection's queue.
type pendingRequest struct {
	*request
	version int16
	answer  answer
	// answered is closed once the response is written, which lets the connection read its next request. It is
	// nil if the connection need not wait, as after a Produce request.
	answered chan struct{}
}

// connection is one client's connection. Responses go out in the order of their requests.
//
// The next request is read early only behind a Produce request, whose wait is short. Behind any other kind,
// it would hold memory from the shared budgets for as long as a fetch or a rebalance takes.
type connection struct {
	net.Conn
	reader *bufio.Reader
	caller Caller
	sasl   saslStep
	// authenticated is set once the caller has been identified, which must happen before authDeadline.
	authenticated bool
	authDeadline  time.Time
	// blocked, if set, is closed when the next request may be read.
	blocked   <-chan struct{}
	sequences sequences
}

// serve handles a connection until it ends, or until the context serving does. The calling goroutine reads
// requests and queues them, and a second goroutine answers them in order.
func (s *server) serve(serving context.Context, conn net.Conn) {
	ctx, end := context.WithCancelCause(serving)
	context.AfterFunc(ctx, func() {
		if serving.Err() != nil || errors.Is(context.Cause(ctx), errBusy) {
			reset(conn)
		} else {
			closeGracefully(conn)
		}
	})
	c := &connection{
		Conn:         conn,
		reader:       bufio.NewReader(conn),
		caller:       Caller{Address: conn.RemoteAddr().String()},
		authDeadline: time.Now().Add(stallTimeout),
	}

	queue := make(chan pendingRequest, maxPendingRequests)
	var answering sync.WaitGroup
	answering.Go(func() {
		for next := range queue {
			if err := next.respond(ctx); err != nil {
				end(err)
			}
			next.release()
			if next.answered != nil {
				close(next.answered)
			}
		}
	})

	err := c.handshakeTLS(ctx)
	for err == nil {
		next := pendingRequest{request: &request{server: s, connection: c}}
		err = next.receive(ctx)
		if err != nil {
			next.release()
			break
		}
		c.blocked = next.answered
		queue <- next
	}

	// Produce requests that are already queued still finish, since their context outlives the connection.
	end(err)
	close(queue)
	answering.Wait()
	if cause := context.Cause(ctx); errors.Is(cause, errMalformed) {
		s.warn("closed a Kafka connection", cause, "from", c.caller.Address)
	}
}

func (c *connection) handshakeTLS(ctx context.Context) error {
	secured, ok := c.Conn.(*tls.Conn)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	if err := secured.HandshakeContext(ctx); err != nil {
		return fmt.Errorf("%w: this listener needs TLS: %w", errMalformed, err)
	}
	c.caller.TLS = new(secured.ConnectionState())
	return nil
}

// fill reads until buffer is full. The timeout starts anew for each stallBytes.
func (c *connection) fill(buffer []byte, timeout time.Duration) error {
	for len(buffer) > 0 {
		_ = c.SetReadDeadline(time.Now().Add(timeout))
		n, err := io.ReadFull(c.reader, buffer[:min(len(buffer), stallBytes)])
		if err != nil {
			return err
		}
		buffer = buffer[n:]
	}
	return nil
}

// receive reads the next request and dispatches it. It checks the request's size, its kind and its caller
// before it reserves any memory for the body.
func (r *pendingRequest) receive(ctx context.Context) error {
	c := r.connection
	timeout := idleTimeout
	if !c.authenticated {
		timeout = time.Until(c.authDeadline)
	}
	// A request begins with its size (4 bytes), its API key (2) and its version (2).
	var head [8]byte
	if err := c.fill(head[:4], timeout); err != nil {
		return err
	}
	if c.blocked != nil {
		// This wait needs no timeout: every answer has its own, and also returns when the connection ends.
		<-c.blocked
	}

	size := int(int32(binary.BigEndian.Uint32(head[:])))
	if c.sasl == expectBareToken {
		return r.receiveBareToken(size)
	}
	if size < len(head) || size > maxProduceBytes {
		return fmt.Errorf("%w: it claims %d bytes; a client that uses TLS on a listener without it looks like this too", errMalformed, size)
	}
	if err := c.fill(head[4:], stallTimeout); err != nil {
		return err
	}

	key := kmsg.Key(binary.BigEndian.Uint16(head[4:]))
	version := int16(binary.BigEndian.Uint16(head[6:]))
	kind, known := apis[key]
	// An unsupported version of ApiVersions gets a response, from dispatch.
	if !known || key != kmsg.ApiVersions && !kind.supports(version) {
		return fmt.Errorf("%w: %s version %d is not supported", errMalformed, key.Name(), version)
	}

	limit := maxRequestBytes
	budget := r.receiving
	cost := size
	if isPreAuth(key) {
		limit = maxPreAuthBytes
		cost = 0
	}
	if key == kmsg.Produce {
		limit = maxProduceBytes
		budget = r.produceBodies
	} else {
		r.answered = make(chan struct{})
	}
	if size > limit {
		return fmt.Errorf("%w: %s takes at most %d bytes, not %d", errMalformed, key.Name(), limit, size)
	}
	if err := r.identify(isPreAuth(key)); err != nil {
		return err
	}

	body, err := r.allocate(ctx, key, size-4, budget, cost)
	if err != nil {
		return err
	}
	if err := c.fill(body, stallTimeout); err != nil {
		return err
	}
	return r.dispatch(ctx, key, version, body)
}

// dispatch decodes a request, and passes it to its entry in apis, which supplies r.answer. body begins at the
// correlation id.
func (r *pendingRequest) dispatch(ctx context.Context, key kmsg.Key, version int16, body []byte) error {
	decoded := key.Request()
	header := kbin.Reader{Src: body}
	r.correlationID = header.Int32()
	r.version = version
	if !apis[key].supports(version) {
		// Only ApiVersions gets here. Every client can read version 0 of its response.
		r.version = 0
		r.answer = answerWith(unsupportedVersion())
		return nil
	}
	if id := header.NullableString(); id != nil {
		r.clientID = *id
	}
	decoded.SetVersion(version)
	if decoded.IsFlexible() {
		kmsg.SkipTags(&header)
	}
	err := header.Complete()
	if err == nil {
		err = r.decode(ctx, decoded, header.Src)
	}
	if err != nil {
		return fmt.Errorf("%w: %s version %d: %w", errMalformed, key.Name(), version, err)
	}

	r.answer = apis[key].handle(ctx, r.request, decoded)
	return nil
}

// answerWith returns an answer for a response that is already complete.
func answerWith(response kmsg.Response) answer {
	return func(context.Context) (kmsg.Response, error) { return response, nil }
}

// respond waits for the request's response and writes it. An error ends the connection.
func (r pendingRequest) respond(ctx context.Context) error {
	response, err := r.answer(ctx)
	if response == nil || err != nil {
		return err
	}

	response.SetVersion(r.version)
	err = r.connection.send(encodeResponse(r.correlationID, response)...)
	if err == nil && r.closeAfter {
		return io.EOF
	}
	return err
}

// send writes the pieces of a frame, with a new deadline for each stallBytes.
func (c *connection) send(pieces ...[]byte) error {
	var gathered net.Buffers
	size := 0
	flush := func() error {
		_ = c.SetWriteDeadline(time.Now().Add(storageTimeout))
		size = 0
		_, err := gathered.WriteTo(c.Conn)
		return err
	}
	for _, piece := range pieces {
		for part := range slices.Chunk(piece, stallBytes) {
			gathered = append(gathered, part)
			size += len(part)
			if size < stallBytes {
				continue
			}
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return flush()
}
