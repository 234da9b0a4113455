package zookeeper

import (
	"context"
	"encoding/binary"
	"math"
	"net"
	"sync"
	"time"
)

const (
	handshakeTimeout = 2 * time.Second
	// The handshake reply starts with its length, a protocol version and the
	// negotiated session timeout in milliseconds, four bytes each.
	handshakePrefix = 12
)

func (s *session) dial(network, address string, timeout time.Duration) (net.Conn, error) {
	select {
	case <-s.done:
		return nil, net.ErrClosed
	default:
	}
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(context.Background(), network, address)
	if err != nil {
		s.mu.Lock()
		s.link.cause = err
		s.mu.Unlock()
		return nil, err
	}
	// The library would wait several session timeouts for a stalled handshake.
	stalled := time.AfterFunc(handshakeTimeout, func() { _ = conn.Close() })
	return &leasedConn{Conn: conn, lease: &s.lease, stalled: stalled}, nil
}

// leasedConn renews a lease with everything it hears. It reads the negotiated
// timeout off the handshake, as the library has no getter for it.
type leasedConn struct {
	net.Conn
	lease   *lease
	stalled *time.Timer
	prefix  []byte
}

func (c *leasedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.prefix = append(c.prefix, p[:min(n, handshakePrefix-len(c.prefix))]...)
	if n > 0 && len(c.prefix) == handshakePrefix {
		c.stalled.Stop()
		timeout := time.Duration(binary.BigEndian.Uint32(c.prefix[8:])) * time.Millisecond
		// The server's clock started a round trip earlier; end first.
		c.lease.renew(timeout * 9 / 10)
	}
	return n, err
}

// lease is how long a session is sure to live on the server. It does not run
// before the first handshake.
type lease struct {
	mu    sync.Mutex
	until time.Time
}

func (l *lease) renew(term time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.until = time.Now().Add(term)
}

func (l *lease) remaining() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.until.IsZero() {
		return math.MaxInt64
	}
	return time.Until(l.until)
}

// hostNames hands the library names, so that each dial resolves them afresh
// and one bad name does not fail the rest. Only the library's connection loop
// uses it.
type hostNames struct {
	servers []string
	next    int
	failed  int
}

func (h *hostNames) Init(servers []string) error { h.servers = servers; return nil }
func (h *hostNames) Len() int                    { return len(h.servers) }
func (h *hostNames) Connected()                  { h.failed = 0 }

func (h *hostNames) Next() (server string, pauseFirst bool) {
	server = h.servers[h.next%len(h.servers)]
	pauseFirst = h.failed > 0 && h.failed%len(h.servers) == 0
	h.next++
	h.failed++
	return server, pauseFirst
}
