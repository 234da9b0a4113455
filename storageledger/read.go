package storageledger

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// ToEnd is a length that reads all there is.
const ToEnd = math.MaxInt64

// Cursor reads a range of a segment, and never disturbs the owner. It needs no
// closing, and is not safe for concurrent use.
type Cursor struct {
	store         *Store
	handle        Handle
	offset, limit int64

	head head
	// tail is measured only if the range reaches into it.
	tail       tails.State
	tailReader ledgerapi.Reader
	// stranded is set if the tail could not be measured. The bytes before it are read all the same.
	stranded bool
	// changed is closed when head may be out of date. Only Wait sets it.
	changed <-chan struct{}
}

// NewCursor is for the length bytes at offset. Any handle will do. The cursor
// sees every byte acknowledged before the call.
func (s *Store) NewCursor(ctx context.Context, handle Handle, offset, length int64) (*Cursor, error) {
	if offset < 0 || length < 0 {
		return nil, errorf(ErrInvalidArgument, handle.Name, "cannot read %d bytes at offset %d", length, offset)
	}
	c := &Cursor{store: s, handle: handle, offset: offset, limit: offset + min(length, ToEnd-offset)}
	if err := c.load(ctx); err != nil {
		return nil, failure.Segment(handle.Name).Report(ctx, err)
	}
	return c, nil
}

func (c *Cursor) load(ctx context.Context) error {
	h, err := c.store.readHead(ctx, c.handle.Name, c.handle.Incarnation)
	tail := tails.Empty
	stranded := false
	if err == nil && c.limit > h.chainEnd() {
		h, tail, err = c.store.measureTail(ctx, h)
		if stranded = catalog.IsStranded(err) && h.SegmentHead != nil && c.offset < h.chainEnd(); stranded {
			err = nil
		}
	}
	switch {
	case err != nil:
		return err
	case c.offset < h.StartOffset:
		return errTruncated(h, c.offset)
	case c.offset > h.chainEnd()+tail.Length:
		return errOutOfRange(h.Name, c.offset, h.chainEnd()+tail.Length)
	}
	c.head, c.tail, c.tailReader, c.stranded = h, tail, nil, stranded
	return nil
}

func (c *Cursor) end() int64 { return min(c.limit, c.head.chainEnd()+c.tail.Length) }

// Next returns up to about 1 MiB, which the caller may keep, or io.EOF at the
// end of the range or of the segment.
func (c *Cursor) Next(ctx context.Context) ([]byte, error) {
	for tries := 0; c.offset < c.end(); tries++ {
		data, err := c.fetch(ctx)
		if err == nil {
			return data, nil
		}
		// A merge, truncation or deletion may have taken the ledger away.
		version := c.head.version
		loadErr := c.load(ctx)
		if err = cmp.Or(loadErr, catalog.Overtaken(err, c.head.version != version, tries)); err != nil {
			return nil, failure.Segment(c.handle.Name).Report(ctx, err)
		}
	}
	if c.stranded && c.offset < c.limit {
		// This fails unless the tail can be measured by now, or the chain has grown.
		if err := c.load(ctx); err != nil {
			return nil, failure.Segment(c.handle.Name).Report(ctx, err)
		}
		return c.Next(ctx)
	}
	return nil, io.EOF
}

// Wait returns when Next may have more, or after some quiet seconds. It returns
// io.EOF at the end of the range, or of a sealed segment.
func (c *Cursor) Wait(ctx context.Context) (err error) {
	switch {
	case c.offset < c.end():
		return nil
	case c.offset == c.limit || c.head.Sealed:
		return io.EOF
	case c.changed != nil:
		var current bool
		if c.tail, current = c.store.tails.Await(ctx, c.changed, c.head.Tail, c.tail); current {
			return nil
		}
	}
	if c.changed, err = c.store.heads.Watch(ctx, c.head.id); err == nil {
		err = c.load(ctx)
	}
	if err != nil {
		c.changed = nil
	}
	return failure.Segment(c.handle.Name).Report(ctx, err)
}

func (c *Cursor) fetch(ctx context.Context) ([]byte, error) {
	reader, at, err := c.locate(ctx)
	if err != nil {
		return nil, err
	}
	length := min(at.Remaining, c.end()-c.offset)
	entries, err := reader.ReadBytes(ctx, at.Offset, length)
	if errors.Is(err, io.EOF) {
		return nil, errorf(ErrCorrupt, c.head.Name, "ledger %d ends before byte %d", at.Ledger.ID, at.Offset)
	} else if err != nil {
		return nil, err
	}
	payloads := make([][]byte, len(entries))
	for i, entry := range entries {
		payloads[i] = entry.Payload
	}
	data := bytes.Join(payloads, nil)[at.Offset-entries[0].Offset:]
	data = data[:min(int64(len(data)), length)]
	c.offset += int64(len(data))
	return data, nil
}

func (c *Cursor) locate(ctx context.Context) (reader ledgerapi.Reader, at chain.Position, err error) {
	if inTail := c.offset - c.head.chainEnd(); inTail >= 0 {
		at = chain.Position{Ledger: c.head.tailLedger(), Offset: inTail, Remaining: c.tail.Length - inTail}
		c.tailReader, err = c.store.readers.Tail(ctx, c.tailReader, at.Ledger, c.tail)
		return c.tailReader, at, err
	}
	if at, err = c.store.pages.Find(ctx, c.head.Chain, c.offset-c.head.ChainOffset); err == nil {
		reader, err = c.store.readers.Closed(ctx, at.Ledger)
	}
	return reader, at, err
}
