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
	"github.com/daybook-storage/daybook/metadata"
)

// A tail rolls over at this size or age, unless its segment sets another. A log can set only the size.
const (
	DefaultRolloverBytes = 256 << 20
	DefaultRolloverAge   = time.Hour
)

// rolloverPostponement is how long a tail goes on when the metadata store is away at its rollover.
const rolloverPostponement = 10 * time.Second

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

	metadata       metadata.Store
	started        time.Time
	postponedUntil time.Time
}

// StartTail creates a ledger and links it as the tail, where the chain in h ends. It fails
// with intents.ErrCollected if that took so long that the collector gave the ledger up.
func (c *Chains[R]) StartTail(ctx context.Context, h catalog.Head[R], options TailOptions[R]) (*HeldTail[R], error) {
	name := h.Record.GetName()
	quorum, pool := c.kind.Placement(h.Record)
	writer, err := intents.CreateLedger(ctx, c.Ledgers, quorum, pool, c.kind.Tag, name)
	if err != nil {
		return nil, err
	}
	t := &HeldTail[R]{Base: c.chainOf(h).End(), Writer: writer, metadata: c.Metadata, started: time.Now()}
	// The tail is held before it is linked. Otherwise a reader could find a tail without a holder, and fence it.
	t.Held = c.Tails.Hold(writer.Ref(), options.Release)

	t.Head, err = c.Heads.Update(ctx, name, h.ID, func(latest catalog.Head[R]) ([]metadata.Op, error) {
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

// IsDue reports whether a tail that holds size bytes should roll over before the next write.
func (t *HeldTail[R]) IsDue(size, maxBytes int64, maxAge time.Duration) bool {
	now := time.Now()
	return (size >= maxBytes || now.Sub(t.started) >= maxAge) && now.After(t.postponedUntil)
}

// MayRollOver reports whether the metadata store answers. If it does not, no next tail could be
// started, so appends had better go on in this one; IsDue then reports false for a while.
func (t *HeldTail[R]) MayRollOver(ctx context.Context) bool {
	if t.metadata.Sync(ctx) == nil {
		return true
	}
	t.postponedUntil = time.Now().Add(rolloverPostponement)
	return false
}
