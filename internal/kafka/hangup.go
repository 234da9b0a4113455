package kafka

import (
	"crypto/tls"
	"net"
)

// A client that gets an orderly close for its first request takes its own settings for wrong, and franz-go then fails its
// records. So a connection ends in order only through its client. Otherwise it is reset, on which every client tries again.

func socketOf(conn net.Conn) net.Conn {
	if secured, ok := conn.(*tls.Conn); ok {
		return secured.NetConn()
	}
	return conn
}

func linger(conn net.Conn, seconds int) {
	if socket, ok := socketOf(conn).(interface{ SetLinger(int) error }); ok {
		_ = socket.SetLinger(seconds) // fails only once it is closed
	}
}

// armReset makes any close but closeInOrder a reset, also the kernel's when the process is killed.
func armReset(conn net.Conn) { linger(conn, 0) }

// reset goes past TLS, which would announce an orderly close.
func reset(conn net.Conn) { _ = socketOf(conn).Close() }

func closeInOrder(conn net.Conn) {
	linger(conn, -1)
	_ = conn.Close()
}
