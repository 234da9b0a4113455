// Package kafka is the Kafka broker that internal/node runs inside a server. It serves unmodified Kafka
// clients, and keeps topics, records and committed offsets in segments (package storageledger). A partition
// leader holds no data of its own. It owns the partition's segment, so a new leader fences the old leader and
// copies nothing.
//
// Read this file first, then connection.go, which reads requests and writes responses (with response.go), and requests.go, whose
// table names the handler of each request. leaders.go opens the partitions and group journals that this
// broker leads, memory.go bounds the memory of requests, and access.go checks rights. Most other files hold
// handlers.
//
// The subpackages know nothing of connections:
//   - view decides which broker leads each partition, and at which leader epoch;
//   - topic keeps the definitions of topics;
//   - partition stores and reads the record batches of one partition;
//   - group is the group coordinator;
//   - batch parses and validates record batches;
//   - segment has the segment operations that the other subpackages share.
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
	// storageTimeout bounds one operation on storage, the handling of most requests, a wait for memory, and the
	// sending of each stallBytes of a response.
	storageTimeout = 30 * time.Second
	// refreshInterval is how often a broker rereads the topics, in case it was not notified of a change.
	refreshInterval = 30 * time.Second
	// parallelCalls bounds the concurrent storage calls of one request, and of each kind of background work.
	parallelCalls = 16
)

// Config describes one broker of a cluster.
type Config struct {
	Metadata metadata.Store
	Segments *storageledger.Store
	// ClusterID is shown to clients. Name identifies this broker, and must be unique among the running brokers.
	ClusterID, Name string
	// Listener accepts the clients' connections. With TLS, they must be of type *tls.Conn.
	Listener net.Listener
	// Address is the host:port at which clients are told to reach Listener.
	Address string
	// Peers connects this broker to the others.
	Peers *view.Peers
	// AutoCreate is the number of partitions of a topic that is created because a client asked for its
	// metadata. 0 turns such creation off. It is also the default for CreateTopics, where 0 counts as 1.
	AutoCreate int32
	// Identify returns a caller's rights, or an error if the caller is not authenticated. It is called for
	// each request that needs authentication. If Identify is nil, anyone may do anything.
	Identify func(Caller) (Rights, error)
	// Written, if set, is called for each acknowledged batch, and Read for the records of each fetch.
	Written func(bytes int, took time.Duration)
	Read    func(bytes int)
}

// Caller is a connection's remote address, and the credentials that the client has presented so far.
type Caller struct {
	Address string
	TLS     *tls.ConnectionState
	// Token is the password of SASL/PLAIN, or nil.
	Token *string
}

// Rights says what a caller may read and write. The names are those that TopicPrefix and GroupPrefix return.
type Rights interface {
	// Has reports whether the caller has the right. Use it where a missing right is no error, as in a listing.
	Has(name string, write bool) bool
	// Require returns an error that explains the refusal if the caller lacks the right.
	Require(name string, write bool) error
}

// server is the state that all connections of a broker share.
type server struct {
	Config
	keeper  *view.Keeper
	catalog *topic.Catalog
	leaders *leaders
	// topicsStale wakes refreshTopics, to reread the topics.
	topicsStale chan struct{}
	// rolesChanged wakes the goroutine that calls leaders.reconcile, after the view or the topics have changed.
	rolesChanged chan struct{}
	budgets
	// recycle returns a request's body to the buffer pool. Tests replace it.
	recycle func(*[]byte)
	// readSlots bounds the fetches, and the searches by timestamp, that read storage at the same time.
	readSlots *semaphore.Weighted
	// warnings limits the rate of warnings in the log.
	warnings rate.Sometimes
	// running counts the goroutines that Serve waits for.
	running sync.WaitGroup
}

// Serve runs a broker until ctx ends. It then closes the listener and leaves the cluster, so that the other
// brokers take over its partitions.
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
		armReset(conn)
		if !connections.TryAcquire(1) {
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
		Config:       config,
		topicsStale:  make(chan struct{}, 1),
		rolesChanged: make(chan struct{}, 1),
		recycle:      buffers.Shared.Put,
		readSlots:    semaphore.NewWeighted(concurrentFetches),
		warnings:     rate.Sometimes{First: 10, Interval: time.Second},
	}
	for budget, size := range s.sizes() {
		*budget = semaphore.NewWeighted(size)
	}

	changed := func() { background.Signal(s.rolesChanged) }
	self := &recordsv1.Broker{Name: config.Name, Host: host, Port: int32(port)}
	s.keeper = &view.Keeper{Store: config.Metadata, Self: self, Peers: config.Peers, Changed: changed}
	s.catalog = topic.NewCatalog(config.Segments, config.Metadata, changed)
	s.leaders = newLeaders(ctx, s)
	return s, nil
}

// start begins the background work: keeping the broker in the view, following the topics, and leading
// partitions.
func (s *server) start(ctx context.Context) {
	s.spawn(ctx, "serving as a Kafka broker", s.keeper.Serve)
	s.spawn(ctx, "watching the other brokers", s.keeper.WatchPeers)
	s.spawn(ctx, "watching topics", func(ctx context.Context) error {
		return s.catalog.Watch(ctx, func() { background.Signal(s.topicsStale) })
	})
	s.spawn(ctx, "reading topics", s.refreshTopics)
	s.spawn(ctx, "taking partitions", func(ctx context.Context) error {
		select {
		case <-s.rolesChanged:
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
	s.warnings.Do(func() { slog.Warn(message, append(args, "error", err)...) })
}

// refreshTopics waits until the topics may have changed, and rereads them. The controller, which is the live
// broker with the lowest id, also frees the segments of deleted topics.
func (s *server) refreshTopics(ctx context.Context) error {
	select {
	case <-s.topicsStale:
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
		background.Signal(s.topicsStale)
	}
	return err
}

// Brokers returns the addresses of a cluster's brokers that are up, the controller's first.
func Brokers(ctx context.Context, store metadata.Store) ([]string, error) {
	var addresses []string
	v, err := view.Read(ctx, store)
	for _, b := range v.Up() {
		addresses = append(addresses, net.JoinHostPort(b.Host, fmt.Sprint(b.Port)))
	}
	return addresses, err
}
