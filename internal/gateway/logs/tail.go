package logs

import (
	"cmp"
	"context"
	"errors"
	"sync"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/ledger"
)

// tail is the open ledger of an Appender. It is started for the first record,
// so an owner that writes nothing leaves no ledger behind.
type tail struct {
	*lifecycle.HeldTail[*recordsv1.LogHead]
	// firstHeader goes on the ledger's first entry, and batchHeader on the last entry of each batch. See setLabels.
	firstHeader, batchHeader []byte
	// release has the tail ended as soon as appendLock is free. It does not block.
	release func()
	// records and bytes count what has been appended, acknowledged or not.
	records, bytes int64
}

func (t *tail) isDue() bool {
	return t.IsDue(t.bytes, cmp.Or(t.Head.Record.RolloverBytes, lifecycle.DefaultRolloverBytes), lifecycle.DefaultRolloverAge)
}

// send hands records to the tail, after starting one if need be. Whatever goes wrong
// fails the Appender. The caller holds appendLock.
func (a *Appender) send(ctx context.Context, records [][]byte) {
	if t := a.tail; t != nil && t.isDue() && t.MayRollOver(a.store.chains.Lifetime) {
		a.endTail()
	}
	if _, _, err := a.state(); err != nil {
		return
	}
	if a.tail == nil {
		if err := a.startTail(a.store.chains.Lifetime); err != nil {
			a.fail(classify.Error(a.log, err))
			return
		}
	}

	t := a.tail
	a.update(func() { a.next += int64(len(records)) })
	for i, record := range records {
		t.bytes += int64(len(record))
		var done func(int64, error)
		var header []byte
		// Entries are confirmed in order, and a failure reaches all later ones. So only the last needs a callback.
		if i == len(records)-1 {
			done = a.onConfirmed(t, t.bytes)
			header = t.batchHeader
		}
		if t.records == 0 {
			header = t.firstHeader
		}
		if err := t.Writer.AppendAsync(ctx, header, record, done); err != nil {
			a.endTail()
			return
		}
		t.records++
	}
}

// onConfirmed returns the ledger's callback for the entry with which the tail reaches length bytes.
func (a *Appender) onConfirmed(t *tail, length int64) func(int64, error) {
	return func(entry int64, err error) {
		if err != nil {
			t.release()
			return
		}
		t.Held.Advance(tails.State{Length: length, LastEntry: entry})
		a.update(func() { a.durable = t.Base + entry + 1 })
	}
}

// startTail links a new ledger as the log's tail. The caller holds appendLock.
func (a *Appender) startTail(ctx context.Context) error {
	s := a.store
	h, err := s.chains.Heads.Read(ctx, a.handle.Name, a.handle.Incarnation)
	if err != nil {
		return err
	}
	if err := a.check(h); err != nil {
		return err
	}
	// Only this Appender can have linked a tail since it took over. This is its last one, which it failed to move into the chain.
	if h.Record.Tail != nil {
		h, _, err = s.chains.FenceTail(ctx, h)
		if err != nil {
			return err
		}
	}

	t := &tail{}
	t.release = sync.OnceFunc(func() { go a.release(t) })
	t.HeldTail, err = s.chains.StartTail(ctx, h, lifecycle.TailOptions[*recordsv1.LogHead]{
		Epoch: &recordsv1.Epoch{Number: a.handle.Epoch},
		MayLink: func(latest head) error {
			if err := a.check(latest); err != nil {
				return err
			}
			if end, next := chainEnd(latest), a.Next(); end != next {
				return a.log.Errorf(failure.ErrCorrupt, "its chain ends before address %d, and its records before %d", end, next)
			}
			return nil
		},
		Release: t.release,
	})
	if err != nil {
		return err
	}
	if t.Writer.Ref().Identity == 0 {
		t.setLabels()
	}
	a.tail = t
	return nil
}

// setLabels makes the tail's entries say which log they belong to, and where. Only a cluster at format 1
// needs that: it has no journal, so a restore has nothing else to go by. Each batch has a label,
// because a truncation may remove the first entry.
func (t *tail) setLabels() {
	h := t.Head.Record
	label := &recordsv1.Label{Owner: cmp.Or(h.Origin, t.Head.ID), Log: true, Offset: t.Base, TailNumber: h.Tails, Restoration: h.Restoration}
	header := &recordsv1.LogEntryHeader{FormatVersion: cluster.Format1, Label: label}
	t.batchHeader = cluster.Encode(header)

	label.Name = h.Name
	label.Policy = &recordsv1.SegmentPolicy{Quorum: h.Quorum, Pool: h.Pool, RolloverBytes: h.RolloverBytes}
	t.firstHeader = cluster.Encode(header)
}

// release ends t, unless it has been ended already.
func (a *Appender) release(t *tail) {
	a.appendLock <- struct{}{}
	defer func() { <-a.appendLock }()
	if a.tail == t {
		a.endTail()
	}
}

// endTail closes the tail, if there is one, and moves it into the chain. It fails the Appender
// unless every record is acknowledged by then. The caller holds appendLock.
func (a *Appender) endTail() {
	s, t := a.store, a.tail
	if t == nil {
		return
	}
	a.tail = nil
	defer t.Held.Drop()

	closeErr := t.Writer.Close(s.chains.Lifetime)
	next, durable, _ := a.state()
	if closeErr == nil && durable == next {
		// If this fails, the next call that finds the tail without a holder records it.
		_, _ = s.chains.RecordTail(s.chains.Lifetime, t.Head, ending{State: tails.State{Length: t.bytes, LastEntry: t.records - 1}})
		return
	}

	latest, end, fenceErr := s.chains.FenceTail(s.chains.Lifetime, t.Head)
	if durable == next {
		return
	}
	cause := fenceErr
	if cause == nil {
		cause = a.whyClosed(latest, closeErr)
	}
	failed := classify.Error(a.log, cause)
	// Recovery may have kept records that were not acknowledged.
	failed.MaybeApplied = fenceErr != nil || end > durable
	a.fail(failed)
}

// whyClosed explains to the client why its tail ended with records unacknowledged. latest is the
// head after the tail's recovery, and closeErr is what the ledger's own writer reported.
func (a *Appender) whyClosed(latest head, closeErr error) error {
	if err := a.check(latest); err != nil {
		return err
	}
	if closeErr == nil || errors.Is(closeErr, ledger.ErrFenced) || errors.Is(closeErr, ledger.ErrNotFound) {
		return errors.New("its ledger was closed under it; carry on from a new appender's next address")
	}
	return closeErr
}
