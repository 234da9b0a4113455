package tier1

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// StoreConfig connects a Store. Metadata and Ledgers are required.
type StoreConfig struct {
	Metadata metadata.Store
	Ledgers  *ledger.Client
	// Pool is the default for new logs.
	Pool string
	// Tails is set by Daybook's server. Without it, a read through another Store
	// recovers the ledger that this one writes, which is safe but slower.
	Tails *tails.Table
	// Backend is set by Daybook's simulation, in place of Ledgers.
	Backend ledgerapi.Client
}

// Store is one gateway's view of a cluster's logs. It is safe for concurrent use.
type Store struct {
	config  StoreConfig
	ledgers ledgerapi.Client
	heads   *catalog.Catalog[*recordsv1.LogHead]
	pages   *chain.Pages
	readers *tails.Readers
	tails   *tails.Table
	// ctx bounds the closing of ledgers, which no one caller owns.
	ctx  context.Context
	stop context.CancelFunc

	mu sync.Mutex
	// appenders is nil once the Store is closed.
	appenders map[*Appender]struct{}
}

// NewStore returns a Store. It does no I/O.
func NewStore(config StoreConfig) *Store {
	ids := cluster.NewIDs(config.Metadata)
	config.Pool = cmp.Or(config.Pool, placement.DefaultPool)
	ctx, stop := context.WithCancel(context.Background())
	ledgers := cmp.Or(config.Backend, ledgerapi.Of(config.Ledgers))
	return &Store{
		config: config, ledgers: ledgers, heads: catalog.New[*recordsv1.LogHead](config.Metadata, ids, cluster.Logs, cluster.LogNames, failure.Log),
		pages: chain.NewPages(config.Metadata, ids), readers: tails.NewReaders(ledgers),
		tails: tails.OrPrivate(ctx, config.Tails, ledgers.ClusterID()), ctx: ctx, stop: stop, appenders: map[*Appender]struct{}{},
	}
}

// Close ends every Appender. The ledgers that are not closed when ctx ends are
// left for the next gateway to recover.
func (s *Store) Close(ctx context.Context) {
	defer s.stop()
	defer context.AfterFunc(ctx, s.stop)()
	s.mu.Lock()
	appenders := slices.Collect(maps.Keys(s.appenders))
	s.appenders = nil
	s.mu.Unlock()
	var closing sync.WaitGroup
	for _, a := range appenders {
		closing.Go(func() { a.end(a.log.ShuttingDown()) })
	}
	closing.Wait()
}

// Info sees every acknowledged record and never changes the owner.
func (s *Store) Info(ctx context.Context, name string) (info Info, err error) {
	h, err := s.heads.Find(ctx, name, 0)
	if err == nil {
		info, err = s.describe(ctx, h)
	}
	return info, failure.Log(name).Report(ctx, err)
}

func (s *Store) describe(ctx context.Context, h head) (Info, error) {
	h, tail, err := s.measureTail(ctx, h)
	if err != nil {
		return Info{}, err
	}
	return infoAt(h, tail), nil
}

func infoAt(h head, tail tails.State) Info {
	r := h.Record
	return Info{
		Name: r.Name, Incarnation: h.ID, Epoch: r.Epoch, FirstAddress: r.FirstAddress, NextAddress: nextAddress(h, tail), Disabled: r.Disabled,
		Quorum: cluster.QuorumOf(r.Quorum), Pool: r.Pool, Ledgers: chain.Extents(r.Chain) + min(1, tail.LastEntry+1), Created: time.UnixMilli(r.CreatedUnixMs),
		RolloverBytes: r.RolloverBytes,
	}
}

// List describes, in order, up to limit logs whose names start with prefix and
// sort above after. A limit of 0 means the most there can be, 1,000. next is the
// following page's after, or empty on the last.
func (s *Store) List(ctx context.Context, prefix, after string, limit int) (page []Info, next string, err error) {
	page, next, err = catalog.List(ctx, s.heads, prefix, after, limit, s.describe, func(name string, h head) Info {
		info := infoAt(h, tails.Empty)
		info.Name, info.NextAddress = name, -1
		return info
	})
	return page, next, failure.Log(prefix).Report(ctx, err)
}
