// Package zookeeper implements metadata.Store on Apache ZooKeeper, which is how a cluster keeps its metadata.
//
// It uses the library go-zookeeper/zk and adds what that lacks. call.go adds deadlines and retries, and
// commit.go tells a refused transaction from one whose outcome is unknown. session.go, lease.go and dial.go
// end a session on the client's side before ZooKeeper can expire it. watch.go shares watches, acl.go handles passwords, and version.go
// the wrapping of versions.
package zookeeper

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/internal/validate"
)

const (
	defaultSessionTimeout = 10 * time.Second
	// outageGrace is how long after the connection is lost calls still wait for it to return. That is enough
	// for a leader election in ZooKeeper. Later in an outage, calls fail at once.
	outageGrace = 3 * time.Second
	callTimeout = 10 * time.Second
	// maxCalls bounds the requests inside the zk library, including those whose callers have given up.
	maxCalls = 1024
)

// Options tune Dial. The zero value is ready to use.
type Options struct {
	// SessionTimeout defaults to 10 seconds. The server may adjust it.
	SessionTimeout time.Duration
	// Logger defaults to slog.Default.
	Logger *slog.Logger
	// TLS, if set, turns TLS on. It is called for the configuration of each new connection.
	TLS func() *tls.Config
	// Digest is user:password for ZooKeeper's digest authentication. If it is set, only that user can access
	// the nodes that the store creates.
	Digest string
}

type store struct {
	servers []string
	root    string
	options Options
	acl     []zk.ACL
	// calls is a semaphore of maxCalls slots.
	calls chan struct{}
	syncs syncRounds

	mu      sync.Mutex
	session *session // nil once closed
}

// Dial connects to a URL of the form zk://host:2181,host:2181/root. The root
// path is created by the first commit that needs it.
func Dial(ctx context.Context, url string, options Options) (metadata.Store, error) {
	servers, root, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if options.SessionTimeout <= 0 {
		options.SessionTimeout = defaultSessionTimeout
	}
	if options.Logger == nil {
		options.Logger = slog.Default()
	}
	s := &store{servers: servers, root: root, options: options, calls: make(chan struct{}, maxCalls)}
	s.acl, err = aclFor(options.Digest)
	if err != nil {
		return nil, err
	}
	s.syncs.running = make(chan struct{}, 1)
	s.session, err = s.startSession(time.Now())
	if err != nil {
		return nil, err
	}
	if err := s.checkAccess(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func parseURL(url string) (servers []string, root string, err error) {
	invalid := func(problem string) error {
		return fmt.Errorf("%w: ZooKeeper URL %q %s; write it as zk://host:2181,host:2181/daybook", metadata.ErrInvalid, url, problem)
	}
	if strings.Contains(url, "@") {
		url = "zk://..." // keeps the password out of the error
		return nil, "", invalid("has an @, and a password does not belong in it")
	}
	rest, ok := strings.CutPrefix(strings.TrimSpace(url), "zk://")
	if !ok {
		return nil, "", invalid("does not start with zk://")
	}
	hosts, root, _ := strings.Cut(rest, "/")
	root = "/" + strings.TrimSuffix(root, "/")
	if validate.Path(root) != nil {
		return nil, "", invalid("lacks a valid path")
	}

	for host := range strings.SplitSeq(hosts, ",") {
		server := zk.FormatServers([]string{strings.TrimSpace(host)})[0]
		name, port, _ := net.SplitHostPort(server)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil || name == "" {
			return nil, "", invalid("has an invalid server address")
		}
		servers = append(servers, server)
	}
	return servers, root, nil
}

func (s *store) fullPath(path string) string {
	return strings.TrimSuffix(s.root+path, "/")
}

func (s *store) Get(ctx context.Context, path string) (metadata.Node, error) {
	if err := validate.Path(path); err != nil {
		return metadata.Node{}, err
	}
	return read(ctx, s, path, func(current *session) (metadata.Node, error) {
		data, stat, err := current.conn.Get(s.fullPath(path))
		if err == nil && versionOf(stat) == wildcardVersion {
			data, stat, err = current.skipWildcardVersion(s.fullPath(path), data)
		}
		if err != nil {
			return metadata.Node{}, err
		}
		return metadata.Node{Data: data, Version: versionOf(stat), Owner: stat.EphemeralOwner}, nil
	})
}

func (s *store) Children(ctx context.Context, path string) ([]string, error) {
	if err := validate.Parent(path); err != nil {
		return nil, err
	}
	return read(ctx, s, path, func(current *session) ([]string, error) {
		names, _, err := current.conn.Children(s.fullPath(path))
		if path == "/" && errors.Is(err, zk.ErrNoNode) {
			return nil, nil
		}
		slices.Sort(names)
		return names, err
	})
}

func (s *store) Watch(ctx context.Context, path string) (<-chan struct{}, error) {
	return s.watch(ctx, watchKey{path: path})
}

func (s *store) WatchChildren(ctx context.Context, path string) (<-chan struct{}, error) {
	return s.watch(ctx, watchKey{path: path, children: true})
}

func (s *store) watch(ctx context.Context, key watchKey) (<-chan struct{}, error) {
	if err := validate.Path(key.path); err != nil {
		return nil, err
	}
	return read(ctx, s, key.path, func(current *session) (<-chan struct{}, error) {
		return current.watch(watchKey{path: s.fullPath(key.path), children: key.children})
	})
}

func (s *store) Session(ctx context.Context) (metadata.Session, error) {
	current, err := s.connected(ctx)
	if err != nil {
		return metadata.Session{}, err
	}
	return metadata.Session{ID: current.conn.SessionID(), Done: current.done}, nil
}

func (s *store) Close() error {
	s.mu.Lock()
	current := s.session
	s.session = nil
	s.mu.Unlock()
	if current != nil {
		current.end()
		current.conn.Close()
	}
	return nil
}
