package lifecycle

import (
	"context"
	"errors"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// A tail rolls over at this size or age, unless its segment sets another. A log can set only the size.
const (
	DefaultRolloverBytes = 256 << 20
	DefaultRolloverAge   = time.Hour
)

// rolloverPostponement is how long a tail goes on when the metadata store is away at its rollover.
const rolloverPostponement = 10 * time.Second

// closeGrace is how long the close of a tail waits for a replica that the ack quorum did not need. It is short,
// because writes wait meanwhile.
const closeGrace = 200 * time.Millisecond

// ErrChainMoved means that StartTail found the chain longer than its caller expected, or with another tail.
var ErrChainMoved = errors.New("another gateway has added to it; try again")

// TailOptions describe a new tail.
type TailOptions[R catalog.Record] struct {
	// Epoch is that of the owner for whom the tail is written.
	Epoch *recordsv1.Epoch
	// MayLink refuses, with an error, if the latest head no longer lets that owner write.
	MayLink func(latest catalog.Head[R]) error
	// Release is called when someone asks for the tail to be closed. It must not block.
	Release func()
}

// HeldTail is a tail that this gateway writes. When the caller has ended it, it must call Held.Drop.
type HeldTail[R catalog.Record] struct {
	// Head names this tail, and Base is the position at which the tail starts.
	Head   catalog.Head[R]
	Base   int64
	Writer ledgerapi.Writer
	// Held tells readers how much is acknowledged.
	Held *tails.Held

	chains         *Chains[R]
	started        time.Time
	postponedUntil time.Time
	// hasSpare is set once the next ledger has been asked for.
	hasSpare bool
}

// StartTail links a new ledger as the tail, where the chain in h ends. It fails with
// intents.ErrCollected if that took so long that the collector gave the ledger up.
func (c *Chains[R]) StartTail(ctx context.Context, h catalog.Head[R], options TailOptions[R]) (*HeldTail[R], error) {
	if writer := c.takeSpare(h.ID); writer != nil {
		if t, err := c.link(ctx, h, writer, options); !errors.Is(err, intents.ErrCollected) {
			return t, err
		}
	}
	writer, err := c.createLedger(ctx, h.Record)
	if err != nil {
		return nil, err
	}
	return c.link(ctx, h, writer, options)
}

func (c *Chains[R]) createLedger(ctx context.Context, record R) (ledgerapi.Writer, error) {
	quorum, pool := c.kind.Placement(record)
	options := ledger.CreateOptions{Quorum: cluster.QuorumOf(quorum), Pool: pool, CloseGrace: closeGrace}
	return intents.CreateLedger(ctx, c.Ledgers, options, c.kind.Tag, record.GetName())
}

// link makes a new ledger the tail, or else gives it up.
func (c *Chains[R]) link(ctx context.Context, h catalog.Head[R], writer ledgerapi.Writer, options TailOptions[R]) (_ *HeldTail[R], err error) {
	t := &HeldTail[R]{Base: c.chainOf(h).End(), Writer: writer, chains: c, started: time.Now()}
	c.readers.AddOwn(writer)
	// The tail is held before it is linked. Otherwise a reader could find a tail without a holder, and fence it.
	t.Held = c.Tails.Hold(writer, options.Release)

	t.Head, err = c.Heads.Update(ctx, h.Record.GetName(), h.ID, func(latest catalog.Head[R]) ([]metadata.Op, error) {
		current := c.chainOf(latest)
		if current.TailLedger() == writer.Ref() {
			return nil, catalog.ErrUnchanged // an attempt whose reply was lost has landed
		}
		if err := options.MayLink(latest); err != nil {
			return nil, err
		}
		if current.Tail != nil || current.End() != t.Base {
			return nil, ErrChainMoved
		}
		current.Tail = c.Tails.Tail(writer.Ref(), options.Epoch)
		current.TailCount++
		c.kind.SetChain(latest.Record, current)
		return []metadata.Op{intents.Link(writer.Ref().ID)}, nil
	})
	if err != nil {
		t.Held.Drop()
		intents.GiveUp(ctx, c.Metadata, writer)
		return nil, err
	}
	return t, nil
}

// IsDue reports whether a tail that holds size bytes should roll over before the next write. If that is not yet
// so but soon will be, it has the next ledger created in the background.
func (t *HeldTail[R]) IsDue(size, maxBytes int64, maxAge time.Duration) bool {
	now := time.Now()
	age := now.Sub(t.started)
	if size >= maxBytes || age >= maxAge {
		return now.After(t.postponedUntil)
	}
	if !t.hasSpare && isDueSoon(size, maxBytes, age, maxAge) {
		t.hasSpare = true
		t.chains.createSpare(t.Head)
	}
	return false
}

// MayRollOver reports whether the metadata store answers. If it does not, no next tail could be
// started, so appends had better go on in this one; IsDue then reports false for a while.
func (t *HeldTail[R]) MayRollOver(ctx context.Context) bool {
	if t.chains.Metadata.Sync(ctx) == nil {
		return true
	}
	t.postponedUntil = time.Now().Add(rolloverPostponement)
	return false
}
