package ledger

import (
	"context"
	"fmt"
	"io"
	"iter"
	"math"
	"sync"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerhook"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// Entry is one entry of a ledger, whose checksum has been verified.
type Entry struct {
	// ID counts up from 0.
	ID int64
	// Offset is the sum of the earlier entries' payload lengths.
	Offset  int64
	Header  []byte
	Payload []byte
}

// Reader reads a ledger's confirmed entries. It is safe for concurrent use and
// needs no closing.
type Reader struct {
	client    *Client
	ledger    ledgerref.Ref
	landmarks landmarks

	mu sync.Mutex
	// record is the ledger's record as last read. It is replaced, and never changed in place.
	record *recordsv1.Ledger
	// confirmed is the last entry that may be read. Bookies may hold entries past it that will
	// never be part of the ledger.
	confirmed int64
	// changed is the watch on the ledger's record: it is closed when record may be out of date. It is nil until
	// Follow has had to wait.
	changed <-chan struct{}
}

// Open opens a ledger for reading, without fencing its writer. The reader sees the entries that the bookies know
// to be confirmed at this moment, which can trail the writer slightly. Use Follow to see later entries.
func (c *Client) Open(ctx context.Context, id uint64) (*Reader, error) {
	r, err := c.OpenAt(ctx, id, -1)
	if err != nil {
		return nil, err
	}
	if record, _ := r.current(); record.State != protocol.Closed {
		if err := r.readLAC(ctx, record); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// OpenAt is Open for a caller that already knows, from the ledger's writer, the id of a confirmed entry. The
// reader can read up to that entry, and no bookie is asked for the LAC. Pass -1 if no entry is known. An id
// that the writer has not confirmed can expose entries that recovery later leaves out.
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

// adopt takes a freshly read record, and updates confirmed from it. Concurrent reads of the record can finish
// out of order, so an unclosed record never replaces a closed one.
func (r *Reader) adopt(record *recordsv1.Ledger) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case record.State == protocol.Closed:
		r.record = record
		r.confirmed = record.LastEntry
	case r.record.GetState() != protocol.Closed:
		r.record = record
		// A fragment starts at LAC+1, so all entries before it are confirmed, whatever LAC the bookies report.
		r.confirmed = max(r.confirmed, protocol.LastFragment(record).FirstEntry-1)
	}
}

// Advance raises LastConfirmed to an entry that the caller knows the writer has confirmed, as in OpenAt. It has
// no effect once the reader has seen the ledger closed.
func (r *Reader) Advance(confirmed int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.record.State != protocol.Closed {
		r.confirmed = max(r.confirmed, confirmed)
	}
}

// current returns the record and the last confirmed entry, as the reader knows them now.
func (r *Reader) current() (*recordsv1.Ledger, int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.record, r.confirmed
}

// refresh reads the ledger's record again.
func (r *Reader) refresh(ctx context.Context) error {
	record, _, err := r.client.readRecord(r.ledger.Pin(ctx), r.ledger.ID)
	if err == nil {
		r.adopt(record)
	}
	return err
}

// Info returns the ledger's metadata as the reader last saw it.
func (r *Reader) Info() Info {
	record, _ := r.current()
	return infoOf(record)
}

// IsClosed reports whether the reader has seen the ledger closed. LastConfirmed is then the ledger's last entry.
func (r *Reader) IsClosed() bool {
	record, _ := r.current()
	return record.State == protocol.Closed
}

// LastConfirmed returns the last entry that this reader can read, or -1. It asks no bookie.
func (r *Reader) LastConfirmed() int64 {
	_, confirmed := r.current()
	return confirmed
}

// Read returns consecutive entries that start at first and end no later than last. It returns at least one
// entry, but may stop early, as it does after about 1 MiB, so call it in a loop. It returns io.EOF if first
// is past LastConfirmed.
func (r *Reader) Read(ctx context.Context, first, last int64) ([]Entry, error) {
	if err := checkRange(first, last); err != nil {
		return nil, err
	}
	last = min(last, r.LastConfirmed())
	if first > last {
		return nil, io.EOF
	}
	return r.read(ctx, query{first: first, last: last})
}

// Scan yields the entries from first to last, or to LastConfirmed if that comes sooner. It ends after an error.
//
// Scan is the fastest way to read many entries, because it uses its memory again: an entry's Header and Payload are
// valid only until the loop goes on or ends. Copy them to keep them, or use Read.
func (r *Reader) Scan(ctx context.Context, first, last int64) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		if err := checkRange(first, last); err != nil {
			yield(Entry{}, err)
			return
		}
		var loan rpc.Loan
		defer loan.Release()
		for next := first; next <= min(last, r.LastConfirmed()); loan.Release() {
			batch, err := r.fetch(ctx, query{first: next, last: min(last, r.LastConfirmed()), loan: &loan})
			if err != nil {
				yield(Entry{}, err)
				return
			}
			for i := range batch {
				if !yield(entryOf(&batch[i]), nil) {
					return
				}
			}
			next += int64(len(batch))
			recycle(batch)
		}
	}
}

func checkRange(first, last int64) error {
	if first < 0 || last < first {
		return fmt.Errorf("%w: entries %d to %d", ErrInvalid, first, last)
	}
	return nil
}

// Repair reaches readEncoded through this hook, which keeps the method out of the public API.
func init() {
	ledgerhook.ReadEncoded = func(ctx context.Context, reader any, first, last int64) ([][]byte, func(), error) {
		return reader.(*Reader).readEncoded(ctx, first, last)
	}
}

// readEncoded implements ledgerhook.ReadEncoded, which gives its contract.
func (r *Reader) readEncoded(ctx context.Context, first, last int64) (encoded [][]byte, release func(), err error) {
	if err := checkRange(first, last); err != nil {
		return nil, nil, err
	}
	loan := &rpc.Loan{}
	found, err := r.fetch(ctx, query{first: first, last: last, background: true, loan: loan})
	if err != nil {
		return nil, nil, err
	}
	encoded = make([][]byte, len(found))
	for i := range found {
		encoded[i] = found[i].Raw
	}
	return encoded, loan.Release, nil
}

// ReadBytes is Read by payload offset: it returns a batch of the entries that
// overlap the length bytes at offset, starting with the one that holds offset.
// It returns io.EOF if no confirmed entry does.
func (r *Reader) ReadBytes(ctx context.Context, offset, length int64) ([]Entry, error) {
	if offset < 0 || length <= 0 {
		return nil, fmt.Errorf("%w: %d bytes at offset %d", ErrInvalid, length, offset)
	}
	record, confirmed := r.current()
	if confirmed < 0 || record.State == protocol.Closed && offset >= record.Length {
		return nil, io.EOF
	}
	bytes := &bookiev1.ByteRange{Start: offset, End: offset + min(length, math.MaxInt64-offset)}
	entries, err := r.read(ctx, query{first: r.landmarks.before(offset), last: confirmed, bytes: bytes})
	r.landmarks.add(entries)
	if err != nil && record.State != protocol.Closed {
		// The read may have failed because offset is past the end. The record of an open ledger has no
		// length, so take the length from the last confirmed entry.
		last, lastErr := r.Read(ctx, confirmed, confirmed)
		if lastErr == nil && offset >= last[0].Offset+int64(len(last[0].Payload)) {
			return nil, io.EOF
		}
	}
	return entries, err
}

func (r *Reader) read(ctx context.Context, q query) ([]Entry, error) {
	q.loan = rpc.LoanOf(ctx)
	found, err := r.fetch(ctx, q)
	if err != nil {
		return nil, err
	}
	defer recycle(found)
	return entriesOf(found), nil
}

// fetch returns one batch of entries. If every replica fails, it reads the ledger's record again and tries once
// more, because the writer or repair may have changed the ensemble. Repair does so for closed ledgers too.
func (r *Reader) fetch(ctx context.Context, q query) ([]entry.Entry, error) {
	record, _ := r.current()
	found, err := r.client.fetchBatch(ctx, record, q)
	if err != nil && ctx.Err() == nil {
		if err := r.refresh(ctx); err != nil {
			return nil, err
		}
		record, _ = r.current()
		return r.client.fetchBatch(ctx, record, q)
	}
	return found, err
}

func entriesOf(found []entry.Entry) []Entry {
	entries := make([]Entry, len(found))
	for i := range found {
		entries[i] = entryOf(&found[i])
	}
	return entries
}

func entryOf(e *entry.Entry) Entry {
	return Entry{ID: e.ID, Offset: e.Start(), Header: e.Header, Payload: e.Payload}
}
