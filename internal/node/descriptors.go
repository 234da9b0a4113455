package node

import (
	"fmt"
	"log/slog"
	"net"
	"sync"
	"syscall"
)

const (
	// fixedDescriptors are for the listeners, ZooKeeper or the embedded store, and the runtime.
	fixedDescriptors = 128
	// unlistedFiles are a store's logs, marks and files being written, which Pebble's limit leaves out.
	unlistedFiles = 32
	// mostOpenFiles is Pebble's default.
	mostOpenFiles = 1000
	// leastDescriptors are needed for each bookie, and once more for the process.
	leastDescriptors = 256
)

// descriptors shares out the process's limit of open files, so that neither clients nor stores can use up the others' part.
type descriptors struct {
	// files is for each bookie's store.
	files int
	// connections has the most for each listener, by its flag. What is left is for calls to other servers.
	connections map[string]int
}

func shareDescriptors(limit, bookies int) (descriptors, error) {
	if least := leastDescriptors * (bookies + 1); limit < least {
		return descriptors{}, fmt.Errorf("this process may open %d files, and needs at least %d; raise its hard limit, "+
			"with `ulimit -n` or systemd's LimitNOFILE", limit, least)
	}
	files := min(mostOpenFiles, (limit-fixedDescriptors)/2/bookies-unlistedFiles)
	rest := limit - fixedDescriptors - bookies*(files+unlistedFiles)
	return descriptors{files, map[string]int{"--listen": rest / 2, "--kafka": rest / 4, "--http": rest / 16}}, nil
}

// fitDescriptors reads the limit that Go has raised as far as it may.
func (p *Process) fitDescriptors(bookies int) (err error) {
	const plenty = 1 << 24
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return fmt.Errorf("read the limit of open files: %w", err)
	}
	p.descriptors, err = shareDescriptors(int(min(limit.Cur, plenty)), bookies)
	return err
}

// boundedListener resets connections past its bound, so that their clients turn to another server at once.
type boundedListener struct {
	*net.TCPListener
	// open has an element for each connection.
	open chan struct{}
}

func (l *boundedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		select {
		case l.open <- struct{}{}:
			return &boundedConn{conn, sync.OnceFunc(func() { <-l.open })}, nil
		default:
			slog.Warn("refused a connection; to take more, raise this process's limit of open files", "listener", l.Addr(), "connections", cap(l.open))
			reset(conn)
		}
	}
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

type boundedConn struct {
	*net.TCPConn
	release func()
}

func (c *boundedConn) Close() error {
	defer c.release()
	return c.TCPConn.Close()
}
