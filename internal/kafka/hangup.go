package kafka

import (
	"crypto/tls"
	"net"
)

// A client whose first request is met by a graceful close concludes that its own settings are wrong, and
// franz-go then fails its records. After a TCP reset, every client tries again. So the broker resets a
// connection when it is not ready, is full, stops or is killed. It closes gracefully in other cases, such as
// after a malformed request.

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

// armReset turns every later close of conn, except closeGracefully, into a reset. That includes the close by
// the kernel when the process is killed.
func armReset(conn net.Conn) { linger(conn, 0) }

// reset closes the socket of a connection that armReset has prepared. It bypasses TLS, which would announce a
// graceful close.
func reset(conn net.Conn) { _ = socketOf(conn).Close() }

func closeGracefully(conn net.Conn) {
	linger(conn, -1)
	_ = conn.Close()
}
