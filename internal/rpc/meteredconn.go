package rpc

import (
	"encoding/binary"
	"net"
	"sync"
	"time"

	"golang.org/x/net/http2"

	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

const (
	frameHeaderBytes = 9
	// idleBuffer is the size of the buffer with which a connection waits. It takes one of socketBuffer only while
	// much is arriving, so that thousands of idle connections cost little.
	idleBuffer = 4 << 10
	// While the meter is nearly full, a connection that holds over 1/heavyShare of it waits up to slowPause after each
	// socketBuffer bytes, and looks again after each slowStep.
	heavyShare = 32
	slowPause  = 100 * time.Millisecond
	slowStep   = 2 * time.Millisecond
)

// meteredConn is a server's connection. It follows the HTTP/2 frames in both directions, to count what gRPC holds
// for each of its calls.
type meteredConn struct {
	net.Conn
	meter *meter

	// Only gRPC's reading goroutine uses these.
	incoming frameScanner
	// latestHeaders is the stream whose headers were read last.
	latestHeaders uint32
	// unread is what has arrived and gRPC has not read. It lies in large if that is set, and otherwise in small.
	unread []byte
	large  *[]byte
	small  [idleBuffer]byte
	// isBusy is set if the last read filled its buffer, so that more has probably arrived.
	isBusy bool
	// sincePause counts the bytes read since slowDown was last called.
	sincePause int

	// Only gRPC's writing goroutine uses this.
	outgoing frameScanner

	mu sync.Mutex
	// held has the bytes of each open stream, and total their sum. Stream 0 stands for the connection's own buffer.
	// held is nil once the connection is no longer counted.
	held  map[uint32]int64
	total int64
}

func newMeteredConn(conn net.Conn, m *meter) *meteredConn {
	return &meteredConn{Conn: conn, meter: m, incoming: frameScanner{skip: len(http2.ClientPreface)}, held: map[uint32]int64{0: 0}}
}

// meteredAddr is a client's address. gRPC shows a call only the addresses of its connection, so that travels as one.
type meteredAddr struct {
	net.Addr
	conn *meteredConn
}

func (c *meteredConn) RemoteAddr() net.Addr { return meteredAddr{c.Conn.RemoteAddr(), c} }

func (c *meteredConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		if err := c.fill(); len(c.unread) == 0 {
			return 0, err
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	c.incoming.scan(p[:n], func(frame http2.FrameHeader) {
		switch frame.Type {
		case http2.FrameHeaders:
			c.latestHeaders = frame.StreamID
		case http2.FrameData:
			c.add(frame.StreamID, int64(frame.Length))
		case http2.FrameRSTStream:
			c.end(frame.StreamID)
		}
	})
	return n, nil
}

// slowDown gives the handlers time to take what a heavy connection has sent already.
func (c *meteredConn) slowDown() {
	m := c.meter
	for range slowPause / slowStep {
		if m.total.Load() < m.byteLimit/4*3 || c.holding() < m.byteLimit/heavyShare {
			return
		}
		<-time.After(slowStep)
	}
}

func (c *meteredConn) fill() error {
	if c.sincePause >= socketBuffer {
		c.sincePause = 0
		c.slowDown()
	}
	if c.isBusy && c.large == nil {
		c.large = buffers.Shared.Get(socketBuffer)
		c.add(0, socketBuffer)
	} else if !c.isBusy && c.large != nil {
		buffers.Shared.Put(c.large)
		c.large = nil
		c.add(0, -socketBuffer)
	}
	buffer := c.small[:]
	if c.large != nil {
		buffer = *c.large
	}
	n, err := c.Conn.Read(buffer)
	c.unread = buffer[:n]
	c.sincePause += n
	c.isBusy = n == len(buffer)
	return err
}

func (c *meteredConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.outgoing.scan(p[:n], func(frame http2.FrameHeader) {
		isTrailers := frame.Type == http2.FrameHeaders && frame.Flags.Has(http2.FlagHeadersEndStream)
		if isTrailers || frame.Type == http2.FrameRSTStream {
			c.end(frame.StreamID)
		} else if frame.Type == http2.FrameData {
			c.add(frame.StreamID, -int64(frame.Length))
		}
	})
	return n, err
}

func (c *meteredConn) Close() error {
	c.stopCounting()
	c.meter.mu.Lock()
	delete(c.meter.conns, c)
	c.meter.mu.Unlock()
	return c.Conn.Close()
}

// open begins to count a stream, or reports false if there are too many. An urgent call may take one of the last places.
func (c *meteredConn) open(stream uint32, urgent bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	limit := c.meter.callLimit
	if len(c.held) > fewCalls && !urgent {
		limit -= limit / 16
	}
	if c.held == nil || c.meter.calls.Load() >= limit {
		return false
	}
	c.meter.calls.Add(1)
	c.held[stream] = 0
	return true
}

// add changes what a stream holds. It ignores a stream that has ended, since gRPC drops its data.
func (c *meteredConn) add(stream uint32, bytes int64) {
	c.mu.Lock()
	if _, open := c.held[stream]; open {
		c.held[stream] += bytes
		c.total += bytes
		c.meter.total.Add(bytes)
	}
	c.mu.Unlock()
	c.meter.enforce()
}

func (c *meteredConn) end(stream uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held, open := c.held[stream]; open && stream != 0 {
		c.total -= held
		c.meter.total.Add(-held)
		c.meter.calls.Add(-1)
		delete(c.held, stream)
	}
}

func (c *meteredConn) holding() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}

func (c *meteredConn) stopCounting() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.meter.total.Add(-c.total)
	c.meter.calls.Add(-int64(max(0, len(c.held)-1)))
	c.held, c.total = nil, 0
}

// frameScanner finds the headers of HTTP/2 frames in bytes that come in pieces of any size.
type frameScanner struct {
	// skip is how many bytes come before the next header, and have how many of that header have been seen.
	skip, have int
	header     [frameHeaderBytes]byte
}

func (s *frameScanner) scan(data []byte, visit func(http2.FrameHeader)) {
	for len(data) > s.skip {
		n := copy(s.header[s.have:], data[s.skip:])
		data = data[s.skip+n:]
		s.skip = 0
		s.have += n
		if s.have < frameHeaderBytes {
			return
		}
		// A header has a length of 3 bytes, a type, flags, and a stream id of 31 bits.
		frame := http2.FrameHeader{
			Length: binary.BigEndian.Uint32(s.header[:]) >> 8, Type: http2.FrameType(s.header[3]), Flags: http2.Flags(s.header[4]),
			StreamID: binary.BigEndian.Uint32(s.header[5:]) &^ (1 << 31),
		}
		s.skip, s.have = int(frame.Length), 0
		visit(frame)
	}
	s.skip -= len(data)
}
