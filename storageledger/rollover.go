package storageledger

import (
	"errors"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// startTail links a new ledger as the tail. checked is the head against which the waiting write has passed its
// checks. If the head has since changed in a way that could fail them, startTail returns errStartOver.
func (w *segmentWriter) startTail(checked head) error {
	s := w.store
	t := &tail{owner: w, epoch: epochOf(checked), receipts: receipts.NewTable(checked.Record.Writers)}
	held, err := s.chains.StartTail(s.chains.Lifetime, checked, lifecycle.TailOptions[*recordsv1.SegmentHead]{
		Epoch: checked.Record.Epoch,
		MayLink: func(latest head) error {
			if epochOf(latest) != t.epoch || latest.Record.Sealed {
				return errStartOver
			}
			return nil
		},
		Release: func() { t.raise(&t.released) },
	})
	if errors.Is(err, lifecycle.ErrChainMoved) || errors.Is(err, intents.ErrCollected) {
		return errStartOver
	}
	if err != nil {
		return err
	}

	t.HeldTail = held
	t.labels = newLabels(checked, held.Writer.Ref(), held.Base, held.Head.Record.Tails)
	t.idleTimer = time.AfterFunc(t.idleTime(), func() { t.raise(&t.idle) })
	t.locked(func() { w.tail = t })
	return nil
}

// rollOver ends a tail that is full, old or idle; the next write starts another.
// While the metadata store is away, appends go on in the old one instead.
func (w *segmentWriter) rollOver() {
	t := w.tail
	if !t.MayRollOver(w.store.chains.Lifetime) {
		t.idleTimer.Reset(t.idleTime())
		return
	}
	w.endTail()
}

// endTail closes the tail and moves it into the chain. The writes in flight are answered if the closed
// ledger has them, and queued again if not. None is tried again before the ledger's end is known,
// or it could be stored twice.
func (w *segmentWriter) endTail() {
	s, t := w.store, w.tail
	var again []*request
	ending, err := t.close()
	if err == nil {
		t.Held.Advance(ending.State)
		again = t.answerByEnding(ending)
		// If this fails, the next call that finds the tail without a holder records it.
		_, _ = s.chains.RecordTail(s.chains.Lifetime, t.Head, ending)
	} else {
		again = t.answerByHead(err)
	}

	t.locked(func() {
		t.idleTimer.Stop()
		t.Held.Drop()
		w.tail = nil
	})
	for _, r := range again {
		r.tries++
	}
	w.requeue(again...)
}

// answerByEnding acknowledges the unanswered writes that the closed ledger has, and returns the others.
func (t *tail) answerByEnding(closed ending) (again []*request) {
	for _, r := range t.takeUnanswered() {
		if r.offset+r.length <= t.Base+closed.Length {
			r.succeed(r.offset)
		} else {
			again = append(again, r)
		}
	}
	return again
}

// answerByHead deals with the unanswered writes of a ledger whose recovery has failed with cause. The head may
// still tell what became of them: another gateway may have recorded the ledger, and a merge or a truncation
// removed it since. It returns the writes that are safe to try again, and fails the others as outcome unknown.
func (t *tail) answerByHead(cause error) (again []*request) {
	s := t.owner.store
	latest, headErr := s.chains.Heads.Reread(s.chains.Lifetime, t.Head)
	if headErr == nil && tailLedger(latest) == t.Writer.Ref() {
		headErr = cause // no one has recorded the ledger, so the head tells nothing
	}
	table := receipts.NewTable(latest.Record.GetWriters())

	for _, r := range t.takeUnanswered() {
		err := headErr
		// If the segment now reaches past the write's offset, only a receipt can tell whose bytes are there.
		if err == nil && chainEnd(latest) > r.offset {
			if match, _ := table.Check(r.WriterID, r.Sequence, r.offset); len(r.WriterID) == 0 || match == receipts.Forgotten {
				err = errors.New("its ledger was taken over, and is gone")
			}
		}
		if err == nil {
			again = append(again, r)
			continue
		}
		unknown := classify.Error(failure.Segment(r.name()), err)
		unknown.MaybeApplied = true
		r.fail(unknown)
	}
	return again
}
