package rpc

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/background"
)

// A dedicated connection carries one call at a time, without HTTP/2. grpc-go cuts a message into pieces of 16 KiB,
// copies it three times on its way, and hands it from goroutine to goroutine at each end. On a dedicated connection
// the sender writes a message from its own memory, and the receiver reads it into the memory where it stays.
//
// It has the same port, TLS, headers, messages and statuses as gRPC, and a server runs the same checks and handlers
// for both. docs/architecture.md gives the reasons, and docs/formats.md the format.

// dedicatedMethods are the methods that a dedicated connection may carry. A unary one must be safe to repeat.
var dedicatedMethods = map[string]bool{
	bookiev1.BookieService_Add_FullMethodName:  true,
	bookiev1.BookieService_Read_FullMethodName: true,
}

// dedicatedPreface is what each side sends first. It is as long as HTTP/2's preface, so a server that knows only gRPC
// refuses it at once. The first byte tells the two apart.
const dedicatedPreface = "DAYBOOK DEDICATED v1\r\n\r\n"

// packetKind says what a packet is. After the prefaces both sides send packets: a kind, a big-endian length of 4 bytes, and a body.
type packetKind byte

const (
	// headersPacket begins a call. It has the headers as a URL's query, with the method under methodHeader.
	headersPacket packetKind = 'H'
	// messagePacket has a request or a reply.
	messagePacket packetKind = 'M'
	// statusPacket has a google.rpc.Status. It ends a stream, and stands in for the reply of a unary call that has failed.
	statusPacket packetKind = 'S'
	// pingPacket is empty, and is not answered. Both ends of a stream send them.
	pingPacket packetKind = 'P'

	packetPrefixBytes = 5
	methodHeader      = ":path"
	// packetBuffer is the size of a connection's buffers, through which only small packets and the ends of large ones pass.
	packetBuffer = 16 << 10
)

// liveness has the times by which one end of a stream notices that the other has gone.
type liveness struct {
	pingInterval time.Duration
	// silenceTimeout is how long this end waits for the other to send a byte. A server waits as long for a packet to be taken.
	silenceTimeout time.Duration
}

// A server whose handler is not reading learns of a reset only when a write fails, so pings are frequent.
// The timeouts match those of gRPC's keepalive.
var (
	clientLiveness = liveness{pingInterval: 2 * time.Second, silenceTimeout: keepaliveTime + keepaliveTimeout}
	serverLiveness = liveness{pingInterval: 2 * time.Second, silenceTimeout: 3 * (keepaliveTime + keepaliveTimeout)}
)

// packetConn sends and receives packets. Any goroutine may send, and one may receive.
type packetConn struct {
	conn   net.Conn
	reader *bufio.Reader
	// silence, if set, runs during each read of the socket, and closes the connection after silenceTimeout.
	silence        *time.Timer
	silenceTimeout time.Duration

	// sending is held while packets are sent.
	sending sync.Mutex
	// writer is nil for a client's connection without TLS, which takes all pieces of a packet in one system call.
	// Any other connection is wrapped, and would make a call for each piece.
	writer *bufio.Writer
}

// closeOnSilence has closeConn called once receiving has waited that long for a byte. A deadline on the socket would not do,
// since gRPC clears it some time after a server has taken over the connection.
func (c *packetConn) closeOnSilence(timeout time.Duration, closeConn func()) {
	c.silence, c.silenceTimeout = time.AfterFunc(timeout, closeConn), timeout
	c.silence.Stop()
}

// timedReader reads from a packetConn's socket, and times its silences.
type timedReader struct{ *packetConn }

func (r timedReader) Read(into []byte) (int, error) {
	if r.silence == nil {
		return r.conn.Read(into)
	}
	r.silence.Reset(r.silenceTimeout)
	n, err := r.conn.Read(into)
	if !r.silence.Stop() {
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

func newPacketConn(conn net.Conn) *packetConn {
	c := &packetConn{conn: conn}
	c.reader = bufio.NewReaderSize(timedReader{c}, packetBuffer)
	if _, isPlain := conn.(*net.TCPConn); !isPlain {
		c.writer = bufio.NewWriterSize(conn, packetBuffer)
	}
	return c
}

// readPreface reads what is left of the other side's preface, which is rest.
func readPreface(conn net.Conn, rest string) error {
	got := make([]byte, len(rest))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if string(got) != rest {
		return fmt.Errorf("%q is not the preface of a dedicated connection", got)
	}
	return nil
}

// packet is a packet that is about to be sent.
type packet struct {
	kind packetKind
	body mem.BufferSlice
}

func packetOf(kind packetKind, body []byte) packet {
	return packet{kind, mem.BufferSlice{mem.SliceBuffer(body)}}
}

func encodePacket(message any) (packet, error) {
	body, err := codec{}.Marshal(message)
	if err != nil {
		return packet{}, status.Errorf(codes.Internal, "cannot encode a message: %v", err)
	}
	return packet{messagePacket, body}, nil
}

// send writes packets, and frees their bodies. It returns once the system has all their bytes.
func (c *packetConn) send(packets ...packet) error {
	pieces := make(net.Buffers, 0, len(packets)+len(packets[0].body)+2)
	for _, p := range packets {
		prefix := append(make([]byte, 0, packetPrefixBytes), byte(p.kind))
		pieces = append(pieces, binary.BigEndian.AppendUint32(prefix, uint32(p.body.Len())))
		for _, piece := range p.body {
			pieces = append(pieces, piece.ReadOnlyData())
		}
	}
	err := c.write(pieces)
	for _, p := range packets {
		p.body.Free()
	}
	return err
}

func (c *packetConn) write(pieces net.Buffers) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.writer == nil {
		_, err := pieces.WriteTo(c.conn)
		return err
	}
	for _, piece := range pieces {
		_, _ = c.writer.Write(piece) // Flush reports an error
	}
	return c.writer.Flush()
}

// ping sends pings until ctx ends or one fails.
func (l liveness) ping(ctx context.Context, send func(...packet) error) {
	for background.Pause(ctx, l.pingInterval) == nil {
		if send(packet{kind: pingPacket}) != nil {
			return
		}
	}
}

// next waits for a packet other than a ping, and returns its kind and the size of its body, which the caller must read next.
func (c *packetConn) next() (packetKind, int, error) {
	for {
		prefix, err := c.reader.Peek(packetPrefixBytes)
		if err != nil {
			return 0, 0, err
		}
		kind, size := packetKind(prefix[0]), binary.BigEndian.Uint32(prefix[1:])
		if size > maxMessageBytes {
			return 0, 0, status.Errorf(codes.ResourceExhausted, "a message has %d bytes, and the limit is %d", size, maxMessageBytes)
		}
		_, _ = c.reader.Discard(packetPrefixBytes) // cannot fail after Peek
		if kind != pingPacket || size > 0 {
			return kind, int(size), nil
		}
	}
}

// readBody returns a packet's body in new memory.
func (c *packetConn) readBody(size int) ([]byte, error) {
	body := make([]byte, size)
	_, err := io.ReadFull(c.reader, body)
	return body, err
}

func errUnexpected(kind packetKind) error {
	return status.Errorf(codes.Internal, "a packet of kind %q is out of place on a dedicated connection", byte(kind))
}

var errNotCarried = status.Error(codes.Unimplemented, "a dedicated connection carries no half-close, and no headers or trailers from a server")
