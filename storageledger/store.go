// Package storageledger chains ledgers into segments: named, append-only files
// with one owner at a time. A Store is one gateway's view of them; any number
// of Stores serve the same segments. Package tier2 puts it behind gRPC.
package storageledger

import (
	"cmp"
	"context"
	"sync"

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

// Config connects a Store.
type Config struct {
	// Ledgers is required. The Store keeps its records in the same metadata store.
	Ledgers *ledger.Client
	// Pool is the default for new segments.
	Pool string
	// Tails is set by Daybook's server. Without it, other Stores cannot ask this
	// one about the ledgers that it writes. They recover them instead, which is
	// safe but slower.
	Tails *tails.Table
	// Backend and Metadata are set by Daybook's simulation, in place of Ledgers.
	Metadata metadata.Store
	Backend  ledgerapi.Client
}

// Store is safe for concurrent use.
type Store struct {
	config  Config
	ledgers ledgerapi.Client
	heads   *catalog.Catalog[*recordsv1.SegmentHead]
	pages   *chain.Pages
	tails   *tails.Table
	readers *tails.Readers

	// ctx bounds the work of holders, which no one caller owns.
	ctx     context.Context
	stop    context.CancelFunc
	working sync.WaitGroup

	// mu also guards the shared fields of every holder and tail.
	mu      sync.Mutex
	holders map[holderKey]*holder
	closed  bool
}

// New returns a Store. It does no I/O.
func New(config Config) *Store {
	if config.Ledgers != nil {
		config.Metadata = config.Ledgers.Metadata()
	}
	ids := cluster.NewIDs(config.Metadata)
	config.Pool = cmp.Or(config.Pool, placement.DefaultPool)
	ledgers := cmp.Or(config.Backend, ledgerapi.Of(config.Ledgers))
	s := &Store{
		config: config, ledgers: ledgers,
		heads: catalog.New[*recordsv1.SegmentHead](config.Metadata, ids, cluster.Segments, cluster.SegmentNames, failure.Segment),
		pages: chain.NewPages(config.Metadata, ids), readers: tails.NewReaders(ledgers), holders: map[holderKey]*holder{},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.tails = tails.OrPrivate(s.ctx, config.Tails, ledgers.ClusterID())
	return s
}

// Close refuses further writes and closes the tails that this Store holds. What
// is not done when ctx ends is left for the next gateway to recover.
func (s *Store) Close(ctx context.Context) {
	defer s.stop()
	defer context.AfterFunc(ctx, s.stop)()
	s.mu.Lock()
	s.closed = true
	for _, h := range s.holders {
		h.wake()
	}
	s.mu.Unlock()
	s.working.Wait()
}
