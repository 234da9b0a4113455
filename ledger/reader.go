package ledger

import (
	"context"
	"fmt"
	"io"
	"math"
	"sync"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// Entry is one verified record of a ledger.
type Entry struct {
	ID int64
	// Offset is the sum of the earlier entries' payload lengths.
	Offset  int64
	Header  []byte
	Payload []byte
}

// Reader reads a ledger's confirmed entries. It is safe for concurrent use and
// needs no closing.
type Reader struct {
	client *Client
	ledger ledgerref.Ref

	mu     sync.Mutex
	record *recordsv1.Ledger
	// confirmed is where reads stop. Bookies may hold entries past it that will
	// never be part of the ledger.
	confirmed int64
	// changed is closed when record may be out of date. Only Follow sets it.
	changed <-chan struct{}
}

// Open opens a ledger without disturbing its writer. The reader sees the entries
// that the bookies know to be confirmed, which can trail the writer by a moment.
func (c *Client) Open(ctx context.Context, id uint64) (*Reader, error) {
	r, err := c.OpenAt(ctx, id, -1)
	if err != nil {
		return nil, err
	}
	if record, _ := r.view(); record.State != protocol.Closed {
		if err := r.readLAC(ctx, record); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// OpenAt is Open for a caller who has it from the writer that the entry
// confirmed is confirmed. It asks no bookie.
func (c *Client) OpenAt(ctx context.Context, id uint64, confirmed int64) (*Reader, error) {
	record, _, err := c.readRecord(ctx, id)
	if err != nil {
		return nil, err
	}
	r := newReader(c, record)
	r.Advance(confirmed)
	return r, nil
}

func newReader(c *Client, record *recordsv1.Ledger) *Reader {
	r := &Reader{client: c, ledger: ledgerref.Of(record), confirmed: -1}
	r.adopt(record)
	return r
}

func (r *Reader) adopt(record *recordsv1.Ledger) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case record.State == protocol.Closed:
		r.record, r.confirmed = record, record.LastEntry
	case r.record.GetState() != protocol.Closed:
		// Whatever the bookies say, a fragment starts only after confirmed entries.
		r.record, r.confirmed = record, max(r.confirmed, protocol.LastFragment(record).FirstEntry-1)
	}
}

// Advance lets the reader go on to an entry that the writer has confirmed.
func (r *Reader) Advance(confirmed int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.record.State != protocol.Closed {
		r.confirmed = max(r.confirmed, confirmed)
	}
}

func (r *Reader) view() (*recordsv1.Ledger, int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.record, r.confirmed
}

func (r *Reader) refresh(ctx context.Context) error {
	record, _, err := r.client.readRecord(r.ledger.Pin(ctx), r.ledger.ID)
	if err == nil {
		r.adopt(record)
	}
	return err
}

// Info is the metadata as the reader last saw it.
func (r *Reader) Info() Info {
	record, _ := r.view()
	return infoOf(record)
}

// LastConfirmed is the last entry that can be read, or -1.
func (r *Reader) LastConfirmed() int64 {
	_, confirmed := r.view()
	return confirmed
}

// Read returns a batch of consecutive entries from first, up to last or about
// 1 MiB. It returns io.EOF if first is past LastConfirmed.
func (r *Reader) Read(ctx context.Context, first, last int64) ([]Entry, error) {
	if first < 0 || last < first {
		return nil, fmt.Errorf("%w: entries %d to %d", ErrInvalid, first, last)
	}
	if last = min(last, r.LastConfirmed()); first > last {
		return nil, io.EOF
	}
	return r.read(ctx, query{first: first, last: last})
}

// ReadEncoded is Read for one who copies entries between bookies: it returns each
// as they store it. The caller must know that last is confirmed. Calling
// release, which is optional, ends all use of the entries and lets later reads have their memory.
func (r *Reader) ReadEncoded(ctx context.Context, first, last int64) (encoded [][]byte, release func(), _ error) {
	if first < 0 || last < first {
		return nil, nil, fmt.Errorf("%w: entries %d to %d", ErrInvalid, first, last)
	}
	var borrowed []*rpc.Borrowed
	found, err := r.fetch(ctx, query{first: first, last: last, patient: true, borrowed: &borrowed})
	if err != nil {
		return nil, nil, err
	}
	encoded = make([][]byte, len(found))
	for i := range found {
		encoded[i] = found[i].Raw
	}
	return encoded, func() {
		for _, memory := range borrowed {
			memory.Release()
		}
	}, nil
}

// ReadBytes is Read by payload offset: it returns a batch of the entries that
// overlap the length bytes at offset, starting with the one that holds offset.
// It returns io.EOF if no confirmed entry does.
func (r *Reader) ReadBytes(ctx context.Context, offset, length int64) ([]Entry, error) {
	if offset < 0 || length <= 0 {
		return nil, fmt.Errorf("%w: %d bytes at offset %d", ErrInvalid, length, offset)
	}
	record, confirmed := r.view()
	if confirmed < 0 || record.State == protocol.Closed && offset >= record.Length {
		return nil, io.EOF
	}
	bytes := &bookiev1.ByteRange{Start: offset, End: offset + min(length, math.MaxInt64-offset)}
	entries, err := r.read(ctx, query{last: confirmed, bytes: bytes})
	if err != nil && record.State != protocol.Closed {
		// Only its last entry tells the length of an open ledger.
		if last, lastErr := r.Read(ctx, confirmed, confirmed); lastErr == nil && offset >= last[0].Offset+int64(len(last[0].Payload)) {
			return nil, io.EOF
		}
	}
	return entries, err
}

func (r *Reader) read(ctx context.Context, q query) ([]Entry, error) {
	found, err := r.fetch(ctx, q)
	if err != nil {
		return nil, err
	}
	return entriesOf(found), nil
}

// fetch rereads the metadata when every replica fails: the writer or a repair
// may have moved the entries, also those of a closed ledger.
func (r *Reader) fetch(ctx context.Context, q query) ([]entry.Entry, error) {
	record, _ := r.view()
	found, err := r.client.fetchBatch(ctx, record, q)
	if err != nil && ctx.Err() == nil {
		if err := r.refresh(ctx); err != nil {
			return nil, err
		}
		record, _ = r.view()
		return r.client.fetchBatch(ctx, record, q)
	}
	return found, err
}

func entriesOf(found []entry.Entry) []Entry {
	entries := make([]Entry, len(found))
	for i := range found {
		entries[i] = Entry{ID: found[i].ID, Offset: found[i].Start(), Header: found[i].Header, Payload: found[i].Payload}
	}
	return entries
}
