// Package ledger writes and reads ledgers: append-only sequences of entries,
// each with one writer for life, replicated over an ensemble of bookies.
// It talks to the metadata store and the bookies directly.
package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/semaphore"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/summons"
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
	store     metadata.Store
	clusterID string
	options   Options
	ids       *cluster.IDs
	budget    *semaphore.Weighted
	reads     *semaphore.Weighted
	// Long polls have their own connections, whose streams they may use up.
	pool, polls *rpc.Pool
	listing     recent[listing]
	// ctx ends with the client.
	ctx  context.Context
	stop context.CancelCauseFunc

	mu        sync.Mutex
	peers     map[string]*peer
	writers   map[uint64]*Writer
	summonses map[uint64]summons.Summons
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
	clusterID, err := cluster.ID(ctx, store)
	if err != nil {
		return nil, err
	}
	c := &Client{
		store: store, clusterID: clusterID, options: options, ids: cluster.NewIDs(store), budget: semaphore.NewWeighted(options.MaxBytesInFlight),
		reads: semaphore.NewWeighted(concurrentReads), pool: rpc.NewPool(clusterID, options.Credentials), polls: rpc.NewPool(clusterID, options.Credentials),
		peers: map[string]*peer{}, writers: map[uint64]*Writer{},
	}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	go c.answerSummonses()
	return c, nil
}

// Close fails the writers still open, whose ledgers are left to recovery.
func (c *Client) Close() {
	c.stop(ErrClientClosed)
	c.pool.Close()
	c.polls.Close()
}

// ClusterID is the identity of the cluster that the client belongs to.
func (c *Client) ClusterID() string { return c.clusterID }

// DefaultQuorum is the quorum of a ledger created without one.
func (c *Client) DefaultQuorum() fencing.Quorum { return c.options.Quorum }

// CreateOptions describe a new ledger.
type CreateOptions struct {
	// Quorum defaults to the client's.
	Quorum fencing.Quorum
	// Pool is where its bookies are chosen from. The default is "default".
	Pool string
	// Custom is stored with the ledger for its users, up to MaxCustomBytes.
	Custom map[string][]byte
	// Alongside, if set, gives nodes to create in the ledger's own transaction,
	// so that neither exists without the other.
	Alongside func(id uint64) map[string][]byte
}

// Create makes an empty ledger and returns its writer.
func (c *Client) Create(ctx context.Context, options CreateOptions) (*Writer, error) {
	if err := validateCustom(options.Custom); err != nil {
		return nil, err
	}
	quorum, pool := cmp.Or(options.Quorum, c.options.Quorum), cmp.Or(options.Pool, cluster.DefaultPool)
	ensemble, err := c.newEnsemble(ctx, quorum, pool)
	if err != nil {
		return nil, err
	}
	id, err := c.ids.Next(ctx)
	if err != nil {
		return nil, err
	}
	record := &recordsv1.Ledger{
		FormatVersion: cluster.FormatVersion, Id: id, Quorum: cluster.QuorumRecord(quorum), State: protocol.Open,
		Fragments: []*recordsv1.Fragment{protocol.NewFragment(0, 0, ensemble)},
		Custom:    options.Custom, Pool: pool, CreatedUnixMs: time.Now().UnixMilli(),
	}
	ops := []metadata.Op{metadata.Create(cluster.Ledgers.Path(id), cluster.Encode(record))}
	if options.Alongside != nil {
		for path, data := range options.Alongside(id) {
			ops = append(ops, metadata.Create(path, data))
		}
	}
	// The id is ours alone, so a record that exists is an earlier attempt's.
	_, err = cluster.Retry(ctx, func() (struct{}, error) { return struct{}{}, cluster.Commit(ctx, c.store, ops...) })
	if failed, ok := errors.AsType[*metadata.OpError](err); err != nil && (!ok || failed.Index != 0 || !errors.Is(err, metadata.ErrExists)) {
		return nil, fmt.Errorf("create ledger: %w", err)
	}
	// Decoded afresh, so that the writer shares no map with the caller.
	if err := cluster.Decode(ops[0].Data, record); err != nil {
		return nil, err
	}
	return newWriter(c, record), nil
}

func validateCustom(custom map[string][]byte) error {
	size := 0
	for key, value := range custom {
		if !utf8.ValidString(key) {
			return fmt.Errorf("%w: custom metadata key %q is not UTF-8", ErrInvalid, key)
		}
		size += len(key) + len(value)
	}
	if size > MaxCustomBytes {
		return fmt.Errorf("%w: %d bytes of custom metadata, and the limit is %d", ErrTooLarge, size, MaxCustomBytes)
	}
	return nil
}

// List returns up to limit ledger ids above after, in order.
func (c *Client) List(ctx context.Context, after uint64, limit int) ([]uint64, error) {
	if err := c.store.Sync(ctx); err != nil {
		return nil, err
	}
	return cluster.Ledgers.List(ctx, c.store, after, limit)
}
