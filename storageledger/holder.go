package storageledger

import (
	"cmp"
	"errors"
	"slices"

	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// maxTries bounds how often one call follows its segment to a new tail or chain.
const maxTries = 8

// holderKey has the name, so that a handle with another's incarnation cannot hold up that one's writes.
type holderKey struct {
	id   uint64
	name string
}

// holder serialises everything that this gateway writes to one segment. It has a
// goroutine only while there is work, and exists only while there is work or a tail.
//
// A write that the tail accepts touches no metadata: if the tail is no longer
// ours, the bookies refuse it. Any other answer needs the latest head, since
// what we remember of the segment may be out of date.
type holder struct {
	store *Store
	holderKey

	// Guarded by Store.mu. Only run's goroutine changes tail.
	queue   []*request
	running bool
	tail    *tail
}

// wake needs Store.mu.
func (h *holder) wake() {
	if !h.running && h.store.holders[h.holderKey] == h {
		h.running = true
		h.store.working.Go(h.run)
	}
}

func (h *holder) run() {
	for step := h.next(); step != nil; step = h.next() {
		step()
	}
}

// next chooses the next step, or returns nil and ends the run.
func (h *holder) next() func() {
	s := h.store
	s.mu.Lock()
	defer s.mu.Unlock()
	t := h.tail
	switch {
	case t != nil && (t.failure != nil || t.released || s.closed):
		return h.retire
	case len(h.queue) > 0:
		r := h.queue[0]
		h.queue[0], h.queue = nil, h.queue[1:]
		refusal := cmp.Or(r.appender.failure, r.appender.ctx.Err())
		if s.closed {
			refusal = failure.Segment(r.name()).ShuttingDown()
		} else if refusal == nil && r.tries > maxTries {
			refusal = errorf(ErrUnavailable, r.name(), "its ledgers keep failing or being taken over; try again")
		}
		return func() { h.serve(r, refusal) }
	case t != nil && t.idle:
		t.idle = false
		return h.rollOver
	case t == nil:
		delete(s.holders, h.holderKey)
	}
	h.queue, h.running = nil, false
	return nil
}

func (h *holder) requeue(requests ...*request) {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	h.queue = slices.Insert(h.queue, 0, requests...)
}

func (h *holder) serve(r *request, refusal error) {
	if t := h.tail; t != nil {
		if refusal == nil && t.accepts(r) {
			if t.isDue() {
				h.requeue(r)
				h.rollOver()
			} else {
				t.append(r)
			}
			return
		}
		// Answers go out in order, and the outcome of earlier writes may change this one's.
		if t.drain() != nil {
			h.requeue(r)
			return
		}
	}
	err := refusal
	if err == nil {
		err = h.decide(r)
	}
	if errors.Is(err, errAgain) {
		r.tries++
		h.requeue(r)
	} else if err != nil {
		r.fail(err)
	}
}

// errAgain means that a step was taken, after which the write is decided afresh.
var errAgain = errors.New("decide again")

// decide takes a write that the tail, if there is one, does not simply accept.
// Nothing is in flight.
func (h *holder) decide(r *request) error {
	s := h.store
	latest, err := s.readHead(s.ctx, r.name(), h.id)
	if err != nil {
		return err
	}
	switch t := h.tail; {
	case t != nil && (latest.tailLedger() != t.writer.Ref() || latest.epoch() != t.head.epoch()):
		h.retire()
		return errAgain
	case t != nil:
		if answered, err := r.judge(latest, t.writers, t.end()); answered || err != nil {
			return err
		}
		t.append(r)
		return nil
	case latest.Tail != nil && s.tails.Address() == "":
		return cmp.Or(s.closeTail(s.ctx, latest), errAgain)
	case latest.Tail != nil:
		if cluster.EpochOf(latest.Tail.Epoch) == latest.epoch() {
			if _, held := s.tails.Ask(s.ctx, latest.Tail); held {
				return &HeldElsewhereError{Address: latest.Tail.Holder}
			}
		}
		_, err := s.settleTail(s.ctx, latest)
		return cmp.Or(err, errAgain)
	}
	if answered, err := r.judge(latest, receipts.NewTable(latest.Writers), latest.chainEnd()); answered || err != nil {
		return err
	}
	if err := h.startTail(latest); err != nil {
		return err
	}
	h.tail.append(r)
	return nil
}

// judge makes the contract's checks in order, and answers a write that needs no storing.
func (r *request) judge(latest head, writers *receipts.Table, length int64) (answered bool, err error) {
	verdict, offset := r.check(writers)
	var refusal *Error
	switch epoch := r.appender.handle.Epoch; {
	case verdict == receipts.Duplicate:
		r.succeed(offset)
		return true, nil
	case latest.Sealed:
		refusal = errSealed(latest)
	case epoch != latest.epoch():
		refusal = errNotOwner(latest, epoch)
	case r.Offset != nil && *r.Offset != length:
		refusal = errBadOffset(r.name(), *r.Offset, length)
	case r.length == 0:
		r.succeed(length)
		return true, nil
	case verdict == receipts.Reused:
		refusal = errorf(ErrInvalidArgument, r.name(), "another write is stored under this writer id and sequence %d, at offset %d; "+
			"give each run of a program a new writer id", r.Sequence, offset)
	case verdict == receipts.Forgotten:
		refusal = errorf(ErrOutcomeUnknown, r.name(), "it no longer remembers whether write %d of this writer is stored", r.Sequence)
	default:
		return false, nil
	}
	refusal.Length, refusal.MaybeApplied = length, verdict == receipts.Forgotten
	return false, refusal
}
