package storageledger

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/ledger"
)

// ToEnd is a length that reads all there is.
const ToEnd = math.MaxInt64

// Read passes the length bytes at offset to emit, in pieces of about 1 MiB that
// emit may keep. They are fewer only at the end of the segment. Any handle will
// do, and the owner is not disturbed. An error from emit is returned as it is.
func (s *Store) Read(ctx context.Context, handle Handle, offset, length int64, emit func([]byte) error) error {
	cursor, err := s.seek(ctx, handle, offset, length)
	for err == nil && cursor.offset < cursor.end {
		var data []byte
		if data, err = cursor.next(ctx); err == nil {
			if err := emit(data); err != nil {
				return err
			}
		}
	}
	return report(ctx, handle.Name, err)
}

// cursor reads a range of one snapshot of a segment.
type cursor struct {
	store       *Store
	head        head
	tail        TailState
	tailReader  *ledger.Reader
	offset, end int64
}

func (s *Store) seek(ctx context.Context, handle Handle, offset, length int64) (*cursor, error) {
	if offset < 0 || length < 0 {
		return nil, errorf(ErrInvalidArgument, handle.Name, "cannot read %d bytes at offset %d", length, offset)
	}
	c := &cursor{store: s, offset: offset, end: offset + min(length, ToEnd-offset)}
	var err error
	if c.head, err = s.readHead(ctx, handle.Name, handle.Incarnation); err != nil {
		return nil, err
	}
	if c.end > c.head.chainEnd() {
		if c.head, c.tail, err = s.measureTail(ctx, c.head); err != nil {
			return nil, err
		}
	}
	segmentEnd := c.head.chainEnd() + c.tail.Length
	if offset > segmentEnd {
		refusal := errorf(ErrOutOfRange, handle.Name, "offset %d is past its length, %d", offset, segmentEnd)
		refusal.Length, refusal.Offset = segmentEnd, offset
		return nil, refusal
	}
	c.end = min(c.end, segmentEnd)
	return c, nil
}

func (c *cursor) next(ctx context.Context) ([]byte, error) {
	reader, at, err := c.locate(ctx)
	if err != nil {
		return nil, err
	}
	length := min(at.Remaining, c.end-c.offset)
	entries, err := reader.ReadBytes(ctx, at.Offset, length)
	if errors.Is(err, io.EOF) {
		return nil, errorf(ErrCorrupt, c.head.Name, "ledger %d ends before byte %d", at.Ledger, at.Offset)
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

func (c *cursor) locate(ctx context.Context) (*ledger.Reader, chain.Position, error) {
	s := c.store
	if inTail := c.offset - c.head.chainEnd(); inTail >= 0 {
		at := chain.Position{Ledger: c.head.Tail.LedgerId, Offset: inTail, Remaining: c.tail.Length - inTail}
		var err error
		if c.tailReader == nil {
			c.tailReader, err = s.config.Ledgers.OpenAt(ctx, at.Ledger, c.tail.LastEntry)
		}
		return c.tailReader, at, err
	}
	at, err := s.pages.Find(ctx, c.head.Chain, c.offset-c.head.ChainOffset)
	if err != nil {
		return nil, at, err
	}
	reader, cached := s.readers.Get(at.Ledger)
	if !cached {
		if reader, err = s.config.Ledgers.Open(ctx, at.Ledger); err != nil {
			return nil, at, err
		}
		s.readers.Add(at.Ledger, reader)
	}
	return reader, at, nil
}
