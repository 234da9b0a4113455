package lifecycle

import (
	"context"
	"errors"
	"io"
	"math"

	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/classify"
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
	view[R]
}

// NewCursor returns a cursor that sees all that was acknowledged before h was read.
// h must have been read behind the barrier.
func (c *Chains[R]) NewCursor(ctx context.Context, h catalog.Head[R], position, limit int64) (*Cursor[R], error) {
	cursor := &Cursor[R]{chains: c, subject: c.kind.Layout.Subject(h.Record.GetName()), position: position, limit: limit}
	if err := cursor.adopt(c.measure(ctx, h, limit)); err != nil {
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

// measure returns the view of h for a cursor that stops at limit.
func (c *Chains[R]) measure(ctx context.Context, h catalog.Head[R], limit int64) view[R] {
	v := view[R]{head: h, tail: tails.Empty}
	if limit > c.chainOf(h).End() {
		v.head, v.tail, v.tailErr = c.MeasureTail(ctx, h)
	}
	return v
}

// adopt reads by v from now on, provided that the cursor's position lies within its data.
func (c *Cursor[R]) adopt(v view[R]) error {
	chains := c.chains
	current := chains.chainOf(v.head)
	position := c.position
	if position == FromStart {
		position = current.Start
	}

	// An unrecoverable tail must not hide the chain, so that error waits until the cursor reaches the tail.
	if v.tailErr != nil && (!classify.IsUnrecoverable(v.tailErr) || position >= current.End()) {
		return v.tailErr
	}
	if position < current.Start {
		return chains.kind.ErrTruncated(c.subject.Name, position, current.Start)
	}
	if end := chains.End(v.head, v.tail); position > end {
		return chains.kind.ErrPastEnd(c.subject.Name, position, end)
	}

	c.position = position
	c.view = v
	return nil
}

func (c *Cursor[R]) reload(ctx context.Context) error {
	h, err := c.chains.Heads.Reread(ctx, c.head)
	if err != nil {
		return err
	}
	v := c.chains.measure(ctx, h, c.limit)
	v.changed = c.changed
	return c.adopt(v)
}

// Peek returns the next batch, of about 1 MiB and no more than most positions, without moving past it. Each piece
// is from one entry, and must not be changed. Peek returns io.EOF at the end of the range or of the data.
func (c *Cursor[R]) Peek(ctx context.Context, most int64) ([][]byte, error) {
	for tries := 0; c.position < c.end(); tries++ {
		batch, fetchErr := c.fetchBatch(ctx, most)
		if fetchErr == nil {
			return batch, nil
		}
		// A merge, truncation or deletion may have taken the ledger or a page away. Those all change
		// the head, so the failure means damage or an outage only if the head is unchanged.
		version := c.head.Version
		switch err := c.reload(ctx); {
		case err != nil:
			return nil, classify.Call(ctx, c.subject, err)
		case c.head.Version == version:
			return nil, classify.Call(ctx, c.subject, fetchErr)
		case tries >= maxTries:
			return nil, classify.Call(ctx, c.subject, errors.New("it keeps changing under the read; try again"))
		}
	}

	if c.tailErr != nil && c.position < c.limit {
		// The cursor has reached the tail. This fails unless the tail can be measured by now, or the chain has grown.
		if err := c.reload(ctx); err != nil {
			return nil, classify.Call(ctx, c.subject, err)
		}
		return c.Peek(ctx, most)
	}
	return nil, io.EOF
}

// Discard moves past the first n of the positions that Peek has returned.
func (c *Cursor[R]) Discard(n int64) { c.position += n }

func (c *Cursor[R]) fetchBatch(ctx context.Context, most int64) ([][]byte, error) {
	chains, v := c.chains, c.view
	at, err := chains.locate(ctx, v, c.position)
	if err != nil {
		return nil, err
	}
	at.Remaining = min(at.Remaining, c.end()-c.position, most)

	var batch [][]byte
	if hasWaited := v.changed != nil; hasWaited {
		batch, err = chains.followers.batchAt(ctx, at, func(ctx context.Context) ([][]byte, error) { return chains.readBatch(ctx, v, at) })
		batch = chains.prefix(batch, at.Remaining)
	} else {
		batch, err = chains.readBatch(ctx, v, at)
	}
	if errors.Is(err, io.EOF) {
		return nil, c.subject.Errorf(failure.ErrCorrupt, "ledger %d ends before %s %d", at.Ledger.ID, chains.kind.Unit, at.Offset)
	}
	return batch, err
}

// Wait returns when Peek may have more, or after some seconds without news. It returns
// io.EOF if there never will be more: at the end of the range, or of a sealed segment.
func (c *Cursor[R]) Wait(ctx context.Context) error {
	chains, known := c.chains, c.view
	switch {
	case c.position < c.end():
		return nil
	case c.position == c.limit || chains.chainOf(c.head).Sealed:
		return io.EOF
	}

	key := waitKey{
		name: c.subject.Name, headID: known.head.ID, version: known.head.Version,
		tail: chains.chainOf(known.head).TailLedger(), lastEntry: known.tail.LastEntry, watching: known.changed != nil,
	}
	next, err := chains.followers.waits.do(ctx, key, func(ctx context.Context) (view[R], error) { return chains.awaitNews(ctx, known) })
	if err == nil {
		err = c.adopt(next)
	}
	return classify.Call(ctx, c.subject, err)
}

// awaitNews returns the view that follows known: when the tail has grown or the head has changed, or after
// some seconds without news. If known has no watch on its head yet, it returns at once, with one.
func (c *Chains[R]) awaitNews(ctx context.Context, known view[R]) (view[R], error) {
	if known.changed != nil {
		tail, headIsCurrent := c.Tails.Await(ctx, known.changed, c.chainOf(known.head).Tail, known.tail)
		if headIsCurrent {
			known.tail = tail
			return known, nil
		}
	}

	// The watch is set before the head is read again, so that no change can fall between the two.
	changed, err := c.Heads.Watch(ctx, known.head.ID)
	if err != nil {
		return known, err
	}
	h, err := c.Heads.Reread(ctx, known.head)
	if err != nil {
		return known, err
	}
	next := c.measure(ctx, h, NoLimit)
	next.changed = changed
	return next, nil
}
