package rpc

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/daybook-storage/daybook/internal/priority"
)

// wakeBytes is how much of a large packet must have arrived before its receiver is woken. The system would otherwise
// wake it for each segment of TCP, which costs more than copying the bytes.
const wakeBytes = 256 << 10

// stepBytes is how much of a large packet is sent or received at once while bulk work gives way to logs.
const stepBytes = 256 << 10

// packetConn sends and receives packets. Any goroutine may send, and one may receive.
type packetConn struct {
	conn   net.Conn
	hasTLS bool
	// carriesLogs is set for a stream of the adds of logs, which never gives way.
	carriesLogs atomic.Bool

	reader *bufio.Reader
	// silence, if set, runs during each read of the socket, and closes the connection after silenceTimeout.
	silence        *time.Timer
	silenceTimeout time.Duration
	// lowWaterMark is the latest that was asked for.
	lowWaterMark int
	// heard, if not nil, is set whenever bytes arrive.
	heard        *atomic.Bool
	receiveSteps priority.Steps

	// sending is held while packets are sent.
	sending sync.Mutex
	// writer joins the pieces of packets, each of which would otherwise take a system call.
	writer *bufio.Writer
	// takesPieces is set for a client's connection without TLS, to which the pieces of a large packet go in one call, without a copy.
	takesPieces bool
	// stall, if set, runs while packets are sent, and closes the connection after stallTimeout.
	stall        *time.Timer
	stallTimeout time.Duration
	sendSteps    priority.Steps
}

func (c *packetConn) givesWay() bool { return priority.IsActive() && !c.carriesLogs.Load() }

// closeOnStall has closeConn called once the other end has taken that long to accept a packet.
func (c *packetConn) closeOnStall(timeout time.Duration, closeConn func()) {
	c.stall, c.stallTimeout = time.AfterFunc(timeout, closeConn), timeout
	c.stall.Stop()
}

// closeOnSilence has closeConn called once receiving has waited that long for a byte. A deadline on the socket would not do,
// since gRPC clears it some time after a server has taken over the connection.
func (c *packetConn) closeOnSilence(timeout time.Duration, closeConn func()) {
	c.silence, c.silenceTimeout = time.AfterFunc(timeout, closeConn), timeout
	c.silence.Stop()
}

// allowSilence undoes closeOnSilence. No goroutine may be receiving.
func (c *packetConn) allowSilence() { c.silence = nil }

// timedReader reads from a packetConn's socket, and times its silences.
type timedReader struct{ *packetConn }

func (r timedReader) Read(into []byte) (int, error) {
	mark := 1
	// Only the rest of a body is read past the buffer, so all those bytes are sure to come.
	if len(into) > packetBuffer {
		if r.givesWay() {
			into = into[:min(len(into), stepBytes)]
			r.receiveSteps.Check(len(into))
		}
		mark = min(len(into), wakeBytes)
	}
	// TLS may already hold some of those bytes in a buffer of its own, and the socket would wait for them for ever.
	if mark != r.lowWaterMark && !r.hasTLS {
		r.lowWaterMark = mark
		setLowWaterMark(r.conn, mark)
	}

	if r.silence != nil {
		r.silence.Reset(r.silenceTimeout)
	}
	n, err := r.conn.Read(into)
	if r.silence != nil && !r.silence.Stop() {
		err = os.ErrDeadlineExceeded
	}
	if r.heard != nil && n > 0 {
		r.heard.Store(true)
	}
	return n, err
}

// newPacketConn takes the results of a handshake.
func newPacketConn(conn net.Conn, security credentials.AuthInfo) *packetConn {
	_, hasTLS := security.(credentials.TLSInfo)
	c := &packetConn{conn: conn, hasTLS: hasTLS, lowWaterMark: 1, writer: bufio.NewWriterSize(conn, packetBuffer)}
	c.reader = bufio.NewReaderSize(timedReader{c}, packetBuffer)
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
	body, err := codec{sendsAtOnce: true}.Marshal(message)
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
	if c.stall != nil {
		c.stall.Reset(c.stallTimeout)
		defer c.stall.Stop()
	}
	for c.givesWay() {
		step, rest := cutPieces(pieces, stepBytes)
		if len(rest) == 0 {
			break
		}
		c.sendSteps.Check(stepBytes)
		if err := c.writeNow(step); err != nil {
			return err
		}
		pieces = rest
	}
	return c.writeNow(pieces)
}

// cutPieces returns the first size bytes, and the rest. If the rest would be under half of that, it returns all as the first.
func cutPieces(pieces net.Buffers, size int) (first, rest net.Buffers) {
	if sizeOfPieces(pieces) < size+size/2 {
		return pieces, nil
	}
	n := 0
	for ; len(pieces[n]) <= size; n++ {
		size -= len(pieces[n])
	}
	return append(pieces[:n:n], pieces[n][:size]), append(net.Buffers{pieces[n][size:]}, pieces[n+1:]...)
}

func sizeOfPieces(pieces net.Buffers) (size int) {
	for _, piece := range pieces {
		size += len(piece)
	}
	return size
}

func (c *packetConn) writeNow(pieces net.Buffers) error {
	if c.takesPieces && sizeOfPieces(pieces) > packetBuffer {
		_, err := pieces.WriteTo(c.conn)
		return err
	}
	for _, piece := range pieces {
		_, _ = c.writer.Write(piece) // Flush reports an error
	}
	return c.writer.Flush()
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

// wasLatest reports whether no further bytes arrived together with a body of that size, which has just been read.
// It reports false where it cannot tell: a large body is read past the buffer, or leaves little room in it for what
// follows, and TLS has a buffer of its own.
func (c *packetConn) wasLatest(size int) bool {
	return size < packetBuffer/2 && c.reader.Buffered() == 0 && !c.hasTLS
}

// readBody returns a packet's body in new memory.
func (c *packetConn) readBody(size int) ([]byte, error) {
	body := make([]byte, size)
	_, err := io.ReadFull(c.reader, body)
	return body, err
}
