package harness

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// Proxy relays TCP to one address, and can lose what passes in either direction.
type Proxy struct {
	Address                   string
	DropRequests, DropReplies atomic.Bool

	mu    sync.Mutex
	conns []net.Conn
}

// StartProxy listens on loopback.
func StartProxy(t testing.TB, target string) *Proxy {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &Proxy{Address: listener.Addr().String()}
	t.Cleanup(func() {
		_ = listener.Close()
		p.Disconnect()
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := new(net.Dialer).DialContext(context.Background(), "tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			p.mu.Lock()
			p.conns = append(p.conns, client, server)
			p.mu.Unlock()
			go relay(client, server, &p.DropRequests)
			go relay(server, client, &p.DropReplies)
		}
	}()
	return p
}

// relay drops the end of a connection too, as a partition would. Like TCP, it
// passes nothing on that follows a loss.
func relay(from, to net.Conn, drop *atomic.Bool) {
	buffer, lost := make([]byte, 64<<10), false
	for {
		n, err := from.Read(buffer)
		if lost = lost || drop.Load(); !lost {
			if _, _ = to.Write(buffer[:n]); err != nil {
				_ = to.Close()
			}
		}
		if err != nil {
			return
		}
	}
}

// Disconnect closes the connections made so far.
func (p *Proxy) Disconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close()
	}
	p.conns = nil
}

// Partition drops everything, silently, until Heal.
func (p *Proxy) Partition() {
	p.DropRequests.Store(true)
	p.DropReplies.Store(true)
}

// Heal closes the connections that have lost bytes, and relays new ones.
func (p *Proxy) Heal() {
	p.DropRequests.Store(false)
	p.DropReplies.Store(false)
	p.Disconnect()
}
