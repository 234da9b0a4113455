package zookeeper

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"net"
	"time"
)

const (
	handshakeTimeout = 2 * time.Second
	// handshakePrefix is how much of ZooKeeper's handshake reply leasedConn reads: the reply's length, a
	// protocol version and the negotiated session timeout in milliseconds, four bytes each.
	handshakePrefix = 12
	// readBuffer saves system calls, of which the library would make two for each reply.
	readBuffer = 32 << 10
)

// dial makes the zk library's connections. It refuses once the session has ended, which keeps the library from
// starting a new session by itself.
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
		s.noteFailure(err)
		return nil, err
	}

	// Close the connection if the handshake stalls. The library itself would wait for several session
	// timeouts.
	stalled := time.AfterFunc(handshakeTimeout, func() { _ = conn.Close() })
	return &leasedConn{Conn: conn, reader: bufio.NewReaderSize(conn, readBuffer), lease: &s.lease, dialed: dialed, stalled: stalled, noteFailure: s.noteFailure}, nil
}

// noteFailure records why a connection failed, for the errors of the calls that find the store unavailable.
func (s *session) noteFailure(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connState.cause = cause
}

// leasedConn is a connection to ZooKeeper that renews the session's lease when the handshake reply arrives. It
// takes the negotiated session timeout from the reply's bytes, because the library does not expose it.
type leasedConn struct {
	net.Conn
	reader *bufio.Reader
	lease  *lease
	dialed time.Time
	// stalled closes the connection unless the handshake reply arrives in time.
	stalled *time.Timer
	// prefix collects the first handshakePrefix bytes that are read.
	prefix []byte
	// noteFailure is called if the handshake fails, which is how a refused client certificate shows.
	noteFailure func(error)
}

func (c *leasedConn) Read(p []byte) (int, error) {
	n, err := c.reader.Read(p)
	missing := handshakePrefix - len(c.prefix)
	c.prefix = append(c.prefix, p[:min(n, missing)]...)
	if missing > 0 && n >= missing {
		c.stalled.Stop()
		c.lease.grant(c.dialed, time.Duration(binary.BigEndian.Uint32(c.prefix[8:]))*time.Millisecond)
	} else if missing > 0 && err != nil {
		c.noteFailure(fmt.Errorf("it hung up on the handshake: %w", err))
	}
	return n, err
}

// hostNames is a zk.HostProvider that returns the servers' names unresolved. The library's default resolves
// them once, and fails if any name is bad; this way each dial resolves its own name afresh. Only the library's
// connection loop uses it, so it needs no lock.
type hostNames struct {
	servers []string
	next    int
	// failed counts the attempts since the last successful connection. The library pauses each time all
	// servers have been tried.
	failed int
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
