package tier1

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// Cursor reads a log, and never disturbs the owner. It needs no closing, and is
// not safe for concurrent use.
type Cursor struct {
	store   *Store
	address int64

	head       head
	tail       tails.State
	tailReader ledgerapi.Reader
	// stranded is set if the tail could not be measured. The records before it are read all the same.
	stranded bool
	// changed is closed when head may be out of date. Only Wait sets it.
	changed <-chan struct{}
}

// NewCursor starts at an address, or for 0 at the truncation point. It sees every
// record acknowledged before the call. An incarnation of 0 stands for whichever
// log has the name now.
func (s *Store) NewCursor(ctx context.Context, name string, incarnation uint64, from int64) (*Cursor, error) {
	if from < 0 {
		return nil, failure.Log(name).Errorf(ErrInvalidArgument, "an address cannot be %d", from)
	}
	c := &Cursor{store: s, address: from}
	h, err := s.heads.Find(ctx, name, incarnation)
	if err == nil {
		err = c.adopt(ctx, h)
	}
	if err != nil {
		return nil, failure.Log(name).Report(ctx, err)
	}
	return c, nil
}

func (c *Cursor) adopt(ctx context.Context, h head) error {
	h, tail, err := c.store.measureTail(ctx, h)
	stranded := catalog.IsStranded(err) && h.Record != nil && cmp.Or(c.address, h.Record.FirstAddress) < chainEnd(h)
	if err != nil && !stranded {
		return err
	}
	switch first, next := h.Record.FirstAddress, nextAddress(h, tail); {
	case c.address == 0:
		c.address = first
	case c.address < first:
		refusal := subject(h).Errorf(ErrTruncated, "address %d is gone; it starts at %d", c.address, first)
		refusal.Offset, refusal.Start = c.address, first
		return refusal
	case c.address > next:
		return errOutOfRange(h, c.address, next)
	}
	c.head, c.tail, c.tailReader, c.stranded = h, tail, nil, stranded
	return nil
}

func (c *Cursor) reload(ctx context.Context) error {
	h, err := c.store.reread(ctx, c.head)
	if err != nil {
		return err
	}
	return c.adopt(ctx, h)
}

func (c *Cursor) atEnd() bool { return c.address >= nextAddress(c.head, c.tail) }

// Next returns the next records, about 1 MiB at most unless one is larger, or io.EOF.
func (c *Cursor) Next(ctx context.Context) ([]Record, error) {
	for tries := 0; !c.atEnd(); tries++ {
		records, err := c.fetch(ctx)
		if err == nil {
			c.address += int64(len(records))
			return records, nil
		}
		// A truncation or deletion may have taken the ledger or a page away.
		version := c.head.Version
		reloadErr := c.reload(ctx)
		if err = cmp.Or(reloadErr, catalog.Overtaken(err, c.head.Version != version, tries)); err != nil {
			return nil, subject(c.head).Report(ctx, err)
		}
	}
	if c.stranded {
		// This fails unless the tail can be measured by now, or the chain has grown.
		if err := c.reload(ctx); err != nil {
			return nil, subject(c.head).Report(ctx, err)
		}
		return c.Next(ctx)
	}
	return nil, io.EOF
}

// Wait returns when Next may have more, or after some quiet seconds.
func (c *Cursor) Wait(ctx context.Context) error {
	current := !c.atEnd()
	if !current && c.changed != nil {
		c.tail, current = c.store.tails.Await(ctx, c.changed, c.head.Record.Tail, c.tail)
	}
	if current {
		return nil
	}
	changed, err := c.store.heads.Watch(ctx, c.head.ID)
	if c.changed = nil; err == nil {
		err = c.reload(ctx)
	}
	if err == nil {
		c.changed = changed
	}
	return subject(c.head).Report(ctx, err)
}

func (c *Cursor) fetch(ctx context.Context) ([]Record, error) {
	reader, at, err := c.locate(ctx)
	if err != nil {
		return nil, err
	}
	entries, err := reader.Read(ctx, at.Offset, at.Offset+at.Remaining-1)
	if errors.Is(err, io.EOF) {
		return nil, subject(c.head).Errorf(ErrCorrupt, "ledger %d ends before entry %d", at.Ledger.ID, at.Offset)
	}
	var records []Record
	for i, size := 0, 0; i < len(entries) && size < batchBytes; i++ {
		records, size = append(records, Record{Address: c.address + int64(i), Data: entries[i].Payload}), size+len(entries[i].Payload)
	}
	return records, err
}

func (c *Cursor) locate(ctx context.Context) (reader ledgerapi.Reader, at chain.Position, err error) {
	s, h := c.store, c.head.Record
	if entry := c.address - chainEnd(c.head); entry >= 0 {
		c.tailReader, err = s.readers.Tail(ctx, c.tailReader, tailLedger(c.head), c.tail)
		return c.tailReader, chain.Position{Ledger: tailLedger(c.head), Offset: entry, Remaining: c.tail.LastEntry + 1 - entry}, err
	}
	if at, err = s.pages.Find(ctx, h.Chain, c.address-h.ChainAddress); err == nil {
		reader, err = s.readers.Closed(ctx, at.Ledger)
	}
	return reader, at, err
}
