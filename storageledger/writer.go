package storageledger

import (
	"cmp"
	"errors"
	"slices"

	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/tier2"
)

// maxTries bounds how often one write starts over with a new tail.
const maxTries = 8

// errStartOver means that the segment or its tail has changed, so the write must be checked again.
var errStartOver = errors.New("decide again")

// segmentKey names a segmentWriter. It includes the name, so that a handle with a
// wrong name cannot hold up the writes to the segment whose id it has.
type segmentKey struct {
	id   uint64
	name string
}

// segmentWriter puts all writes of this gateway to one segment in one order. It has a goroutine only
// while there is work, and exists only while there is work or a tail, so idle segments cost little.
//
// A write that the tail accepts touches no metadata. That is safe because the bookies refuse it if the
// tail has been fenced. Any other answer needs the latest head, as what this gateway remembers may be stale.
type segmentWriter struct {
	store *Store
	segmentKey

	// These are guarded by Store.mu. The goroutine in run may read tail without the lock, since no other changes
	// it.
	queue   []*request
	running bool
	tail    *tail
}

// wake starts the writer's goroutine, unless it is running already or the Store has dropped the writer. The
// caller holds Store.mu.
func (w *segmentWriter) wake() {
	if !w.running && w.store.writers[w.segmentKey] == w {
		w.running = true
		w.store.working.Go(w.run)
	}
}

func (w *segmentWriter) run() {
	for {
		step := w.nextStep()
		if step == nil {
			return
		}
		step()
	}
}

// nextStep takes Store.mu to choose the next step, which run then takes without the lock. It returns nil if
// there is nothing to do.
func (w *segmentWriter) nextStep() func() {
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	t := w.tail
	switch {
	case t != nil && (t.failure != nil || t.released || s.closed):
		return w.endTail
	case len(w.queue) > 0:
		r := w.queue[0]
		w.queue[0] = nil
		w.queue = w.queue[1:]
		refusal := s.refusalOf(r)
		return func() { w.serve(r, refusal) }
	case t != nil && t.idle:
		t.idle = false
		return w.rollOver
	case t == nil:
		delete(s.writers, w.segmentKey)
	}
	w.queue = nil
	w.running = false
	return nil
}

// refusalOf returns the reason, if any, why a queued write must not be tried at all. The caller holds mu.
func (s *Store) refusalOf(r *request) error {
	if s.closed {
		return failure.Segment(r.name()).ShuttingDown()
	}
	if err := cmp.Or(r.appender.failure, r.appender.ctx.Err()); err != nil {
		return err
	}
	if r.tries > maxTries {
		return errorf(tier2.ErrUnavailable, r.name(), "its ledgers keep failing or being taken over; try again")
	}
	return nil
}

// requeue puts requests back at the front of the queue.
func (w *segmentWriter) requeue(requests ...*request) {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	w.queue = slices.Insert(w.queue, 0, requests...)
}

// serve appends a write to the tail, answers it, or puts it back to be served after a change of tail.
func (w *segmentWriter) serve(r *request, refusal error) {
	t := w.tail
	if t != nil && refusal == nil && t.accepts(r) {
		if t.isDue() {
			w.requeue(r)
			w.rollOver()
			return
		}
		t.append(r)
		return
	}

	// Answers go out in order, and the outcome of earlier writes may change this one's. So those finish first.
	if t != nil && t.drain() != nil {
		w.requeue(r)
		return
	}
	err := refusal
	if err == nil {
		err = w.serveByHead(r)
	}
	if errors.Is(err, errStartOver) {
		r.tries++
		w.requeue(r)
	} else if err != nil {
		r.fail(err)
	}
}

// serveByHead reads the latest head and decides from it what to do with a write. It is the slow path, for when
// this writer has no tail or tail.accepts has said no. No other write is in flight. If it returns nil, the write is answered or appended.
func (w *segmentWriter) serveByHead(r *request) error {
	s := w.store
	latest, err := s.chains.Heads.Read(s.chains.Lifetime, w.name, w.id)
	if err != nil {
		return err
	}

	if t := w.tail; t != nil {
		if tailLedger(latest) != t.Writer.Ref() || epochOf(latest) != t.epoch {
			w.endTail() // someone has taken it over
			return errStartOver
		}
		if answered, err := r.check(latest, t.receipts, t.end()); answered || err != nil {
			return err
		}
		t.append(r)
		return nil
	}

	if latest.Record.Tail != nil {
		latest, err = w.meetOtherTail(latest)
		if err != nil {
			return err
		}
	}

	if answered, err := r.check(latest, receipts.NewTable(latest.Record.Writers), chainEnd(latest)); answered || err != nil {
		return err
	}
	if err := w.startTail(latest); err != nil {
		return err
	}
	w.tail.append(r)
	return nil
}

// meetOtherTail deals with a tail that this writer does not hold. If its holder is alive and writes for
// the present owner, the write is sent there. Otherwise the tail is closed. meetOtherTail then returns a head without a
// tail that was the latest at some moment of the call, or else errStartOver.
func (w *segmentWriter) meetOtherTail(latest head) (head, error) {
	s := w.store
	other := latest.Record.Tail
	// Only servers forward writes. A Store in another program has no address, and takes the tail over.
	if s.chains.Tails.Address() == "" {
		_, err := s.chains.CloseTail(s.chains.Lifetime, latest)
		return latest, cmp.Or(err, errStartOver)
	}

	if cluster.EpochOf(other.Epoch) == epochOf(latest) {
		if _, held := s.chains.Tails.Ask(s.chains.Lifetime, other); held {
			return latest, &HeldElsewhereError{Address: other.Holder}
		}
	}
	fenced, _, err := s.chains.FenceTail(s.chains.Lifetime, latest)
	if err == nil && fenced.Record.Tail != nil {
		err = errStartOver
	}
	return fenced, err
}

// check makes the checks of a write, in the order that the contract gives, against a segment of that
// length. It answers a write that needs no storing, because it is a duplicate or is empty.
func (r *request) check(latest head, table *receipts.Table, length int64) (answered bool, err error) {
	match, offset := r.lookUp(table)
	epoch := r.appender.handle.Epoch
	var refusal *tier2.Error
	switch {
	case match == receipts.Duplicate:
		r.succeed(offset)
		return true, nil
	case latest.Record.Sealed:
		refusal = errSealed(r.name())
	case epoch != epochOf(latest):
		refusal = errNotOwner(latest, epoch)
	case r.Offset != nil && *r.Offset != length:
		refusal = errBadOffset(r.name(), *r.Offset, length)
	case r.length == 0:
		r.succeed(length)
		return true, nil
	case match == receipts.Reused:
		refusal = errorf(tier2.ErrInvalidArgument, r.name(), "another write is stored under this writer id and sequence %d, at offset %d; "+
			"give each run of a program a new writer id", r.Sequence, offset)
	case match == receipts.Forgotten:
		refusal = errorf(tier2.ErrOutcomeUnknown, r.name(), "it no longer remembers whether write %d of this writer is stored", r.Sequence)
	default:
		return false, nil
	}
	refusal.Length = length
	refusal.MaybeApplied = match == receipts.Forgotten
	return false, refusal
}
