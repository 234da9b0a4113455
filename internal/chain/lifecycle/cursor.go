package lifecycle

import (
	"context"
	"errors"
	"io"
	"math"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

const (
	// FromStart is a position that stands for the first one that is not truncated.
	FromStart = -1
	// NoLimit stands for the position at which a cursor stops, and has it read to the end of the data.
	NoLimit = math.MaxInt64
)

// Cursor reads a range of a segment or log, from one ledger after another. It never changes the epoch,
// but it fences the tail if the holder is silent. Unlike Chains, it classifies its errors itself.
// It needs no closing, and is not safe for concurrent use.
type Cursor[R catalog.Record] struct {
	chains  *Chains[R]
	subject failure.Subject
	// The cursor reads from position up to and excluding limit.
	position, limit int64

	head catalog.Head[R]
	// tail is measured only if the range reaches past the chain.
	tail       tails.State
	tailReader ledgerapi.Reader
	// tailUnrecoverable is set if the tail could not be measured. The chain before it is read all the same.
	tailUnrecoverable bool
	// changed is closed when head may be out of date. It is nil until the first Wait.
	changed <-chan struct{}
}

// Fetch reads one batch from a ledger: at least one position and at most at.Remaining, from
// at.Offset on. It returns how many positions it has read, or io.EOF if the ledger ends before them.
type Fetch func(ledger ledgerapi.Reader, at chain.Position) (int64, error)

// NewCursor returns a cursor that sees all that was acknowledged before h was read.
// h must have been read behind the barrier.
func (c *Chains[R]) NewCursor(ctx context.Context, h catalog.Head[R], position, limit int64) (*Cursor[R], error) {
	cursor := &Cursor[R]{chains: c, subject: c.kind.Layout.Subject(h.Record.GetName()), position: position, limit: limit}
	if err := cursor.adopt(ctx, h); err != nil {
		return nil, classify.Call(ctx, cursor.subject, err)
	}
	return cursor, nil
}

// Position is where the next batch starts.
func (c *Cursor[R]) Position() int64 { return c.position }

// HeadID is the id of the head that the cursor reads.
func (c *Cursor[R]) HeadID() uint64 { return c.head.ID }

// end is where the cursor has to stop until it learns of more data.
func (c *Cursor[R]) end() int64 { return min(c.limit, c.chains.End(c.head, c.tail)) }

// adopt measures h and reads by it from now on, provided that the cursor's position lies within its data.
func (c *Cursor[R]) adopt(ctx context.Context, h catalog.Head[R]) error {
	chains := c.chains
	tail := tails.Empty
	var tailErr error
	if c.limit > chains.chainOf(h).End() {
		h, tail, tailErr = chains.MeasureTail(ctx, h)
	}
	current := chains.chainOf(h)
	position := c.position
	if position == FromStart {
		position = current.Start
	}

	// An unrecoverable tail must not hide the chain, so that error waits until the cursor reaches the tail.
	if tailErr != nil && (!classify.IsUnrecoverable(tailErr) || position >= current.End()) {
		return tailErr
	}
	if position < current.Start {
		return chains.kind.ErrTruncated(c.subject.Name, position, current.Start)
	}
	if end := chains.End(h, tail); position > end {
		return chains.kind.ErrPastEnd(c.subject.Name, position, end)
	}

	c.position = position
	c.head = h
	c.tail = tail
	c.tailReader = nil
	c.tailUnrecoverable = tailErr != nil
	return nil
}

func (c *Cursor[R]) reload(ctx context.Context) error {
	h, err := c.chains.Heads.Reread(ctx, c.head)
	if err != nil {
		return err
	}
	return c.adopt(ctx, h)
}

// Next has fetch read the next batch, and moves past it. It returns io.EOF at the end of the range or of the data.
func (c *Cursor[R]) Next(ctx context.Context, fetch Fetch) error {
	for tries := 0; c.position < c.end(); tries++ {
		fetchErr := c.fetchBatch(ctx, fetch)
		if fetchErr == nil {
			return nil
		}
		// A merge, truncation or deletion may have taken the ledger or a page away. Those all change
		// the head, so the failure means damage or an outage only if the head is unchanged.
		version := c.head.Version
		switch err := c.reload(ctx); {
		case err != nil:
			return classify.Call(ctx, c.subject, err)
		case c.head.Version == version:
			return classify.Call(ctx, c.subject, fetchErr)
		case tries >= maxTries:
			return classify.Call(ctx, c.subject, errors.New("it keeps changing under the read; try again"))
		}
	}

	if c.tailUnrecoverable && c.position < c.limit {
		// The cursor has reached the tail. This fails unless the tail can be measured by now, or the chain has grown.
		if err := c.reload(ctx); err != nil {
			return classify.Call(ctx, c.subject, err)
		}
		return c.Next(ctx, fetch)
	}
	return io.EOF
}

func (c *Cursor[R]) fetchBatch(ctx context.Context, fetch Fetch) error {
	reader, at, err := c.locate(ctx)
	if err != nil {
		return err
	}
	at.Remaining = min(at.Remaining, c.end()-c.position)
	read, err := fetch(reader, at)
	if errors.Is(err, io.EOF) {
		return c.subject.Errorf(failure.ErrCorrupt, "ledger %d ends before %s %d", at.Ledger.ID, c.chains.kind.Unit, at.Offset)
	}
	if err != nil {
		return err
	}
	c.position += read
	return nil
}

// locate opens the ledger that holds the cursor's position.
func (c *Cursor[R]) locate(ctx context.Context) (ledgerapi.Reader, chain.Position, error) {
	chains := c.chains
	current := chains.chainOf(c.head)
	if offset := c.position - current.End(); offset >= 0 {
		at := chain.Position{Ledger: current.TailLedger(), Offset: offset, Remaining: chains.lengthOf(c.tail) - offset}
		var err error
		c.tailReader, err = chains.readers.Tail(ctx, c.tailReader, at.Ledger, c.tail)
		return c.tailReader, at, err
	}

	at, err := chains.Pages.Find(ctx, current.Links, c.position-current.Base)
	if err != nil {
		return nil, at, err
	}
	reader, err := chains.readers.Closed(ctx, at.Ledger)
	return reader, at, err
}

// Wait returns when Next may have more, or after some seconds without news. It returns
// io.EOF if there never will be more: at the end of the range, or of a sealed segment.
func (c *Cursor[R]) Wait(ctx context.Context) error {
	current := c.chains.chainOf(c.head)
	switch {
	case c.position < c.end():
		return nil
	case c.position == c.limit || current.Sealed:
		return io.EOF
	case c.changed != nil:
		tail, headIsCurrent := c.chains.Tails.Await(ctx, c.changed, current.Tail, c.tail)
		if headIsCurrent {
			c.tail = tail
			return nil
		}
	}

	// The watch is set before the head is read again, so that no change can fall between the two.
	c.changed = nil
	changed, err := c.chains.Heads.Watch(ctx, c.head.ID)
	if err == nil {
		err = c.reload(ctx)
	}
	if err != nil {
		return classify.Call(ctx, c.subject, err)
	}
	c.changed = changed
	return nil
}
