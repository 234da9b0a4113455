package tier1

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	defaultRolloverBytes = 256 << 20
	rolloverAge          = time.Hour
	// rolloverPostponement is how long a tail goes on while the metadata store is away.
	rolloverPostponement = 10 * time.Second
)

// tail is the open ledger of an Appender. The first record makes it, so an owner
// that writes nothing leaves nothing.
type tail struct {
	// head is as it was linked, and base is where its chain ends.
	head head
	base int64
	// A restore places the ledger by these headers. It may have lost its first entries to a truncation.
	firstHeader, batchHeader []byte
	writer                   ledgerapi.Writer
	held                     *tails.Held
	// release ends the tail as soon as the appender has its turn free.
	release func()

	records, bytes     int64
	started, keepUntil time.Time
}

func (t *tail) isDue() bool {
	full := t.bytes >= cmp.Or(t.head.Record.RolloverBytes, defaultRolloverBytes)
	return (full || time.Since(t.started) >= rolloverAge) && time.Now().After(t.keepUntil)
}

// send needs the turn. Whatever goes wrong fails the appender.
func (a *Appender) send(ctx context.Context, records [][]byte) {
	s := a.store
	if t := a.tail; t != nil && t.isDue() {
		if t.keepUntil = time.Now().Add(rolloverPostponement); s.config.Metadata.Sync(s.ctx) == nil {
			a.endTail()
		}
	}
	if _, _, err := a.state(); err != nil {
		return
	}
	if a.tail == nil {
		if err := a.startTail(s.ctx); err != nil {
			a.fail(a.log.Classify(err))
			return
		}
	}
	t := a.tail
	a.update(func() { a.next += int64(len(records)) })
	for i, record := range records {
		// A failure reaches every later entry, so the last speaks for all.
		var done func(int64, error)
		var header []byte
		if t.bytes += int64(len(record)); i == len(records)-1 {
			done, header = a.acknowledger(t, t.bytes), t.batchHeader
		}
		if t.records == 0 {
			header = t.firstHeader
		}
		if err := t.writer.AppendAsync(ctx, header, record, done); err != nil {
			a.endTail()
			return
		}
		t.records++
	}
}

func (a *Appender) acknowledger(t *tail, bytes int64) func(int64, error) {
	return func(entry int64, err error) {
		if err != nil {
			t.release()
			return
		}
		t.held.Advance(tails.State{Length: bytes, LastEntry: entry})
		a.update(func() { a.durable = t.base + entry + 1 })
	}
}

// check says whether the appender may still write.
func (a *Appender) check(h head) error {
	if err := cmp.Or(checkOwner(h, a.handle), checkEnabled(h)); err != nil || h.Record.Appenders == a.number {
		return err
	}
	return errSuperseded(h)
}

func (a *Appender) startTail(ctx context.Context) error {
	s := a.store
	h, err := s.heads.Read(ctx, a.handle.Name, a.handle.Incarnation)
	if err == nil {
		err = a.check(h)
	}
	// This appender's last ledger, if recording it failed.
	if err == nil && h.Record.Tail != nil {
		h, _, err = s.settleTail(ctx, h)
	}
	if err != nil {
		return err
	}
	writer, err := intents.CreateLedger(ctx, s.ledgers, h.Record.Quorum, h.Record.Pool, ledgerref.LogTag, h.Record.Name)
	if err != nil {
		return err
	}
	t := &tail{writer: writer, started: time.Now()}
	t.release = sync.OnceFunc(func() { go a.release(t) })
	t.held = s.tails.Hold(writer.Ref(), t.release)
	t.head, err = s.heads.Update(ctx, a.handle.Name, h.ID, func(h head) ([]metadata.Op, error) {
		if tailLedger(h) == writer.Ref() {
			return nil, catalog.ErrUnchanged
		}
		if err := a.check(h); err != nil {
			return nil, err
		}
		if h.Record.Tail != nil || chainEnd(h) != a.Next() {
			return nil, a.log.Errorf(ErrCorrupt, "its chain ends before address %d, and its records before %d", chainEnd(h), a.Next())
		}
		h.Record.Tails++
		h.Record.Tail = s.tails.Tail(writer.Ref(), &recordsv1.Epoch{Number: a.handle.Epoch})
		h.Record.FormatVersion = max(h.Record.FormatVersion, chain.Format(h.Record.Chain, h.Record.Tail))
		return []metadata.Op{intents.Link(writer.Ref().ID)}, nil
	})
	if err != nil {
		t.held.Drop()
		intents.GiveUp(ctx, s.config.Metadata, writer)
		return err
	}
	a.tail, t.base = t, chainEnd(t.head)
	if writer.Ref().Identity == 0 {
		t.label()
	}
	return nil
}

// label is for a ledger of format 1, which has no journal: there the label is all that says whose the entries are.
func (t *tail) label() {
	h := t.head.Record
	header := &recordsv1.LogEntryHeader{
		FormatVersion: cluster.FormatVersion,
		Label:         &recordsv1.Label{Owner: cmp.Or(h.Origin, t.head.ID), Log: true, Offset: t.base, TailNumber: h.Tails, Restoration: h.Restoration},
	}
	t.batchHeader = cluster.Encode(header)
	header.Label.Name, header.Label.Policy = h.Name, &recordsv1.SegmentPolicy{Quorum: h.Quorum, Pool: h.Pool, RolloverBytes: h.RolloverBytes}
	t.firstHeader = cluster.Encode(header)
}

func (a *Appender) release(t *tail) {
	a.turn <- struct{}{}
	defer func() { <-a.turn }()
	if a.tail == t {
		a.endTail()
	}
}

// endTail needs the turn. It closes the tail, if any, and fails the appender
// unless every record is acknowledged by then.
func (a *Appender) endTail() {
	s, t := a.store, a.tail
	if t == nil {
		return
	}
	a.tail = nil
	defer t.held.Drop()
	cause := t.writer.Close(s.ctx)
	next, durable, _ := a.state()
	if cause == nil && durable == next {
		// If this fails, the next call to find the tail without a holder records it.
		_, _ = s.recordTail(s.ctx, t.head, t.records)
		return
	}
	latest, end, err := s.settleTail(s.ctx, t.head)
	if durable == next {
		return
	}
	verdict := err
	if err == nil {
		if cause == nil || errors.Is(cause, ledger.ErrFenced) || errors.Is(cause, ledger.ErrNotFound) {
			cause = errors.New("its ledger was closed under it; carry on from a new appender's next address")
		}
		verdict = cmp.Or(a.check(latest), cause)
	}
	failed := a.log.Classify(verdict)
	failed.MaybeApplied = err != nil || end > durable
	a.fail(failed)
}
