// Package lifecycle is the life of a chain of ledgers, written once for segments and logs.
//
// A head names the closed ledgers (the chain) and at most one open ledger (the tail), which starts
// where the chain ends. The gateway that writes the tail is its holder. A tail goes through these steps:
//
//	no tail ──StartTail──▶ open, held by one gateway ──close or recover──▶ closed ──RecordTail──▶ in the chain
//
// Two rules make this safe. A ledger is linked as the tail, by compare-and-swap, before anything is
// written to it. And a tail leaves the head only once its ledger is closed, so that its length is
// final. Any gateway may close a tail by recovery, because all who recover a ledger find the same end.
//
// start.go starts a tail and decides when it rolls over, and spare.go has the next ledger ready by then. end.go
// measures and ends a tail. cursor.go reads, with batch.go, by the heads that views.go and load.go cache;
// followers.go and shared.go wait for more. truncate.go, delete.go and salvage.go are what their names say. Who owns
// a segment or log, and what a write is, differ between the two: packages storageledger and gateway/logs add that
// on top.
//
// A position is a byte offset in a segment, and a record's address in a log.
package lifecycle

import (
	"cmp"
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// maxTries bounds how often one call follows a head that keeps changing.
const maxTries = 8

// Backend is all the I/O that segments and logs do. The simulation supplies its own.
type Backend struct {
	Metadata metadata.Store
	Ledgers  ledgerapi.Client
	// Tails is how gateways ask each other about the tails that they hold. If it is nil, this
	// one cannot be asked. Others then recover its tails, which is safe but slower.
	Tails *tails.Table
}

// NewBackend returns the Backend of a real ledger client. table may be nil.
func NewBackend(client *ledger.Client, table *tails.Table) Backend {
	return Backend{Metadata: client.Metadata(), Ledgers: ledgerapi.Of(client), Tails: table}
}

// Chain is the part of a head that says where the data is. The heads of segments
// and of logs both have it, under other field names.
type Chain struct {
	// Links are the closed ledgers, of which the first starts at position Base.
	Links []*chain.Link
	Base  int64
	// Start is the first position that is not truncated. It is past Base only while it lies in the tail.
	Start int64
	// Tail is nil if no ledger is open. TailCount counts the tails that the head has had.
	Tail      *recordsv1.Tail
	TailCount int64
	// Sealed says that nothing can be appended. This package only reads it.
	Sealed bool
}

// End is the position at which the closed ledgers end, and the tail starts.
func (c Chain) End() int64 { return c.Base + chain.Length(c.Links) }

// TailLedger is the tail's ledger, or the zero Ref if there is no tail.
func (c Chain) TailLedger() ledgerref.Ref { return ledgerref.In(c.Tail) }

// Kind is what differs between the chains of segments and those of logs.
type Kind[R catalog.Record] struct {
	Layout catalog.Layout[R]
	// Unit is what positions count.
	Unit chain.Unit
	// Tag is the key under which a ledger's custom metadata names its segment or log.
	Tag string

	// Chain gets the chain from a record, and SetChain puts a changed one back.
	Chain    func(R) Chain
	SetChain func(R, Chain)
	// Placement returns the quorum and the pool of a record's new ledgers.
	Placement func(R) (quorum *recordsv1.Quorum, pool string)
	// ReadEnding finds out what the tail that a record names holds, once recovery has closed it.
	ReadEnding func(ctx context.Context, record R, tail ledgerapi.Reader) (Ending[R], error)

	// ErrTruncated and ErrPastEnd refuse a read at a position before the start, or past the end.
	ErrTruncated func(name string, position, start int64) error
	ErrPastEnd   func(name string, position, end int64) error
}

// Chains is one gateway's access to all chains of one Kind. It is safe for concurrent use.
// Except for NewCursor, its methods return the errors of the layers below, which callers pass to package classify.
type Chains[R catalog.Record] struct {
	Backend
	Heads *catalog.Catalog[R]
	Pages *chain.Pages
	// DefaultPool is the pool of a new segment or log that asks for none.
	DefaultPool string
	// Lifetime ends with Close. It is the context for work on tails, which must not be cut short when one
	// caller gives up.
	Lifetime context.Context

	stop      context.CancelFunc
	kind      Kind[R]
	readers   *tails.Readers
	views     *views[R]
	loads     loads
	followers *followers
	spares    spares
}

// New returns a Chains. An empty defaultPool stands for placement.DefaultPool. It does no I/O.
func New[R catalog.Record](backend Backend, kind Kind[R], defaultPool string) *Chains[R] {
	ctx, stop := context.WithCancel(context.Background())
	if backend.Tails == nil {
		backend.Tails = tails.NewPrivateTable(ctx, backend.Ledgers.ClusterID())
	}
	ids := cluster.NewIDs(backend.Metadata)
	views := newViews(kind.Chain)
	return &Chains[R]{
		Backend:     backend,
		Heads:       catalog.New(backend.Metadata, ids, kind.Layout, views),
		Pages:       chain.NewPages(backend.Metadata, ids),
		DefaultPool: cmp.Or(defaultPool, placement.DefaultPool),
		Lifetime:    ctx,
		stop:        stop,
		kind:        kind,
		readers:     tails.NewReaders(backend.Ledgers),
		views:       views,
		loads:       loads{running: map[uint64]*reload{}, watches: map[uint64]<-chan struct{}{}},
		followers:   newFollowers(),
		spares:      spares{byHead: map[uint64]*spare{}},
	}
}

// Close calls closeTails and then cancels Lifetime. If ctx ends before closeTails returns, Lifetime is cancelled at
// once, which cuts closeTails short.
func (c *Chains[R]) Close(ctx context.Context, closeTails func()) {
	defer c.stop()
	// AfterFunc works on another goroutine, so closeTails could still begin a change that it has no time to finish.
	if ctx.Err() != nil {
		c.stop()
	}
	cancelStop := context.AfterFunc(ctx, c.stop)
	defer cancelStop()
	closeTails()
	c.giveUpSpares()
}

func (c *Chains[R]) chainOf(h catalog.Head[R]) Chain { return c.kind.Chain(h.Record) }

// lengthOf returns how many positions a tail in that state has.
func (c *Chains[R]) lengthOf(tail tails.State) int64 {
	if c.kind.Unit == chain.Entries {
		return tail.LastEntry + 1
	}
	return tail.Length
}

// End returns the position after the last acknowledged data, given what MeasureTail returned.
func (c *Chains[R]) End(h catalog.Head[R], tail tails.State) int64 {
	return c.chainOf(h).End() + c.lengthOf(tail)
}

// Extend appends links to the chain in h, and unlinks whatever lies before the start. It is called
// from a catalog.Change, which must return the operations that Extend returns.
func (c *Chains[R]) Extend(ctx context.Context, h catalog.Head[R], links ...*chain.Link) ([]metadata.Op, error) {
	current := c.chainOf(h)
	edit := c.Pages.Edit(ctx, current.Links)
	edit.Append(links...)
	current.Base += edit.DropPrefix(current.Start-current.Base, c.kind.Unit)
	edited, ops, err := edit.Finish()
	if err != nil {
		return nil, c.Heads.UnlessStale(ctx, h, err)
	}
	current.Links = edited
	c.kind.SetChain(h.Record, current)
	return ops, nil
}
