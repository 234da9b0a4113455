package ledger

import (
	"cmp"
	"context"
	"fmt"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// Writer appends to one ledger. It is safe for concurrent use, and holds no
// goroutine or buffer while idle.
//
// Entries are confirmed in order. Once one fails, so do all later ones, and the
// outcome of each is unknown: recovery may still keep it.
type Writer struct {
	driver
	state *protocol.Writer
	// callbacks[0] is for entry reported+1.
	callbacks []func(int64, error)
	reported  int64
	released  int64
	closing   bool
	ending    bool
	// ended is closed after the last callback.
	ended  chan struct{}
	detach func() bool
}

func newWriter(c *Client, record *recordsv1.Ledger) *Writer {
	w := &Writer{state: protocol.NewWriter(record, 0), reported: -1, ended: make(chan struct{})}
	w.driver = driver{client: c, ledger: ledgerref.Of(record), terms: termsOf(record), ctx: c.ctx, machine: w.state, drained: w.report}
	w.mu.Lock()
	defer w.mu.Unlock()
	c.enrol(w)
	w.detach = context.AfterFunc(c.ctx, func() { w.abort(ErrClientClosed) })
	return w
}

// ID is the ledger's id.
func (w *Writer) ID() uint64 { return w.ledger.ID }

// Identity is as in Info.
func (w *Writer) Identity() uint64 { return w.ledger.Identity }

// Append adds an entry and returns its id once an ack quorum has synced it.
// If ctx ends first, the entry may still be added.
func (w *Writer) Append(ctx context.Context, payload []byte) (int64, error) {
	var id int64
	confirmed := make(chan error, 1)
	err := w.AppendAsync(ctx, nil, payload, func(entry int64, err error) {
		id = entry
		confirmed <- err
	})
	if err != nil {
		return -1, err
	}
	select {
	case err := <-confirmed:
		return id, err
	case <-ctx.Done():
		return -1, ctx.Err()
	}
}

// AppendAsync copies an entry and returns without waiting for the bookies. It
// blocks only while the client's budget is spent, and ctx bounds only that wait.
// The header is stored with the payload but does not count towards the ledger's
// length.
//
// Unless AppendAsync returns an error, done is called once, in entry order. It
// may be nil. It must not block or call the Writer.
func (w *Writer) AppendAsync(ctx context.Context, header, payload []byte, done func(id int64, err error)) error {
	if len(payload) > MaxEntryBytes || len(header) > MaxHeaderBytes {
		return fmt.Errorf("%w: an entry of %d bytes with a header of %d, and the limits are %d and %d",
			ErrTooLarge, len(payload), len(header), MaxEntryBytes, MaxHeaderBytes)
	}
	cost := protocol.Cost(header, payload)
	if err := w.client.budget.Acquire(ctx, cost); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if ended, cause := w.state.Done(); ended || w.closing {
		w.client.budget.Release(cost)
		return cmp.Or(cause, ErrWriterClosed)
	}
	w.state.Append(header, payload)
	if w.callbacks = append(w.callbacks, done); w.state.BatchIsDue() {
		w.drainSoon()
	}
	return nil
}

// Close waits for every entry and closes the ledger at the last one. If it
// fails, the ledger is left for Recover to close.
func (w *Writer) Close(ctx context.Context) error {
	w.do(func() {
		w.closing = true
		w.state.Close()
	})
	select {
	case <-w.ended:
	case <-ctx.Done():
		w.abort(ctx.Err())
		<-w.ended
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := w.state.Done()
	return err
}

func (w *Writer) abort(cause error) { w.do(func() { w.state.Abort(cause) }) }

// report returns budget and calls back for what the last events settled.
func (w *Writer) report(protocol.Actions) func() {
	confirmed, _ := w.state.Confirmed()
	ended, cause := w.state.Done()
	first, due := w.reported+1, int(max(0, confirmed-w.reported))
	if ended {
		due = len(w.callbacks)
	}
	callbacks := w.callbacks[:due]
	if w.callbacks = w.callbacks[due:]; len(w.callbacks) == 0 {
		w.callbacks = nil
	}
	w.reported += int64(due)
	released := w.state.Released() - w.released
	w.released += released
	last := ended && !w.ending
	w.ending = ended
	return func() {
		if released > 0 {
			w.client.budget.Release(released)
		}
		for i, done := range callbacks {
			switch id := first + int64(i); {
			case done == nil:
			case id <= confirmed:
				done(id, nil)
			default:
				done(id, cause)
			}
		}
		clear(callbacks)
		if last {
			w.detach()
			w.client.strikeOff(w)
			close(w.ended)
		}
	}
}
