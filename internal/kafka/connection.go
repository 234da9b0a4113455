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

	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

const (
	// maxProduceBytes is Kafka's default limit, which clients assume.
	maxProduceBytes  = 100 << 20
	maxRequestBytes  = 1 << 20
	maxStrangerBytes = 16 << 10
	maxStrangerItems = 16
	maxUnanswered    = 32

	idleTimeout = 10 * time.Minute
	// A stranger has stallTimeout to say who it is, and anyone that long for each stallBytes of a request.
	stallTimeout = 10 * time.Second
	stallBytes   = 1 << 20
)

var errMalformed = errors.New("a malformed request")

// request is one that has been read. Its handler runs before the next is read, and returns an answer.
type request struct {
	*server
	connection    *connection
	correlationID int32
	clientID      string
	rights        Rights
	// connected ends with the connection, and has no deadline.
	connected context.Context
	// held is given back once the response is written.
	held []func()
	// pooled, if set, is its body, which its handler may give back.
	pooled *[]byte
	// responseBytes is about the size of a large response, and last ends the connection after it.
	responseBytes int
	last          bool
}

// answer runs once earlier requests are answered. It returns nil to send nothing, and an error to end the
// connection.
type answer func(context.Context) (kmsg.Response, error)

type unanswered struct {
	*request
	version int16
	answer  answer
	// answered is nil for a request that others may follow before it is answered.
	answered chan struct{}
}

// connection gives its answers in order. It reads ahead only of Produce requests, whose wait is short: behind
// any other, a request would hold everyone's memory for as long as a fetch or a rebalance takes.
type connection struct {
	net.Conn
	reader *bufio.Reader
	caller Caller
	sasl   saslStep
	// known is set once the caller has been let in, which must be before knownBy.
	known   bool
	knownBy time.Time
	// blocked, if set, is closed when the next request may be read.
	blocked   <-chan struct{}
	sequences sequences
}

func (s *server) serve(serving context.Context, conn net.Conn) {
	ctx, end := context.WithCancelCause(serving)
	context.AfterFunc(ctx, func() {
		if serving.Err() != nil || errors.Is(context.Cause(ctx), errBusy) {
			reset(conn)
		} else {
			closeInOrder(conn)
		}
	})
	c := &connection{Conn: conn, reader: bufio.NewReader(conn), caller: Caller{Address: conn.RemoteAddr().String()}, knownBy: time.Now().Add(stallTimeout)}
	queue := make(chan unanswered, maxUnanswered)
	var answering sync.WaitGroup
	answering.Go(func() {
		for next := range queue {
			if err := next.respond(ctx); err != nil {
				end(err)
			}
			if next.release(); next.answered != nil {
				close(next.answered)
			}
		}
	})
	err := c.handshake(ctx)
	for err == nil {
		next := unanswered{request: &request{server: s, connection: c}}
		if err = next.receive(ctx); err != nil {
			next.release()
		} else {
			c.blocked = next.answered
			queue <- next
		}
	}
	// Writes that were received go on without their connection.
	end(err)
	close(queue)
	answering.Wait()
	if cause := context.Cause(ctx); errors.Is(cause, errMalformed) {
		s.warn("closed a Kafka connection", cause, "from", c.caller.Address)
	}
}

func (c *connection) handshake(ctx context.Context) error {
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

func (c *connection) fill(buffer []byte, patience time.Duration) error {
	for len(buffer) > 0 {
		_ = c.SetReadDeadline(time.Now().Add(patience))
		n, err := io.ReadFull(c.reader, buffer[:min(len(buffer), stallBytes)])
		if err != nil {
			return err
		}
		buffer = buffer[n:]
	}
	return nil
}

// receive judges a request by its size and kind before it takes memory for it.
func (u *unanswered) receive(ctx context.Context) error {
	c, patience := u.connection, idleTimeout
	if !c.known {
		patience = time.Until(c.knownBy)
	}
	var head [8]byte
	if err := c.fill(head[:4], patience); err != nil {
		return err
	}
	if c.blocked != nil {
		// Every answer is bounded in time, and ends with the connection.
		<-c.blocked
	}
	size := int(int32(binary.BigEndian.Uint32(head[:])))
	if c.sasl == bareToken {
		return u.receiveBareToken(size)
	}
	if size < len(head) || size > maxProduceBytes {
		return fmt.Errorf("%w: it claims %d bytes; a client that uses TLS on a listener without it looks like this too", errMalformed, size)
	}
	if err := c.fill(head[4:], stallTimeout); err != nil {
		return err
	}
	key, version := kmsg.Key(binary.BigEndian.Uint16(head[4:])), int16(binary.BigEndian.Uint16(head[6:]))
	kind, known := apis[key]
	if !known || key != kmsg.ApiVersions && (version < kind.least || version > kind.most) {
		return fmt.Errorf("%w: %s version %d is not supported", errMalformed, key.Name(), version)
	}
	limit, budget, cost := maxRequestBytes, u.receiving, size
	if isForStrangers(key) {
		limit, cost = maxStrangerBytes, 0
	}
	if key == kmsg.Produce {
		limit, budget = maxProduceBytes, u.producing
	} else {
		u.answered = make(chan struct{})
	}
	if size > limit {
		return fmt.Errorf("%w: %s takes at most %d bytes, not %d", errMalformed, key.Name(), limit, size)
	}
	if err := u.identify(isForStrangers(key)); err != nil {
		return err
	}
	body, err := u.allocate(ctx, key, size-4, budget, cost)
	if err != nil {
		return err
	}
	if err := c.fill(body, stallTimeout); err != nil {
		return err
	}
	return u.handle(ctx, key, version, body)
}

func (u *unanswered) handle(ctx context.Context, key kmsg.Key, version int16, body []byte) error {
	decoded, header := key.Request(), kbin.Reader{Src: body}
	u.correlationID, u.version = header.Int32(), version
	if kind := apis[key]; version < kind.least || version > kind.most {
		u.version, u.answer = 0, always(unsupportedVersion())
		return nil
	}
	if id := header.NullableString(); id != nil {
		u.clientID = *id
	}
	if decoded.SetVersion(version); decoded.IsFlexible() {
		kmsg.SkipTags(&header)
	}
	err := header.Complete()
	if err == nil {
		err = u.decode(ctx, decoded, header.Src)
	}
	if err != nil {
		return fmt.Errorf("%w: %s version %d: %w", errMalformed, key.Name(), version, err)
	}
	u.answer = apis[key].handle(ctx, u.request, decoded)
	return nil
}

func always(response kmsg.Response) answer {
	return func(context.Context) (kmsg.Response, error) { return response, nil }
}

func (u unanswered) respond(ctx context.Context) error {
	response, err := u.answer(ctx)
	if response == nil || err != nil {
		return err
	}
	response.SetVersion(u.version)
	buffer := buffers.Shared.Get(512 + u.responseBytes)
	defer buffers.Shared.Put(buffer)
	frame := kbin.AppendInt32((*buffer)[:4], u.correlationID)
	// A client reads the answer to ApiVersions before it knows which headers the broker has.
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		frame = append(frame, 0)
	}
	frame = response.AppendTo(frame)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	if err = u.connection.send(frame); err == nil && u.last {
		return io.EOF
	}
	return err
}

func (c *connection) send(frame []byte) error {
	for piece := range slices.Chunk(frame, stallBytes) {
		_ = c.SetWriteDeadline(time.Now().Add(storageTimeout))
		if _, err := c.Write(piece); err != nil {
			return err
		}
	}
	return nil
}
