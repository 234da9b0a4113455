package zookeeper

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"net"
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
	dialed := time.Now()
	dial := (&net.Dialer{Timeout: timeout}).DialContext
	if s.tls != nil {
		dial = (&tls.Dialer{NetDialer: &net.Dialer{Timeout: timeout + handshakeTimeout}, Config: s.tls()}).DialContext
	}
	conn, err := dial(context.Background(), network, address)
	if err != nil {
		s.blame(err)
		return nil, err
	}
	// The library would wait several session timeouts for a stalled handshake.
	stalled := time.AfterFunc(handshakeTimeout, func() { _ = conn.Close() })
	return &leasedConn{Conn: conn, lease: &s.lease, dialed: dialed, stalled: stalled, blame: s.blame}, nil
}

func (s *session) blame(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.link.cause = cause
}

// leasedConn renews a lease with its handshake. It reads the negotiated timeout
// off that, as the library has no getter for it.
type leasedConn struct {
	net.Conn
	lease   *lease
	dialed  time.Time
	stalled *time.Timer
	prefix  []byte
	// blame is told of a failed handshake, which is how a refused certificate shows.
	blame func(error)
}

func (c *leasedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	missing := handshakePrefix - len(c.prefix)
	c.prefix = append(c.prefix, p[:min(n, missing)]...)
	if missing > 0 && n >= missing {
		c.stalled.Stop()
		c.lease.grant(c.dialed, time.Duration(binary.BigEndian.Uint32(c.prefix[8:]))*time.Millisecond)
	} else if missing > 0 && err != nil {
		c.blame(fmt.Errorf("it hung up on the handshake: %w", err))
	}
	return n, err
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
