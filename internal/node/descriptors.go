package node

import (
	"fmt"
	"log/slog"
	"net"
	"sync"
	"syscall"
)

const (
	// fixedDescriptors is how many file descriptors are set aside for the listening sockets, ZooKeeper or the
	// embedded store, and the Go runtime.
	fixedDescriptors = 128
	// uncountedFiles is set aside for each bookie's files that Pebble's limit of open files does not count:
	// write-ahead logs, the commit mark, the manifest mark, and files being written.
	uncountedFiles = 32
	// maxStoreFiles is the most open files that one bookie's store is allowed. It is Pebble's default.
	maxStoreFiles = 1000
	// minDescriptors is the least that each bookie needs, and also the least that the rest of the process
	// needs.
	minDescriptors = 256
	// maxConnections bounds each listener's connections however many files may be open, since each takes memory too.
	maxConnections = 8192
)

// descriptors divides the process's limit of open files between the bookies' stores and the listeners, so that
// a flood of connections cannot keep a store from opening a file, or the reverse. The part that is not
// assigned here is left for calls to other servers.
type descriptors struct {
	// files is how many files each bookie's store may keep open.
	files int
	// connections is how many connections each listener may have open. The key is the listener's flag.
	connections map[string]int
}

// divideDescriptors gives the stores up to half of limit, and the listeners fixed shares of the rest.
func divideDescriptors(limit, bookies int) (descriptors, error) {
	if least := minDescriptors * (bookies + 1); limit < least {
		return descriptors{}, fmt.Errorf("this process may open %d files, and needs at least %d; raise its hard limit, "+
			"with `ulimit -n` or systemd's LimitNOFILE", limit, least)
	}
	files := min(maxStoreFiles, (limit-fixedDescriptors)/2/bookies-uncountedFiles)
	rest := limit - fixedDescriptors - bookies*(files+uncountedFiles)
	connections := map[string]int{
		"--listen": min(rest/2, maxConnections), "--kafka": min(rest/4, maxConnections), "--http": min(rest/16, maxConnections),
	}
	return descriptors{files: files, connections: connections}, nil
}

// budgetDescriptors sets p.descriptors from the process's soft limit of open files, which the Go runtime has
// already raised to about the hard limit.
func (p *Process) budgetDescriptors(bookies int) (err error) {
	const plenty = 1 << 24 // the limit may be infinity, which would overflow an int
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return fmt.Errorf("read the limit of open files: %w", err)
	}
	p.descriptors, err = divideDescriptors(int(min(limit.Cur, plenty)), bookies)
	return err
}

// boundedListener limits the number of open connections. It resets any further connection instead of leaving
// it queued, so that the client tries another server at once.
type boundedListener struct {
	*net.TCPListener
	// open is a semaphore: it holds an element for each open connection, and its capacity is the limit.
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
			slog.Warn("refused a connection; add servers or, below 8,192 connections, raise this process's limit of open files",
				"listener", l.Addr(), "connections", cap(l.open))
			reset(conn)
		}
	}
}

// reset closes a connection with a TCP reset.
func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

// boundedConn is a connection that frees its place in a boundedListener when it is closed.
type boundedConn struct {
	*net.TCPConn
	release func()
}

func (c *boundedConn) Close() error {
	defer c.release()
	return c.TCPConn.Close()
}
