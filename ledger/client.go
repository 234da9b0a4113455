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
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/metadata"
)

// Options tune a Client. The zero value is ready to use.
type Options struct {
	// Quorum is used for new ledgers that are created without one. The default is 3/3/2.
	Quorum fencing.Quorum
	// MaxBytesInFlight is the client's budget: the bytes of the entries, of all its writers together, that some
	// bookie has yet to acknowledge. Each entry counts 128 bytes more, for its bookkeeping. Appends wait while
	// the budget is used up, but not for long if that is due to a bookie which the quorum does not need: writers
	// then skip that bookie, and repair copies what it has missed. The budget must exceed the largest possible entry, and the default is 32 MiB.
	MaxBytesInFlight int64
	// BookieTimeout is how long a bookie may stay silent before it counts as
	// failed. The default is 5 seconds.
	BookieTimeout time.Duration
	// HedgeDelay is how long a read waits before it asks another replica too, as in BookKeeper's
	// speculative reads. The slow replica is then asked last for a while. The default is 50 milliseconds.
	HedgeDelay time.Duration
	// Tier1 makes bookies treat the client's adds like those of logs, which may use the disk space and the
	// memory that bookies reserve for logs.
	Tier1 bool
	// Credentials secure the connections to bookies in a cluster that uses TLS. The caller that they name needs
	// the right `bookie`; see docs/security.md.
	Credentials auth.Credentials
}

// Client creates, opens, recovers and deletes the ledgers of one cluster. It is safe for concurrent use, and all
// its writers and readers share its connections.
type Client struct {
	// store is always a journal.Store, which also copies each change to the bookies' journal.
	store metadata.Store
	// ownJournal is the same as store if NewClient made it, and Close must then close it. Otherwise it is nil.
	ownJournal *journal.Store
	clusterID  string
	options    Options
	ids        *cluster.IDs
	// budget enforces Options.MaxBytesInFlight, reads concurrentReads, and recoveries concurrentRecoveries.
	budget, reads, recoveries *semaphore.Weighted
	// polls has the connections for long polls, and pool those for all other calls. A connection allows only so
	// many streams, and waiting followers must not use up those that adds and reads need.
	pool, polls *rpc.Pool
	roster      *roster.Cache
	// starved counts the appends that wait for the budget, and starving wakes skipLaggards when one begins to.
	starved  atomic.Int64
	starving chan struct{}
	line     sendLine
	// format is the cluster's format version, as last read.
	format atomic.Uint32
	// ctx ends when Close calls stop.
	ctx  context.Context
	stop context.CancelCauseFunc

	mu sync.Mutex
	// peers is keyed by bookie id.
	peers map[string]*peer
	// writers has the writers that have not ended.
	writers map[*Writer]struct{}
	// rolloverRequests is the auditor's latest list, keyed by ledger id.
	rolloverRequests map[uint64]rollover.Request
}

// NewClient connects to the cluster whose metadata is in store, such as the result of zookeeper.Dial. ctx bounds
// only this call. Closing the client leaves store open.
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
	largestEntry := protocol.Cost(nil, nil) + MaxEntryBytes + MaxHeaderBytes
	if options.MaxBytesInFlight <= largestEntry || options.BookieTimeout < 0 || options.HedgeDelay < 0 {
		return nil, fmt.Errorf("%w: MaxBytesInFlight must exceed the largest entry, and no duration may be negative", ErrInvalid)
	}

	record, err := cluster.Read(ctx, store)
	if err != nil {
		return nil, err
	}
	clusterID := record.Id
	pool := rpc.NewPool(clusterID, options.Credentials)

	// Every change to the metadata must reach the journal. A server passes in its bookie's journal.Store, and
	// any other store is wrapped in a new one here.
	var ownJournal *journal.Store
	if _, journalled := store.(*journal.Store); !journalled {
		if record.Restoring {
			return nil, fmt.Errorf("%w: it is being restored; try again when that is done", metadata.ErrUnavailable)
		}
		ownJournal = journal.NewStore(journal.Config{
			Metadata: store, ClusterID: clusterID, Era: record.Era,
			Bookies: &journal.Remote{Pool: pool, Lookup: journal.AddressesIn(store)},
		})
		store = ownJournal
	}

	c := &Client{
		store:      store,
		ownJournal: ownJournal,
		clusterID:  clusterID,
		options:    options,
		ids:        cluster.NewIDs(store),
		budget:     semaphore.NewWeighted(options.MaxBytesInFlight),
		reads:      semaphore.NewWeighted(concurrentReads),
		recoveries: semaphore.NewWeighted(concurrentRecoveries),
		roster:     roster.NewCache(store),
		starving:   make(chan struct{}, 1),
		line:       sendLine{moved: make(chan struct{}, 1)},
		pool:       pool,
		polls:      rpc.NewPool(clusterID, options.Credentials),
		peers:      map[string]*peer{},
		writers:    map[*Writer]struct{}{},
	}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	go c.watchRolloverRequests()
	go c.skipLaggards()
	go c.line.serve(c.ctx)
	return c, nil
}

// Close closes the client's connections. Writers that are still open fail with ErrClientClosed, and their
// ledgers stay open until they are recovered.
func (c *Client) Close() {
	c.stop(ErrClientClosed)
	if c.ownJournal != nil {
		_ = c.ownJournal.Close() // never fails
	}
	c.pool.Close()
	c.polls.Close()
}

// ClusterID returns the id of the cluster that the client is connected to.
func (c *Client) ClusterID() string { return c.clusterID }

// clusterFormat returns the cluster's format version. An upgrade can raise the version while the client runs,
// but nothing lowers it. So each call reads it from the metadata store until it has seen format 2, the latest.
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

// Metadata returns the client's metadata store, which copies each change to the bookies' journal. Code that
// changes Daybook's records must use it rather than the store given to NewClient. After `ledgerctl metadata
// restore` this store fails, and so does the client: make a new one.
func (c *Client) Metadata() metadata.Store { return c.store }

// DefaultQuorum returns the quorum of a ledger created without one.
func (c *Client) DefaultQuorum() fencing.Quorum { return c.options.Quorum }

// List returns up to limit ledger ids above after, in ascending order. It includes the ledgers of logs and
// segments.
func (c *Client) List(ctx context.Context, after uint64, limit int) ([]uint64, error) {
	if err := c.store.Sync(ctx); err != nil {
		return nil, err
	}
	return cluster.Ledgers.List(ctx, c.store, after, limit)
}
