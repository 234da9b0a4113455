package harness

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// Proxy relays TCP connections to one target, and can silently drop the bytes of either direction.
type Proxy struct {
	// Address is where the proxy listens.
	Address string
	// DropRequests drops what clients send to the target, and DropReplies what the target sends back.
	DropRequests, DropReplies atomic.Bool

	mu    sync.Mutex
	conns []net.Conn
}

// StartProxy starts a proxy for target on a loopback port.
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

// relay copies one direction of a connection. Once it has dropped anything it drops all the rest, because TCP
// never delivers a stream with a hole. That includes the close, which a partition would hide too.
func relay(from, to net.Conn, drop *atomic.Bool) {
	buffer := make([]byte, 64<<10)
	lost := false
	for {
		n, err := from.Read(buffer)
		lost = lost || drop.Load()
		if !lost {
			_, _ = to.Write(buffer[:n])
			if err != nil {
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

// Heal stops dropping. It closes the existing connections, which may have lost bytes, so that clients
// reconnect.
func (p *Proxy) Heal() {
	p.DropRequests.Store(false)
	p.DropReplies.Store(false)
	p.Disconnect()
}
