package storageledger

import (
	"bytes"
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/tier2"
)

// ToEnd is a length that reads all there is.
const ToEnd = lifecycle.NoLimit

// Cursor reads a range of a segment, and never disturbs the owner. It needs no
// closing, and is not safe for concurrent use.
type Cursor struct {
	name   string
	cursor *lifecycle.Cursor[*recordsv1.SegmentHead]
	// peeked is how many of the bytes from the latest Peek have not been discarded.
	peeked int64
}

// NewCursor returns a cursor over the length bytes at offset. Any handle will do. The cursor sees every byte that
// was acknowledged before the call. It may miss a truncation or deletion that another Store has just made.
func (s *Store) NewCursor(ctx context.Context, handle tier2.Handle, offset, length int64) (*Cursor, error) {
	return s.NewCursorAfter(ctx, handle, offset, length, 0)
}

// NewCursorAfter is NewCursor for a caller that knows the segment to be truncated to knownStart, and must not miss
// that. For a segment that it knows to be deleted, it gives ToEnd.
func (s *Store) NewCursorAfter(ctx context.Context, handle tier2.Handle, offset, length, knownStart int64) (*Cursor, error) {
	if offset < 0 || length < 0 {
		return nil, errorf(tier2.ErrInvalidArgument, handle.Name, "cannot read %d bytes at offset %d", length, offset)
	}
	if handle.Incarnation == 0 {
		return nil, errorf(tier2.ErrNotFound, handle.Name, "the handle has no incarnation; open the segment to get one")
	}
	limit := offset + min(length, ToEnd-offset) // the sum must not overflow
	cursor, err := s.chains.NewCursor(ctx, lifecycle.Range{
		Name: handle.Name, ID: handle.Incarnation, From: offset, Limit: limit, KnownStart: knownStart,
	})
	if err != nil {
		return nil, err
	}
	return &Cursor{name: handle.Name, cursor: cursor}, nil
}

// Next returns up to about 1 MiB, which the caller may keep, or io.EOF at the
// end of the range or of the segment.
func (c *Cursor) Next(ctx context.Context) ([]byte, error) {
	pieces, err := c.Peek(ctx, ToEnd)
	if err != nil {
		return nil, err
	}
	defer c.Release()
	return bytes.Join(pieces, nil), c.Discard(c.peeked)
}

// ReadFull fills p, and allocates next to nothing. It returns how much it has read, and io.EOF if the range or the
// segment ends first.
func (c *Cursor) ReadFull(ctx context.Context, p []byte) (n int, _ error) {
	for n < len(p) {
		pieces, err := c.Peek(ctx, int64(len(p)-n))
		if err != nil {
			return n, err
		}
		for _, piece := range pieces {
			n += copy(p[n:], piece)
		}
		c.Release()
		if err := c.Discard(c.peeked); err != nil {
			return n, err
		}
	}
	return n, nil
}

// Prepare finds out whether there is more, if the cursor has read all that is known. That can take seconds in an outage.
// The other methods do it too, so only a caller that holds something scarce while it reads need call it first.
func (c *Cursor) Prepare(ctx context.Context) error { return c.cursor.Prepare(ctx) }

// Available returns how many bytes are known to lie ahead. Prepare may find more.
func (c *Cursor) Available() int64 { return c.cursor.Available() }

// Peek is like Next, but copies nothing and does not move the cursor. It returns at least one byte and no more
// than most, in pieces. The caller may keep them but must not change them, since other cursors may have them too.
func (c *Cursor) Peek(ctx context.Context, most int64) ([][]byte, error) {
	if most < 1 {
		return nil, errorf(tier2.ErrInvalidArgument, c.name, "cannot peek at %d bytes", most)
	}
	pieces, err := c.cursor.Peek(ctx, most)
	c.peeked = 0
	for _, piece := range pieces {
		c.peeked += int64(len(piece))
	}
	return pieces, err
}

// Release gives up the pieces from the latest Peek, so that their memory is used again. It is optional.
func (c *Cursor) Release() { c.cursor.Release() }

// Discard moves the cursor past the next n of the bytes that Peek has returned. It fails with
// tier2.ErrInvalidArgument if there are not so many.
func (c *Cursor) Discard(n int64) error {
	if n < 0 || n > c.peeked {
		return errorf(tier2.ErrInvalidArgument, c.name, "cannot discard %d bytes, with %d left from Peek", n, c.peeked)
	}
	c.peeked -= n
	c.cursor.Discard(n)
	return nil
}

// Wait returns when Next may have more, or after some seconds without news. It
// returns io.EOF at the end of the range, or of a sealed segment.
func (c *Cursor) Wait(ctx context.Context) error { return c.cursor.Wait(ctx) }
