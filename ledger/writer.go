package ledger

import (
	"cmp"
	"context"
	"fmt"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// Writer appends to one ledger. It is safe for concurrent use, and holds no
// goroutine or buffer while idle.
//
// Entries are confirmed in order. Once an entry fails, so do all later ones. The outcome of a failed entry is
// unknown, because recovery may still find it on a bookie and keep it. An append that returns ErrTooLarge or
// its context's error does not end the writer.
type Writer struct {
	driver
	// state is the state machine that the driver runs. The driver's mu guards it, and the fields from here down to
	// the one named ending.
	state *protocol.Writer
	// callbacks has the done function of each entry whose outcome is not reported yet, from entry reported+1 on.
	callbacks []func(int64, error)
	reported  int64
	// released is the total of bytes that this writer has returned to the client's budget.
	released int64
	turn     sendTurn
	// isAlone is set if the latest append found no entry without an outcome.
	isAlone bool
	// closing is set once Close has been called.
	closing bool
	// ending is set once report has seen the machine end, so that the cleanup runs only once.
	ending bool

	// ended is closed after the last callback.
	ended chan struct{}
	// detach cancels the abort that closing the client would otherwise trigger.
	detach func() bool
	// report keeps reader up to date. adopted is the record that it last gave it, which is guarded by mu.
	adopted     *recordsv1.Ledger
	reader      *Reader
	closeGrace  time.Duration
	fenceChecks background.Rounds[bool]
}

// newWriter returns the writer of a new ledger. unfit has the members that are known to take no adds now.
func newWriter(c *Client, record *recordsv1.Ledger, unfit []candidate, closeGrace time.Duration) *Writer {
	w := &Writer{
		state: protocol.NewWriter(record, 0), reported: -1, ended: make(chan struct{}), reader: newReader(c, record), closeGrace: closeGrace,
	}
	for _, skipped := range unfit {
		w.state.Skip(skipped.member.ID, skipped.unfit)
	}
	w.driver = driver{
		client: c, ledger: ledgerref.Of(record), requirements: requirementsOf(record),
		ctx: c.ctx, machine: w.state, draining: w.holdIfCrowded, drained: w.report,
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	c.register(w)
	w.detach = context.AfterFunc(c.ctx, func() { w.abort(ErrClientClosed) })
	return w
}

// ID returns the ledger's id.
func (w *Writer) ID() uint64 { return w.ledger.ID }

// Identity returns the random number that tells this ledger from another with the same id. See Info.Identity.
func (w *Writer) Identity() uint64 { return w.ledger.Identity }

// Reader returns a reader that can read each entry as soon as it is confirmed. It learns of new fragments and of
// the close from the writer, and not from the metadata store.
func (w *Writer) Reader() *Reader { return w.reader }

// Append adds an entry and returns its id once an ack quorum has synced it and every earlier entry. If ctx ends
// first, the entry may still be added.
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

// AppendAsync copies an entry and returns without waiting for the bookies. It blocks only while the client
// has Options.MaxBytesInFlight unacknowledged, and ctx bounds only that wait. The header, which may be nil,
// is stored with the payload but does not count towards the ledger's length.
//
// Unless AppendAsync returns an error, done is called once with the entry's id and outcome, in entry order. done
// may be nil. It must not call the Writer, or block: that would hold up the answers to all the client's writers.
func (w *Writer) AppendAsync(ctx context.Context, header, payload []byte, done func(id int64, err error)) error {
	if len(payload) > MaxEntryBytes || len(header) > MaxHeaderBytes {
		return fmt.Errorf("%w: an entry of %d bytes with a header of %d, and the limits are %d and %d",
			ErrTooLarge, len(payload), len(header), MaxEntryBytes, MaxHeaderBytes)
	}
	cost := protocol.Cost(header, payload)
	if err := w.client.acquire(ctx, cost); err != nil {
		return err
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if ended, cause := w.state.Done(); ended || w.closing {
		w.client.budget.Release(cost)
		return cmp.Or(cause, ErrWriterClosed)
	}
	w.holdIfCrowded()
	w.state.Append(header, payload)
	if w.callbacks == nil {
		w.callbacks = make([]func(int64, error), 0, 8)
	}
	w.callbacks = append(w.callbacks, done)
	// A caller whose last append was alone will most likely wait for this one too. For others the start of a goroutine
	// is welcome, since their next entries join the batch meanwhile.
	wasAlone := w.isAlone
	w.isAlone = len(w.callbacks) == 1
	switch isDue := w.state.BatchIsDue(); {
	case isDue && w.isAlone && wasAlone:
		// This runs no callback under the caller's locks. It drains only if all earlier events are drained, and an
		// append gives no entry an outcome.
		w.drainNow()
	case isDue:
		w.drainSoon()
	case w.state.IsHeldUp():
		w.client.line.join(w)
	}
	return nil
}

// holdIfCrowded keeps the writer from sending while it must wait for its turn. The caller holds mu.
func (w *Writer) holdIfCrowded() { w.state.Hold(w.client.line.mustHold(&w.turn)) }

// Close waits until every appended entry is confirmed, and closes the ledger at the last one. If Close fails or
// ctx ends first, the writer ends anyway, and the ledger is left for Recover to close.
func (w *Writer) Close(ctx context.Context) error {
	w.do(func() {
		w.closing = true
		w.state.Close(w.closeGrace)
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

// report is the driver's drained function, so the caller holds mu. It collects the entries whose outcome has
// become known. The function that it returns runs without the lock: it gives freed bytes back to the client's
// budget, calls those entries' callbacks, and cleans up if the writer has ended.
func (w *Writer) report(protocol.Actions) func() {
	w.turn.isGranted = false
	w.client.line.setSending(&w.turn, w.state.IsSending())
	if w.state.IsHeldUp() {
		w.client.line.join(w)
	}

	confirmed, _ := w.state.Confirmed()
	ended, cause := w.state.Done()
	if record := w.state.Record(); record != w.adopted {
		w.adopted = record
		w.reader.adopt(record)
	}
	w.reader.Advance(confirmed)

	first := w.reported + 1
	due := int(max(0, confirmed-w.reported))
	if ended {
		due = len(w.callbacks)
	}
	callbacks := w.callbacks[:due]
	w.callbacks = w.callbacks[due:]
	if len(w.callbacks) == 0 {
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
			id := first + int64(i)
			switch {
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
			w.client.unregister(w)
			close(w.ended)
		}
	}
}
