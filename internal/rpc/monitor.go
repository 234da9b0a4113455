package rpc

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/background"
)

const (
	// pingInterval is how long calls may wait, with nothing heard from their server, before it is pinged.
	pingInterval = 250 * time.Millisecond
	// A server is silent once a ping has waited for silenceTime, plus four times what the last ping took. The
	// second part allows for a slow link or a busy server.
	silenceTime    = time.Second
	maxSilenceTime = 5 * time.Second
	// The wait for a ping is counted in steps, so that a pause of this process counts as only one of them.
	silenceStep = 100 * time.Millisecond
	pingTimeout = 10 * time.Second
	// forgetTime is how long a Monitor remembers a server after its last call.
	forgetTime = 10 * time.Second
)

// ErrSilent ends the calls to a server that has stopped answering.
var ErrSilent = status.Error(codes.Unavailable, "it does not answer")

// Monitor ends the calls to a server that is frozen or cut off, in little more than a second. gRPC's own keepalive
// takes at least ten. A call that is merely slow goes on for as long as its server answers pings. Those have their
// own connections, so that they do not queue behind data. It is safe for concurrent use.
type Monitor struct {
	clusterID string
	own       auth.Credentials
	pings     *Pool
	ctx       context.Context
	stop      context.CancelFunc

	mu      sync.Mutex
	servers map[string]*monitored
	// heard has a flag for each address, which is set whenever bytes arrive from there.
	heard map[string]*atomic.Bool
}

// monitored is one server. The fields from calls on are guarded by Monitor.mu.
type monitored struct {
	heard *atomic.Bool
	// serving shares the pings of IsServing, since thousands of calls can fail together.
	serving background.Rounds[bool]
	// calls counts those in progress, and usedAt is when the latest ended.
	calls  int
	usedAt time.Time
	// answering ends when the server falls silent, and is replaced when it answers again.
	answering context.Context
	silence   context.CancelFunc
}

// NewMonitor returns a Monitor. Its arguments are those of NewPool.
func NewMonitor(clusterID string, own auth.Credentials) *Monitor {
	m := &Monitor{
		clusterID: clusterID, own: own, pings: NewPool(clusterID, own), servers: map[string]*monitored{}, heard: map[string]*atomic.Bool{},
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	return m
}

// NewPool returns a pool for the calls of Run. Whatever arrives on its connections shows that their server is not silent.
func (m *Monitor) NewPool() *Pool {
	pool := NewPool(m.clusterID, m.own)
	pool.heardFrom = func(address string) *atomic.Bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.heardFrom(address)
	}
	pool.options = append(pool.options, grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return nil, err
		}
		return heardConn{conn, pool.heardFrom(address)}, nil
	}))
	return pool
}

// heardFrom returns the flag of an address. The caller holds mu.
func (m *Monitor) heardFrom(address string) *atomic.Bool {
	if m.heard[address] == nil {
		m.heard[address] = new(atomic.Bool)
	}
	return m.heard[address]
}

type heardConn struct {
	net.Conn
	heard *atomic.Bool
}

func (c heardConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.heard.Store(true)
	}
	return n, err
}

// Close ends the pings.
func (m *Monitor) Close() {
	m.stop()
	m.pings.Close()
}

// Run makes a call to the server at address, and ends it with ErrSilent if that server is or falls silent.
func (m *Monitor) Run(ctx context.Context, address string, call func(context.Context) error) error {
	server, answering := m.enter(address)
	defer m.leave(server)
	if answering.Err() != nil {
		return ErrSilent
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopWatching := context.AfterFunc(answering, cancel)
	defer stopWatching()

	err := call(ctx)
	if answering.Err() != nil && status.Code(err) == codes.Canceled {
		return ErrSilent
	}
	return err
}

// IsServing pings a server, and reports whether it answers that it serves.
func (m *Monitor) IsServing(ctx context.Context, address string) bool {
	server, _ := m.enter(address)
	defer m.leave(server)
	serving, _ := server.serving.Do(ctx, func() bool {
		return m.Run(m.ctx, address, func(ctx context.Context) error { return m.ping(ctx, address) }) == nil
	})
	return serving
}

func (m *Monitor) ping(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	conn, err := m.pings.Get(address)
	if err != nil {
		return err
	}
	response, err := healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{})
	if err == nil && response.Status != healthv1.HealthCheckResponse_SERVING {
		return errors.New("it is stopping")
	}
	return err
}

func (m *Monitor) enter(address string) (*monitored, context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	server := m.servers[address]
	if server == nil {
		server = &monitored{heard: m.heardFrom(address)}
		server.answering, server.silence = context.WithCancel(context.Background())
		m.servers[address] = server
		go m.watch(address, server)
	}
	server.calls++
	return server, server.answering
}

func (m *Monitor) leave(server *monitored) {
	m.mu.Lock()
	defer m.mu.Unlock()
	server.calls--
	server.usedAt = time.Now()
}

// watch pings a server while calls wait for it or it is silent, until it is no longer used.
func (m *Monitor) watch(address string, server *monitored) {
	var took time.Duration
	for background.Pause(m.ctx, pingInterval) == nil {
		m.mu.Lock()
		waitedFor, silent := server.calls > 0, server.answering.Err() != nil
		unused := server.calls == 0 && time.Since(server.usedAt) > forgetTime
		if unused {
			delete(m.servers, address)
		}
		m.mu.Unlock()
		if unused {
			return
		}
		if heard := server.heard.Swap(false); silent || waitedFor && !heard {
			took = m.check(address, server, min(silenceTime+4*took, maxSilenceTime))
		}
	}
}

// check pings a server, and marks it silent for as long as that takes more than limit. It returns how long an answer took.
func (m *Monitor) check(address string, server *monitored, limit time.Duration) time.Duration {
	began := time.Now()
	outcome := make(chan error, 1)
	go func() { outcome <- m.ping(m.ctx, address) }()
	for waited := time.Duration(0); ; waited += silenceStep {
		if server.heard.Swap(false) {
			waited = 0
		}
		if waited >= limit {
			m.setSilent(server, true)
		}
		select {
		case <-time.After(silenceStep):
		case err := <-outcome:
			// After a prompt failure, such as a refused connection, calls are let through to meet it themselves.
			m.setSilent(server, err != nil && waited >= limit)
			if err != nil {
				return 0
			}
			return time.Since(began)
		}
	}
}

func (m *Monitor) setSilent(server *monitored, silent bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if silent {
		server.silence()
	} else if server.answering.Err() != nil {
		server.answering, server.silence = context.WithCancel(context.Background())
	}
}
