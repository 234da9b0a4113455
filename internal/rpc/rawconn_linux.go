package rpc

import (
	"errors"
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
	socket        syscall.RawConn
	reads, writes *transfer
}

// WithRawCalls returns a connection that suits a client's stream of adds. Only one goroutine may read at a time, and one write.
func WithRawCalls(conn *net.TCPConn) net.Conn {
	socket, _ := conn.SyscallConn() // fails only for the zero TCPConn
	isTimed := new(atomic.Bool)
	return &rawConn{
		TCPConn: conn, socket: socket,
		reads: newTransfer("read", unix.SYS_READ, unix.Read, isTimed), writes: newTransfer("write", unix.SYS_WRITE, unix.Write, isTimed),
	}
}

// transfer makes the system calls of one direction.
type transfer struct {
	name string
	// number is that of the raw call, and ordinary makes the other kind.
	number   uintptr
	ordinary func(fd int, p []byte) (int, error)
	// isTimed is set while the connection's timer runs.
	isTimed *atomic.Bool

	// try holds t.call, because making a function of a method allocates. The socket passes that function only the
	// descriptor, so the bytes to move are in p, and the outcome is left in n and err.
	try func(fd uintptr) (isDone bool)
	p   []byte
	n   int
	err error
}

func newTransfer(name string, number uintptr, ordinary func(int, []byte) (int, error), isTimed *atomic.Bool) *transfer {
	t := &transfer{name: name, number: number, ordinary: ordinary, isTimed: isTimed}
	t.try = t.call
	return t
}

// call reports false if the socket is not ready.
func (t *transfer) call(fd uintptr) (isDone bool) {
	for t.err = unix.EINTR; errors.Is(t.err, unix.EINTR); {
		if !t.isTimed.Swap(true) {
			time.AfterFunc(rawTime, func() { t.isTimed.Store(false) })
			t.n, t.err = t.ordinary(int(fd), t.p)
		} else if n, _, errno := unix.RawSyscall(t.number, fd, uintptr(unsafe.Pointer(&t.p[0])), uintptr(len(t.p))); errno != 0 {
			t.err = errno
		} else {
			t.n, t.err = int(n), nil
		}
	}
	return !errors.Is(t.err, unix.EAGAIN)
}

// transferSome moves at least one byte of p, unless a read meets the end. whenReady is the socket's Read or Write.
func (c *rawConn) transferSome(t *transfer, whenReady func(func(uintptr) bool) error, p []byte) (int, error) {
	t.p = p
	err := whenReady(t.try)
	t.p = nil
	if err != nil {
		return 0, err
	}
	if t.err != nil {
		return 0, &net.OpError{Op: t.name, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(t.name, t.err)}
	}
	return t.n, nil
}

// isSmall reports whether a raw call on p is short enough. A garbage collection has to wait for its end.
func isSmall(p []byte) bool { return len(p) > 0 && len(p) <= packetBuffer }

func (c *rawConn) Read(p []byte) (int, error) {
	if !isSmall(p) {
		return c.TCPConn.Read(p)
	}
	n, err := c.transferSome(c.reads, c.socket.Read, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *rawConn) Write(p []byte) (int, error) {
	if !isSmall(p) {
		return c.TCPConn.Write(p)
	}
	sent, err := c.transferSome(c.writes, c.socket.Write, p)
	if err != nil || sent == len(p) {
		return sent, err
	}
	n, err := c.TCPConn.Write(p[sent:])
	return sent + n, err
}
