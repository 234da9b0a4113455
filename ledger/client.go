// Package ledger writes and reads ledgers: append-only sequences of entries,
// each with one writer for life, replicated over an ensemble of bookies.
// It talks to the metadata store and the bookies directly.
package ledger

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/rollover"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/metadata"
)

// Options tune a Client. The zero value is ready to use.
type Options struct {
	// Quorum is the default for new ledgers; unset, it is 3/3/2.
	Quorum fencing.Quorum
	// MaxBytesInFlight bounds the entries that all writers together hold for
	// bookies that have not answered. The default is 32 MiB.
	MaxBytesInFlight int64
	// BookieTimeout is how long a bookie may stay silent before it counts as
	// failed. The default is 5 seconds.
	BookieTimeout time.Duration
	// HedgeDelay is how long a read waits before it asks another replica too.
	// The default is 50 milliseconds.
	HedgeDelay time.Duration
	// Tier1 lets the client's ledgers use the space that bookies keep for logs.
	Tier1 bool
	// Credentials are for a cluster that uses TLS. Their identity needs the right `bookie`.
	Credentials auth.Credentials
}

// Client is safe for concurrent use.
type Client struct {
	store metadata.Store
	// ownJournal is store, if that ends with the client.
	ownJournal *journal.Store
	clusterID  string
	options    Options
	ids        *cluster.IDs
	budget     *semaphore.Weighted
	reads      *semaphore.Weighted
	// Long polls have their own connections, whose streams they may use up.
	pool, polls *rpc.Pool
	listing     recent[listing]
	// format is the cluster's format version, as last read.
	format atomic.Uint32
	// ctx ends with the client.
	ctx  context.Context
	stop context.CancelCauseFunc

	mu        sync.Mutex
	peers     map[string]*peer
	writers   map[*Writer]struct{}
	summonses map[uint64]rollover.Summons
}

// NewClient connects to the cluster that store describes. Closing the client
// leaves store open.
func NewClient(ctx context.Context, store metadata.Store, options Options) (*Client, error) {
	options = Options{
		Quorum:           cmp.Or(options.Quorum, fencing.Quorum{Ensemble: 3, Write: 3, Ack: 2}),
		MaxBytesInFlight: cmp.Or(options.MaxBytesInFlight, 32<<20),
		BookieTimeout:    cmp.Or(options.BookieTimeout, 5*time.Second),
		HedgeDelay:       cmp.Or(options.HedgeDelay, 50*time.Millisecond),
		Tier1:            options.Tier1,
		Credentials:      options.Credentials,
	}
	if err := options.Quorum.Validate(); err != nil {
		return nil, err
	}
	if options.MaxBytesInFlight <= protocol.Cost(nil, nil)+MaxEntryBytes+MaxHeaderBytes || options.BookieTimeout < 0 || options.HedgeDelay < 0 {
		return nil, fmt.Errorf("%w: MaxBytesInFlight must exceed the largest entry, and no duration may be negative", ErrInvalid)
	}
	record, err := cluster.Read(ctx, store)
	if err != nil {
		return nil, err
	}
	clusterID := record.Id
	pool := rpc.NewPool(clusterID, options.Credentials)
	// A server gives its clients the one that its bookie has.
	var ownJournal *journal.Store
	if _, journalled := store.(*journal.Store); !journalled {
		if record.Restoring {
			return nil, fmt.Errorf("%w: it is being restored; try again when that is done", metadata.ErrUnavailable)
		}
		ownJournal = journal.NewStore(journal.Config{
			Metadata: store, ClusterID: clusterID, Era: record.Era, Bookies: &journal.Remote{Pool: pool, Lookup: journal.AddressesIn(store)},
		})
		store = ownJournal
	}
	c := &Client{
		store: store, clusterID: clusterID, options: options, ids: cluster.NewIDs(store), budget: semaphore.NewWeighted(options.MaxBytesInFlight),
		reads: semaphore.NewWeighted(concurrentReads), ownJournal: ownJournal, pool: pool, polls: rpc.NewPool(clusterID, options.Credentials),
		peers: map[string]*peer{}, writers: map[*Writer]struct{}{},
	}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	go c.answerSummonses()
	return c, nil
}

// Close fails the writers still open, whose ledgers are left to recovery.
func (c *Client) Close() {
	c.stop(ErrClientClosed)
	if c.ownJournal != nil {
		_ = c.ownJournal.Close() // never fails
	}
	c.pool.Close()
	c.polls.Close()
}

// ClusterID is the identity of the cluster that the client belongs to.
func (c *Client) ClusterID() string { return c.clusterID }

// clusterFormat reads the cluster's format version until that is 2. It moves up while clients run, and never down.
func (c *Client) clusterFormat(ctx context.Context) (uint32, error) {
	if format := c.format.Load(); format >= cluster.Format2 {
		return format, nil
	}
	record, err := cluster.Read(ctx, c.store)
	if err != nil {
		return 0, err
	}
	c.format.Store(record.FormatVersion)
	return record.FormatVersion, nil
}

// Metadata is the store as the client uses it. Changes to Daybook's records must go through it, so
// that the bookies' journal has them. Once the metadata has been restored it fails, and so does the client.
func (c *Client) Metadata() metadata.Store { return c.store }

// DefaultQuorum is the quorum of a ledger created without one.
func (c *Client) DefaultQuorum() fencing.Quorum { return c.options.Quorum }

// List returns up to limit ledger ids above after, in order.
func (c *Client) List(ctx context.Context, after uint64, limit int) ([]uint64, error) {
	if err := c.store.Sync(ctx); err != nil {
		return nil, err
	}
	return cluster.Ledgers.List(ctx, c.store, after, limit)
}
