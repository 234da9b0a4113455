package rpc

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rawTime is how long calls are raw after an ordinary one. It is also how long Go lets a goroutine run before preempting it.
const rawTime = 10 * time.Millisecond

// rawConn is a TCP connection whose small reads and writes are mostly raw system calls, of which Go's scheduler is not told.
// That is safe because a call on one of Go's sockets never blocks.
//
// An ordinary call wakes the runtime's monitor thread, which then polls until the process is idle again. A writer that waits for
// each append would pay for that every time. But the monitor also preempts goroutines, so it must not sleep for long while they run.
// It never sleeps past a timer. So an ordinary call wakes it and starts a timer, and calls are raw only until that fires.
type rawConn struct {
	*net.TCPConn
	socket syscall.RawConn
	// isTimed is set while that timer runs.
	isTimed atomic.Bool
}

// WithRawCalls returns a connection that suits a client's stream of adds.
func WithRawCalls(conn *net.TCPConn) net.Conn {
	socket, _ := conn.SyscallConn() // fails only for the zero TCPConn
	return &rawConn{TCPConn: conn, socket: socket}
}

// isSmall reports whether a raw call on p is short enough. A garbage collection has to wait for its end.
func isSmall(p []byte) bool { return len(p) > 0 && len(p) <= packetBuffer }

// call reads or writes p.
func (c *rawConn) call(number, fd uintptr, p []byte) (int, syscall.Errno) {
	var n uintptr
	errno := unix.EINTR
	for errno == unix.EINTR {
		if c.isTimed.Swap(true) {
			n, _, errno = unix.RawSyscall(number, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
		} else {
			time.AfterFunc(rawTime, func() { c.isTimed.Store(false) })
			n, _, errno = unix.Syscall(number, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
		}
	}
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

func (c *rawConn) Read(p []byte) (n int, _ error) {
	if !isSmall(p) {
		return c.TCPConn.Read(p)
	}
	var errno syscall.Errno
	err := c.socket.Read(func(fd uintptr) (isDone bool) {
		n, errno = c.call(unix.SYS_READ, fd, p)
		return errno != unix.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, &net.OpError{Op: "read", Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError("read", errno)}
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

// Write must not be called by two goroutines at once.
func (c *rawConn) Write(p []byte) (int, error) {
	sent := 0
	if isSmall(p) {
		// The ordinary write below waits for room, and reports any failure.
		_ = c.socket.Write(func(fd uintptr) (isDone bool) {
			sent, _ = c.call(unix.SYS_WRITE, fd, p)
			return true
		})
		if sent == len(p) {
			return sent, nil
		}
	}
	n, err := c.TCPConn.Write(p[sent:])
	return sent + n, err
}
