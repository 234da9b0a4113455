package storageledger

import (
	"cmp"
	"context"
	"errors"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// Appender is an ordered pipeline of writes through one handle. Once a write
// fails, all later ones fail and none takes effect without it. It needs no closing.
type Appender struct {
	store  *Store
	handle Handle
	// ctx ends when the caller has lost interest in writes not yet begun.
	ctx    context.Context
	window chan struct{}
	// failure is guarded by Store.mu.
	failure error
}

// request is a Write on its way through a holder.
type request struct {
	Write
	appender *Appender
	length   int64
	// digest is set for a write with a writer id.
	digest uint64
	done   func(offset int64, err error)
	// offset is where it went into the current tail.
	offset int64
	// tries counts the tails that were lost under it, and races to link one.
	tries int
}

// NewAppender returns an Appender that works until ctx ends.
func (s *Store) NewAppender(ctx context.Context, handle Handle) *Appender {
	return &Appender{store: s, handle: handle, ctx: ctx, window: make(chan struct{}, MaxUnanswered)}
}

// Submit queues a write, and blocks only while MaxUnanswered are in flight.
// Unless it returns an error, done is called once, in order, with the write's
// offset once it is durable. done must not block. A write that Submit refuses
// does not count as failed.
func (a *Appender) Submit(write Write, done func(offset int64, err error)) error {
	r := &request{Write: write, appender: a, done: done}
	for _, piece := range write.Data {
		r.length += int64(len(piece))
	}
	if err := cmp.Or(ValidateWrite(a.handle, r.length), failure.Segment(a.handle.Name).ValidateToken("writer id", write.WriterID)); err != nil {
		return err
	}
	if write.Offset != nil && *write.Offset < 0 {
		return errorf(ErrInvalidArgument, a.handle.Name, "an offset cannot be %d", *write.Offset)
	}
	if len(write.WriterID) > 0 && write.Offset == nil && write.KnownLength == nil {
		return errorf(ErrInvalidArgument, a.handle.Name, "a write with a writer id needs an offset or a known length, or a retry could be stored twice")
	}
	if len(write.WriterID) > 0 {
		r.digest = receipts.Digest(write.Data)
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
	key := holderKey{a.handle.Incarnation, a.handle.Name}
	h := s.holders[key]
	if h == nil {
		h = &holder{store: s, holderKey: key}
		s.holders[key] = h
	}
	h.queue = append(h.queue, r)
	h.wake()
	return nil
}

func (r *request) name() string { return r.appender.handle.Name }

func (r *request) succeed(offset int64) {
	r.done(offset, nil)
	<-r.appender.window
}

func (r *request) fail(err error) {
	a := r.appender
	if _, elsewhere := errors.AsType[*HeldElsewhereError](err); !elsewhere {
		err = failure.Segment(r.name()).Classify(err)
	}
	a.store.mu.Lock()
	a.failure = cmp.Or(a.failure, err)
	a.store.mu.Unlock()
	r.done(0, err)
	<-a.window
}

// check says whether table has seen this write.
func (r *request) check(table *receipts.Table) (receipts.Verdict, int64) {
	if len(r.WriterID) == 0 {
		return receipts.New, 0
	}
	verdict, receipt := table.Check(r.WriterID, r.Sequence, *cmp.Or(r.Offset, r.KnownLength))
	if verdict == receipts.Duplicate && !r.couldHaveMade(receipt) {
		verdict = receipts.Reused
	}
	return verdict, receipt.GetOffset()
}

// couldHaveMade reports whether a receipt is for the same bytes, at a place where this write could have gone.
// A receipt that was stored without a digest is judged by the rest.
func (r *request) couldHaveMade(receipt *recordsv1.Receipt) bool {
	if receipt.Length != r.length || receipt.Digest != 0 && receipt.Digest != r.digest {
		return false
	}
	if r.Offset != nil {
		return *r.Offset == receipt.Offset
	}
	return *r.KnownLength <= receipt.Offset
}
