package lifecycle

import (
	"context"
	"errors"
	"io"
	"math"

	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

const (
	// FromStart is a position that stands for the first one that is not truncated.
	FromStart = -1
	// NoLimit stands for the position at which a cursor stops, and has it read to the end of the data.
	NoLimit = math.MaxInt64
)

// Range says what a Cursor reads.
type Range struct {
	Name string
	// ID is that of the head, or 0 for whichever has the name now.
	ID uint64
	// The cursor reads from From up to and excluding Limit.
	From, Limit int64
	// KnownStart is a position to which the caller knows the data to be truncated. No view from before that is used.
	KnownStart int64
}

// Cursor reads a range of a segment or log, from one ledger after another. It never changes the epoch,
// but it fences the tail if the holder has gone. Unlike Chains, it classifies its errors itself.
// It needs no closing, and is not safe for concurrent use.
//
// A cursor begins with a cached view, and reads what that covers without asking anyone. Only "there is no more"
// needs to be confirmed: by the tail's holder if it can show that it is not fenced, and otherwise by the
// metadata store.
type Cursor[R catalog.Record] struct {
	chains  *Chains[R]
	subject failure.Subject
	// The cursor reads from position up to and excluding limit.
	position, limit int64
	view            view
	// confirmed is set once view is known to cover all that was acknowledged before the cursor was made.
	confirmed bool
	// following is set once the cursor has waited.
	following bool
	// loan has the pooled memory of the latest batch.
	loan rpc.Loan
}

// NewCursor returns a cursor that sees all that was acknowledged before the call.
func (c *Chains[R]) NewCursor(ctx context.Context, r Range) (*Cursor[R], error) {
	cursor := &Cursor[R]{chains: c, subject: c.kind.Layout.Subject(r.Name), position: r.From, limit: r.Limit}
	if err := cursor.begin(ctx, r); err != nil {
		return nil, classify.Call(ctx, cursor.subject, err)
	}
	return cursor, nil
}

func (c *Cursor[R]) begin(ctx context.Context, r Range) error {
	chains := c.chains
	v, usable := chains.cached(ctx, r.Name, r.ID)
	usable = usable && v.Start >= r.KnownStart
	// A name must be resolved exactly. An unfenced tail shows that its head still exists, and so still has its name.
	if usable && r.ID == 0 {
		v, c.confirmed = chains.prove(ctx, v)
		usable = c.confirmed
	}
	if !usable {
		id, err := chains.Heads.Resolve(ctx, r.Name, r.ID)
		if err != nil {
			return err
		}
		asked := v
		_, v, err = chains.load(ctx, r.Name, id, false)
		if err != nil {
			return err
		}
		if asked.TailLedger() == v.TailLedger() {
			v.holderGoneAt = asked.holderGoneAt
		}
		c.confirmed = v.Tail == nil
	}

	c.view = v
	if c.positionIn(v) > chains.endOf(v) {
		if err := c.confirm(ctx); err != nil {
			return err
		}
	}
	return c.checkPosition()
}

// Position is where the next batch starts.
func (c *Cursor[R]) Position() int64 { return c.position }

// HeadID is the id of the head that the cursor reads.
func (c *Cursor[R]) HeadID() uint64 { return c.view.id }

// endOf returns the position at which the data that v covers ends.
func (c *Chains[R]) endOf(v view) int64 { return v.End() + c.lengthOf(v.tail) }

// end is where the cursor has to stop until it learns of more data.
func (c *Cursor[R]) end() int64 { return min(c.limit, c.chains.endOf(c.view)) }

// positionIn returns the cursor's position, with FromStart resolved by v.
func (c *Cursor[R]) positionIn(v view) int64 {
	if c.position == FromStart {
		return v.Start
	}
	return c.position
}

// checkPosition refuses a position that is truncated or past the end.
func (c *Cursor[R]) checkPosition() error {
	kind, start := c.chains.kind, c.view.Start
	c.position = c.positionIn(c.view)
	if c.position < start {
		return kind.ErrTruncated(c.subject.Name, c.position, start)
	}
	if end := c.chains.endOf(c.view); c.position > end {
		return kind.ErrPastEnd(c.subject.Name, c.position, end)
	}
	return nil
}

// confirm brings the view up to all that was acknowledged before the call.
func (c *Cursor[R]) confirm(ctx context.Context) error {
	if !c.confirmed {
		c.view, c.confirmed = c.chains.prove(ctx, c.view)
	}
	if c.confirmed {
		return nil
	}
	return c.reload(ctx)
}

// reload reads by the latest head from now on. It measures the tail only if the range reaches that.
func (c *Cursor[R]) reload(ctx context.Context) error {
	chains := c.chains
	h, err := chains.Heads.Read(ctx, c.view.name, c.view.id)
	if err != nil {
		return err
	}
	v := chains.views.of(h)
	if c.limit > v.End() {
		v, err = chains.measure(ctx, h, c.view)
	}
	v.changed = c.view.changed
	return c.adopt(v, err)
}

// adopt takes the outcome of a measurement. An unrecoverable tail must not hide the chain before it, so that error
// waits until the cursor reaches the tail, and tries again.
func (c *Cursor[R]) adopt(v view, measureErr error) error {
	if measureErr != nil && (!classify.IsUnrecoverable(measureErr) || c.positionIn(v) >= v.End()) {
		return measureErr
	}
	c.view = v
	c.confirmed = measureErr == nil
	return c.checkPosition()
}

// Peek returns the next batch, of about 1 MiB and no more than most positions, without moving past it. Each piece
// is from one entry, and must not be changed. Peek returns io.EOF at the end of the range or of the data.
func (c *Cursor[R]) Peek(ctx context.Context, most int64) ([][]byte, error) {
	c.loan = rpc.Loan{} // an earlier batch that was not released is the caller's to keep
	for range maxTries {
		if err := c.Prepare(ctx); err != nil {
			return nil, err
		}
		if c.position >= c.end() {
			return nil, io.EOF
		}
		batch, fetchErr := c.fetchBatch(ctx, most)
		if fetchErr == nil {
			return batch, nil
		}
		// A merge, truncation or deletion may have taken the ledger or a page away. Those all change
		// the head, so the failure means damage or an outage only if the head is unchanged.
		failed := c.view
		if err := c.reload(ctx); err != nil {
			return nil, classify.Call(ctx, c.subject, err)
		}
		if c.view.hasSameHead(failed) {
			return nil, classify.Call(ctx, c.subject, fetchErr)
		}
	}
	return nil, classify.Call(ctx, c.subject, errors.New("it keeps changing under the read; try again"))
}

// Prepare confirms the view if the cursor has read all that it covers, and wants more. That can take seconds in an
// outage. Peek and Wait do it too, so only a caller that holds something scarce during Peek need call it first.
func (c *Cursor[R]) Prepare(ctx context.Context) error {
	if c.position < c.end() || c.position == c.limit {
		return nil
	}
	return classify.Call(ctx, c.subject, c.confirm(ctx))
}

// Available returns how many positions are known to lie ahead.
func (c *Cursor[R]) Available() int64 { return max(0, c.end()-c.position) }

// Release lets the memory of the latest batch be used again, after which its pieces must not be used. It is optional.
func (c *Cursor[R]) Release() { c.loan.Release() }

// Discard moves past the first n of the positions that Peek has returned.
func (c *Cursor[R]) Discard(n int64) { c.position += n }

func (c *Cursor[R]) fetchBatch(ctx context.Context, most int64) ([][]byte, error) {
	chains, v := c.chains, c.view
	at, err := chains.locate(ctx, v, c.position)
	if err != nil {
		return nil, err
	}
	at.Remaining = min(at.Remaining, c.Available(), most)

	var batch [][]byte
	if c.following {
		batch, err = chains.followers.batchAt(ctx, at, func(ctx context.Context) ([][]byte, error) { return chains.readBatch(ctx, v, at) })
		batch = chains.prefix(batch, at.Remaining)
	} else {
		batch, err = chains.readBatch(c.loan.Attach(ctx), v, at)
	}
	if errors.Is(err, io.EOF) {
		return nil, c.subject.Errorf(failure.ErrCorrupt, "ledger %d ends before %s %d", at.Ledger.ID, chains.kind.Unit, at.Offset)
	}
	return batch, err
}

// Wait returns when Peek may have more, or after some seconds without news. It returns
// io.EOF if there never will be more: at the end of the range, or of a sealed segment.
func (c *Cursor[R]) Wait(ctx context.Context) error {
	if err := c.Prepare(ctx); err != nil {
		return err
	}
	chains, known := c.chains, c.view
	switch {
	case c.position < c.end():
		return nil
	case c.position == c.limit || known.Sealed:
		return io.EOF
	}

	c.following = true
	key := waitKey{
		name: known.name, headID: known.id, version: known.version,
		tail: known.TailLedger(), lastEntry: known.tail.LastEntry, watching: known.isWatched(),
	}
	next, err := chains.followers.waits.do(ctx, key, func(ctx context.Context) (view, error) { return chains.awaitNews(ctx, known) })
	return classify.Call(ctx, c.subject, c.adopt(next, err))
}
