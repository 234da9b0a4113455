package storageledger

import (
	"cmp"
	"context"
	"errors"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/tier2"
)

// Write is one atomic write.
type Write struct {
	// Data is written as if its pieces were joined. It must not change until the write is answered.
	Data [][]byte
	// Offset, if set, must be the segment's length. Otherwise the write goes at the end.
	Offset *int64
	// WriterID, of up to 32 bytes, and an ascending Sequence make it safe to send the write again: it is
	// stored once, and gets the same answer. A different write under the same two fails with ErrInvalidArgument.
	WriterID []byte
	Sequence uint64
	// KnownLength, if set, is a length that the segment had reached before this write was first sent.
	// A segment remembers only so many writers. If it has forgotten one that wrote past this length,
	// it cannot tell whether it has the write, which then fails with ErrOutcomeUnknown.
	// A write with a WriterID needs a KnownLength or an Offset.
	KnownLength *int64
	// Pace, if set, is told how many bytes of the write are yet to be sent to the bookies, and returns how many may go before
	// it is asked again. It may block for a moment to slow the write down, which also holds up the segment's later writes.
	Pace func(remaining int64) (allowed int64)
}

// Appender is an ordered pipeline of writes through one handle. Once a write fails, all later
// ones fail too, so the segment never has a write without those before it. It needs no closing.
type Appender struct {
	store  *Store
	handle tier2.Handle
	// When ctx ends, the writes that have not begun fail.
	ctx context.Context
	// window has an element for each write in flight.
	window chan struct{}
	// failure is that of the first write that failed. It is guarded by Store.mu.
	failure error
}

// NewAppender returns an Appender that works until ctx ends.
func (s *Store) NewAppender(ctx context.Context, handle tier2.Handle) *Appender {
	return &Appender{store: s, handle: handle, ctx: ctx, window: make(chan struct{}, wire.MaxUnanswered)}
}

// Submit queues a write, and blocks only while 64 are in flight. If it returns nil, done is called
// once, in order: with the write's offset when that is durable, or with an error. done must not block.
// If Submit returns an error, the write was not queued, and later writes may still succeed.
func (a *Appender) Submit(write Write, done func(offset int64, err error)) error {
	r := &request{Write: write, appender: a, done: done}
	for _, piece := range write.Data {
		r.length += int64(len(piece))
	}
	if err := r.validate(); err != nil {
		return err
	}

	select {
	case a.window <- struct{}{}:
	case <-a.ctx.Done():
		return a.ctx.Err()
	}

	s := a.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		<-a.window
		return failure.Segment(a.handle.Name).ShuttingDown()
	}
	key := segmentKey{a.handle.Incarnation, a.handle.Name}
	w := s.writers[key]
	if w == nil {
		w = &segmentWriter{store: s, segmentKey: key}
		s.writers[key] = w
	}
	w.queue = append(w.queue, r)
	w.wake()
	return nil
}

// request is a Write that has been submitted and not yet answered.
type request struct {
	Write
	appender *Appender
	length   int64
	// knownDigest is 0 until digest is called, which it is only for a write that may be a repeat.
	knownDigest uint64
	done        func(offset int64, err error)
	// offset is where in the segment the write went, when it was last appended to a tail.
	offset int64
	// tries counts how often the write has had to start over, because its tail failed or the head had changed.
	tries int
}

func (r *request) name() string { return r.appender.handle.Name }

func (r *request) validate() error {
	if err := r.appender.handle.ValidateWrite(r.length); err != nil {
		return err
	}
	if err := failure.Segment(r.name()).ValidateToken("writer id", r.WriterID); err != nil {
		return err
	}
	if r.Offset != nil && *r.Offset < 0 {
		return errNegativeOffset(r.name(), *r.Offset)
	}
	if len(r.WriterID) > 0 && r.Offset == nil && r.KnownLength == nil {
		return errorf(tier2.ErrInvalidArgument, r.name(),
			"a write with a writer id needs an offset or a known length, or a retry could be stored twice")
	}
	return nil
}

func (r *request) succeed(offset int64) {
	r.done(offset, nil)
	<-r.appender.window
}

// fail answers the write with an error, and makes the later writes of its Appender fail too.
func (r *request) fail(err error) {
	a := r.appender
	if _, elsewhere := errors.AsType[*HeldElsewhereError](err); !elsewhere {
		err = classify.Error(failure.Segment(r.name()), err)
	}
	a.store.mu.Lock()
	a.failure = cmp.Or(a.failure, err)
	a.store.mu.Unlock()
	r.done(0, err)
	<-a.window
}

// lookUp says what table knows of this write and, if it has a receipt under the write's sequence, that receipt's
// offset.
func (r *request) lookUp(table *receipts.Table) (receipts.Match, int64) {
	if len(r.WriterID) == 0 {
		return receipts.New, 0
	}
	earliestOffset := *cmp.Or(r.Offset, r.KnownLength)
	match, receipt := table.Check(r.WriterID, r.Sequence, earliestOffset)
	if match == receipts.Duplicate && !r.fits(receipt) {
		match = receipts.Reused
	}
	return match, receipt.GetOffset()
}

func (r *request) digest() uint64 {
	if r.knownDigest == 0 {
		var digest receipts.Digest
		for _, piece := range r.Data {
			digest.Add(piece)
		}
		r.knownDigest = digest.Sum()
	}
	return r.knownDigest
}

// fits reports whether a receipt is for the same bytes as this write, at an offset where this write
// could have gone. A receipt that was stored without a digest is compared by length and offset alone.
func (r *request) fits(receipt *recordsv1.Receipt) bool {
	if receipt.Length != r.length {
		return false
	}
	if receipt.Digest != 0 && receipt.Digest != r.digest() {
		return false
	}
	if r.Offset != nil {
		return *r.Offset == receipt.Offset
	}
	return *r.KnownLength <= receipt.Offset
}
