// Package kafka serves Kafka's clients from segments. A partition's leader holds no data of its own:
// it owns the partition's segment, so a failover is a fence and not a copy.
package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/internal/kafka/topic"
	"github.com/daybook-storage/daybook/internal/kafka/view"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/storageledger"
)

const (
	maxConnections = 8192
	// storageTimeout bounds one piece of work on storage, and a wait for memory.
	storageTimeout = 30 * time.Second
	// refreshInterval is how soon a broker sees a change of topics that it was not told of.
	refreshInterval = 30 * time.Second
	parallelCalls   = 16
)

// Config describes one broker of a cluster.
type Config struct {
	Metadata metadata.Store
	Segments *storageledger.Store
	// ClusterID is shown to clients. Name is this broker's, and no other running one's.
	ClusterID, Name string
	// Listener has the connections that clients make to Address. With TLS, they are of type *tls.Conn.
	Listener net.Listener
	Address  string
	// AutoCreate, unless it is 0, is the number of partitions of a topic that a client makes by asking about
	// it.
	AutoCreate int32
	// Identify is asked at each request. Unset, anyone may do anything.
	Identify func(Caller) (Rights, error)
	// Written and Read, if set, are told of the bytes acknowledged and fetched.
	Written func(bytes int, took time.Duration)
	Read    func(bytes int)
}

// Caller is what a connection has shown.
type Caller struct {
	Address string
	TLS     *tls.ConnectionState
	// Token is the password of SASL/PLAIN, or nil.
	Token *string
}

// Rights are a caller's, on the names that TopicPrefix and GroupPrefix give.
type Rights interface {
	// Has filters a listing.
	Has(name string, write bool) bool
	// Require says why a request is refused.
	Require(name string, write bool) error
}

type server struct {
	Config
	keeper  *view.Keeper
	catalog *topic.Catalog
	leaders *leaders
	// stale and changed each ask a loop for one more round.
	stale, changed chan struct{}
	budgets
	// recycle takes a pooled body that nothing reads any more.
	recycle func(*[]byte)
	// reading counts the fetches that are reading storage.
	reading  *semaphore.Weighted
	complain rate.Sometimes
	running  sync.WaitGroup
}

// Serve runs a broker until ctx ends, and then closes the listener and hands its partitions to the others.
func Serve(ctx context.Context, config Config) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { _ = config.Listener.Close() })
	s, err := newServer(ctx, config)
	if err != nil {
		return err
	}
	s.start(ctx)
	connections := semaphore.NewWeighted(maxConnections)
	s.spawn(ctx, "accepting a Kafka client", func(ctx context.Context) error {
		conn, err := config.Listener.Accept()
		if err != nil {
			return err
		}
		if armReset(conn); !connections.TryAcquire(1) {
			s.warn("refused a Kafka client", fmt.Errorf("this broker has %d connections", maxConnections))
			reset(conn)
			return nil
		}
		s.running.Go(func() {
			defer connections.Release(1)
			s.serve(ctx, conn)
		})
		return nil
	})
	s.running.Wait()
	return nil
}

func newServer(ctx context.Context, config Config) (*server, error) {
	host, portText, splitErr := net.SplitHostPort(config.Address)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err := cmp.Or(splitErr, portErr); err != nil {
		return nil, fmt.Errorf("a broker's address is host:port: %w", err)
	}
	s := &server{
		Config: config, stale: make(chan struct{}, 1), changed: make(chan struct{}, 1), complain: rate.Sometimes{First: 10, Interval: time.Second},
		reading: semaphore.NewWeighted(concurrentFetches), recycle: buffers.Shared.Put,
	}
	for budget, size := range s.sizes() {
		*budget = semaphore.NewWeighted(size)
	}
	changed := func() { background.Signal(s.changed) }
	s.keeper = &view.Keeper{Store: config.Metadata, Self: &recordsv1.Broker{Name: config.Name, Host: host, Port: int32(port)}, Changed: changed}
	s.catalog = topic.NewCatalog(config.Segments, config.Metadata, changed)
	s.leaders = newLeaders(ctx, s)
	return s, nil
}

func (s *server) start(ctx context.Context) {
	s.spawn(ctx, "serving as a Kafka broker", s.keeper.Serve)
	s.spawn(ctx, "watching topics", func(ctx context.Context) error { return s.catalog.Watch(ctx, func() { background.Signal(s.stale) }) })
	s.spawn(ctx, "reading topics", s.refresh)
	s.spawn(ctx, "taking partitions", func(ctx context.Context) error {
		select {
		case <-s.changed:
			s.leaders.reconcile()
		case <-ctx.Done():
		}
		return nil
	})
}

// spawn starts a goroutine that repeats work until ctx ends.
func (s *server) spawn(ctx context.Context, what string, work func(context.Context) error) {
	s.running.Go(func() {
		background.Repeat(ctx, segment.RetryPause, work, func(err error) { s.warn("failed at "+what, err) })
	})
}

func (s *server) warn(message string, err error, args ...any) {
	s.complain.Do(func() { slog.Warn(message, append(args, "error", err)...) })
}

func (s *server) refresh(ctx context.Context) error {
	select {
	case <-s.stale:
	case <-time.After(refreshInterval):
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	err := s.catalog.Refresh(ctx)
	if v, self := s.keeper.Current(); self != nil && self.Id == v.Up()[0].Id {
		err = cmp.Or(err, s.catalog.Sweep(ctx))
	}
	if err != nil {
		background.Signal(s.stale)
	}
	return err
}

// Brokers returns the addresses of a cluster's brokers that are up, the controller's first.
func Brokers(ctx context.Context, store metadata.Store) (addresses []string, _ error) {
	v, err := view.Read(ctx, store)
	for _, b := range v.Up() {
		addresses = append(addresses, net.JoinHostPort(b.Host, fmt.Sprint(b.Port)))
	}
	return addresses, err
}
