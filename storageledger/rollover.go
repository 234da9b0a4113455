package storageledger

import (
	"errors"
	"time"

	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// rolloverPostponement is how long a tail goes on when it cannot be closed.
const rolloverPostponement = 10 * time.Second

// startTail creates a ledger and links it, provided that the write would still
// be judged the same.
func (h *holder) startTail(judged head) error {
	s := h.store
	writer, err := intents.CreateLedger(s.ctx, s.ledgers, judged.Policy.GetQuorum(), judged.Policy.GetPool(), ledgerref.SegmentTag, judged.Name)
	if err != nil {
		return err
	}
	judged.Tail = s.tails.Tail(writer.Ref(), judged.Epoch)
	h.setTail(newTail(h, judged, writer))
	linked, err := s.updateHead(s.ctx, judged.Name, h.id, func(latest head) ([]metadata.Op, error) {
		switch {
		case latest.tailLedger() == writer.Ref():
			return nil, catalog.ErrUnchanged
		case latest.Tail != nil, latest.epoch() != judged.epoch(), latest.Sealed, latest.chainEnd() != judged.chainEnd():
			return nil, errAgain
		}
		latest.Tail, latest.Tails = judged.Tail, latest.Tails+1
		return []metadata.Op{intents.Link(writer.Ref().ID)}, nil
	})
	if err != nil {
		h.setTail(nil)
		intents.GiveUp(s.ctx, s.config.Metadata, writer)
	} else {
		h.tail.label = judged.label(writer.Ref(), h.tail.base, linked.Tails)
	}
	if errors.Is(err, intents.ErrCollected) {
		return errAgain
	}
	return err
}

func (h *holder) setTail(t *tail) {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	if h.tail != nil {
		h.tail.idleTimer.Stop()
		h.tail.held.Drop()
	}
	h.tail = t
}

// rollOver ends a tail that is full, old or idle; the next write starts another.
// While the metadata store is away, appends go on in the old one instead.
func (h *holder) rollOver() {
	if h.store.config.Metadata.Sync(h.store.ctx) != nil {
		h.tail.keepUntil = time.Now().Add(rolloverPostponement)
		h.tail.idleTimer.Reset(h.tail.idleTime())
		return
	}
	h.retire()
}

// retire settles the tail's end before any write is retried, so none appears twice.
func (h *holder) retire() {
	s, t := h.store, h.tail
	end, err := t.close()
	doubt := func(*request) error { return nil }
	if err == nil {
		t.held.Advance(end.State)
	} else {
		doubt = t.doubtWithoutLedger(err)
	}
	var requeued []*request
	for _, r := range t.unanswered() {
		switch cause := doubt(r); {
		case cause != nil:
			unknown := failure.Segment(r.name()).Classify(cause)
			unknown.MaybeApplied = true
			r.fail(unknown)
		case err == nil && r.offset+r.length <= t.base+end.Length:
			r.succeed(r.offset)
		default:
			r.tries++
			requeued = append(requeued, r)
		}
	}
	if err == nil {
		// If this fails, the next call to find the tail without a holder records it.
		_, _ = s.recordTail(s.ctx, t.head, end)
	}
	h.setTail(nil)
	h.requeue(requeued...)
}

// doubtWithoutLedger says why a write cannot be decided afresh, when its ledger
// cannot tell. The head may: another gateway may have settled the ledger, which
// a merge or a truncation may have removed since.
func (t *tail) doubtWithoutLedger(cause error) func(*request) error {
	s := t.holder.store
	latest, err := s.readHead(s.ctx, t.head.Name, t.head.id)
	if err == nil && latest.tailLedger() == t.writer.Ref() {
		err = cause
	}
	writers := receipts.NewTable(latest.GetWriters())
	return func(r *request) error {
		if err != nil || latest.chainEnd() <= r.offset {
			return err
		}
		if verdict, _ := writers.Check(r.WriterID, r.Sequence, r.offset); len(r.WriterID) == 0 || verdict == receipts.Forgotten {
			return errors.New("its ledger was taken over, and is gone")
		}
		return nil
	}
}
