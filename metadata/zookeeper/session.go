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

// session is one zk.Conn, used for exactly one ZooKeeper session. Left alone,
// the library would replace an expired session silently and run queued
// requests in the new one; dial prevents that.
type session struct {
	conn     *zk.Conn
	done     chan struct{}
	caughtUp atomic.Bool
	lease    lease
	tls      func() *tls.Config

	mu      sync.Mutex
	link    linkState
	ended   bool
	watches map[watchKey]chan struct{}
	// The link counts as connected only once the library has a session and a password to repeat on every connection.
	hasSession, anonymous bool
	drops                 int
}

type linkState struct {
	connected bool
	downSince time.Time
	cause     error
	// changed is closed when this state is out of date.
	changed chan struct{}
}

type watchKey struct {
	path     string
	children bool
}

func (s *store) startSession(downSince time.Time) (*session, error) {
	started := &session{
		done:    make(chan struct{}),
		link:    linkState{downSince: downSince, cause: errNoAnswer, changed: make(chan struct{})},
		watches: map[watchKey]chan struct{}{},
		tls:     s.options.TLS, anonymous: s.options.Digest != "",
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

// renewLease uses barriers, since a server that is cut off from its quorum still answers pings.
func (s *session) renewLease(root string) {
	for {
		select {
		case <-s.done:
			return
		case <-time.After(s.lease.pause()):
		}
		if sent := time.Now(); s.state().connected && s.barrier(root) == nil {
			s.lease.answered(sent, time.Now())
		}
	}
}

// replaceWhenOver runs the session's lease: a client that is cut off hears of
// its expiry only on reconnecting, which is too late.
func (s *store) replaceWhenOver(old *session) {
	for over := false; !over; {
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
	old.mu.Lock()
	close(old.link.changed)
	old.mu.Unlock()
	old.conn.Close()
}

func (s *session) state() linkState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link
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

// onEvent runs on the library's goroutines and must not block.
func (s *session) onEvent(event zk.Event) {
	if event.Type != zk.EventSession {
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
	if s.hasSession = event.State == zk.StateHasSession; !s.ended {
		s.setConnected(s.hasSession && !s.anonymous)
	}
}

func (s *session) setConnected(connected bool) {
	if s.link.connected == connected {
		return
	}
	close(s.link.changed)
	s.link = linkState{connected: connected, downSince: time.Now(), cause: errNoAnswer, changed: make(chan struct{})}
	// The library only logs a failure to restore watches, so none is trusted
	// across a reconnection.
	for key, fired := range s.watches {
		close(fired)
		delete(s.watches, key)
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

// catchUp keeps a new session from reading older state than the last one saw.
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

// watch shares one watch among all who wait on a key, since the library cannot
// remove abandoned ones.
func (s *session) watch(key watchKey) (<-chan struct{}, error) {
	s.mu.Lock()
	fired, link := s.watches[key], s.link
	s.mu.Unlock()
	if fired != nil {
		return fired, nil
	}
	var events <-chan zk.Event
	var err error
	if key.children {
		_, _, events, err = s.conn.ChildrenW(key.path)
	} else {
		_, _, events, err = s.conn.ExistsW(key.path)
	}
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !link.connected || link.changed != s.link.changed {
		return nil, zk.ErrConnectionClosed
	}
	if shared := s.watches[key]; shared != nil {
		return shared, nil
	}
	fired = make(chan struct{})
	s.watches[key] = fired
	go s.forward(key, events, fired)
	return fired, nil
}

func (s *session) forward(key watchKey, events <-chan zk.Event, fired chan struct{}) {
	select {
	case <-fired:
		return
	case <-events:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watches[key] == fired {
		close(fired)
		delete(s.watches, key)
	}
}
