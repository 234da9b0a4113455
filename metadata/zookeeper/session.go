package zookeeper

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
)

var errNoAnswer = errors.New("no answer")

// session is one zk.Conn, used for exactly one ZooKeeper session. By default the library replaces an expired
// session silently, and runs queued requests in the new one. session.dial prevents that, and the store starts
// a new zk.Conn instead.
type session struct {
	conn *zk.Conn
	// done is closed when the session has ended.
	done chan struct{}
	// caughtUp is set once catchUp has succeeded.
	caughtUp atomic.Bool
	lease    lease
	tls      func() *tls.Config

	// mu guards the fields below.
	mu        sync.Mutex
	connState connectionState
	ended     bool
	watches   map[watchKey]*watch
	// hasSession is set while the library is connected with a session, and needsLogin is set, if a digest
	// is configured, until logIn has succeeded.
	// Calls may use the connection only if hasSession is set and needsLogin is not.
	hasSession, needsLogin bool
	// drops counts the disconnections, so that logIn can tell whether one happened during its attempt.
	drops int
}

// connectionState says whether calls can use the session's connection.
type connectionState struct {
	connected bool
	// While connected is false, downSince is when the outage began and cause is the latest known reason.
	downSince time.Time
	cause     error
	// changed is closed when this state is out of date.
	changed chan struct{}
}

// startSession begins to connect, and does not wait. downSince is when the current outage began, so that a new
// session does not restart outageGrace.
func (s *store) startSession(downSince time.Time) (*session, error) {
	started := &session{
		done:       make(chan struct{}),
		connState:  connectionState{downSince: downSince, cause: errNoAnswer, changed: make(chan struct{})},
		watches:    map[watchKey]*watch{},
		tls:        s.options.TLS,
		needsLogin: s.options.Digest != "",
	}
	conn, _, err := zk.Connect(s.servers, s.options.SessionTimeout,
		zk.WithDialer(started.dial), zk.WithHostProvider(&hostNames{}), zk.WithEventCallback(started.onEvent),
		zk.WithLogger(slog.NewLogLogger(s.options.Logger.Handler(), slog.LevelDebug)))
	if err != nil {
		return nil, fmt.Errorf("connect to ZooKeeper: %w", err)
	}
	started.conn = conn

	go s.replaceWhenOver(started)
	go started.renewLease(s.root)
	if s.options.Digest != "" {
		go started.logIn(s.options.Digest)
	}
	return started, nil
}

// renewLease keeps the lease alive until the session ends. It sends barriers and does not rely on the
// library's pings, because a server that is cut off from its quorum still answers pings.
func (s *session) renewLease(root string) {
	for {
		select {
		case <-s.done:
			return
		case <-time.After(s.lease.pause()):
		}
		sent := time.Now()
		if s.state().connected && s.barrier(root) == nil {
			s.lease.answered(sent, time.Now())
		}
	}
}

// replaceWhenOver waits until a session ends or its lease runs out, and then starts a new one unless the store
// is closed. The lease is needed because a client that is cut off learns of its expiry only when it
// reconnects, by which time others may hold its locks.
func (s *store) replaceWhenOver(old *session) {
	over := false
	for !over {
		select {
		case <-old.done:
			over = true
		case <-time.After(min(old.lease.remaining(), time.Second)):
			over = old.lease.remaining() <= 0
		}
	}
	old.end()

	s.mu.Lock()
	if s.session == old {
		s.options.Logger.Warn("ZooKeeper session ended; starting a new one")
		// Connect fails only for an empty server list, which Dial has ruled out.
		s.session, _ = s.startSession(old.state().downSince)
	}
	s.mu.Unlock()

	// Wake the calls that wait for the old session, so that they find the new one.
	old.mu.Lock()
	close(old.connState.changed)
	old.mu.Unlock()
	old.conn.Close()
}

func (s *session) state() connectionState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.connState
}

func (s *session) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		s.setConnected(false)
		s.ended = true
		close(s.done)
	}
}

// onEvent tracks whether the library is connected, and ends the session when ZooKeeper has expired it. It runs
// on the library's goroutines and must not block.
func (s *session) onEvent(event zk.Event) {
	if event.Type != zk.EventSession {
		s.onNodeEvent(event)
		return
	}
	if event.State == zk.StateExpired {
		s.end()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasSession && event.State != zk.StateHasSession {
		s.drops++
	}
	s.hasSession = event.State == zk.StateHasSession
	if !s.ended {
		s.setConnected(s.hasSession && !s.needsLogin)
	}
}

// setConnected records a change of the connection's state, and fires all watches. The caller holds mu.
func (s *session) setConnected(connected bool) {
	if s.connState.connected == connected {
		return
	}
	close(s.connState.changed)
	s.connState = connectionState{connected: connected, downSince: time.Now(), cause: errNoAnswer, changed: make(chan struct{})}
	// The library only logs a failure to restore watches, so none is trusted
	// across a reconnection.
	for key := range s.watches {
		s.fire(key)
	}
}

// barrier returns once the ZooKeeper server in use has applied all earlier commits.
// ZooKeeper's own sync is no quorum operation, but a transaction is, even one
// that fails.
func (s *session) barrier(root string) error {
	_, err := s.conn.Multi(&zk.CheckVersionRequest{Path: root, Version: -1})
	if errors.Is(err, zk.ErrNoNode) {
		return nil
	}
	return err
}

// catchUp runs a barrier before a session's first read. A new session may be connected to a server that lags,
// and would otherwise read older state than the previous session saw.
func (s *session) catchUp(root string) error {
	if s.caughtUp.Load() {
		return nil
	}
	if err := s.barrier(root); err != nil {
		return err
	}
	s.caughtUp.Store(true)
	return nil
}
