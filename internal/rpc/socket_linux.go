package rpc

import (
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// control calls use with the descriptor of a connection. It does nothing if that is closed, or is not a plain socket.
func control(conn net.Conn, use func(fd int)) {
	if plain, ok := conn.(syscall.Conn); ok {
		if socket, err := plain.SyscallConn(); err == nil {
			_ = socket.Control(func(fd uintptr) { use(int(fd)) })
		}
	}
}

// setLowWaterMark has a goroutine that waits to read from conn woken only once that many bytes have arrived, or a quarter
// of the socket's buffer if that is less. The buffer grows with the link's rate, so a slow link is not taken for a silent one.
func setLowWaterMark(conn net.Conn, bytes int) {
	control(conn, func(fd int) {
		if bytes > 1 {
			buffer, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF) // 0 after a failure
			bytes = max(1, min(bytes, buffer/4))
		}
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, bytes) // fails only for a closed socket
	})
}

// UseRenoWithinHost gives a connection between two processes of one host a congestion control that does not pace. One that
// does, such as BBR, sets a timer for each segment of TCP. That costs a tenth of a bulk write's processor time, and
// there is no network to spare here. Other connections keep the system's choice.
func UseRenoWithinHost(conn net.Conn) {
	control(conn, func(fd int) {
		local, _ := unix.Getsockname(fd) // nil after a failure
		peer, _ := unix.Getpeername(fd)
		if isWithinHost(ipOf(local), ipOf(peer)) {
			// Every kernel has Reno, and lets any process choose it.
			_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
		}
	})
}

func isWithinHost(local, peer netip.Addr) bool {
	return peer.IsLoopback() || peer.IsValid() && peer == local
}

// ipOf returns the zero Addr for an address that is not one of IP.
func ipOf(address unix.Sockaddr) netip.Addr {
	switch address := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrFrom4(address.Addr)
	case *unix.SockaddrInet6:
		return netip.AddrFrom16(address.Addr)
	}
	return netip.Addr{}
}

// isClosedByPeer reports whether the other end has closed or reset a socket, without reading from it.
func isClosedByPeer(socket net.Conn) (closed bool) {
	control(socket, func(fd int) {
		events, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		closed = events > 0
	})
	return closed
}
