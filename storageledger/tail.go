package storageledger

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
)

const (
	// maxIdleTime is how long a gateway keeps a tail that no one writes to.
	maxIdleTime = 5 * time.Minute
	// entryBytes is the least that a read of a large write fetches.
	entryBytes = 64 << 10
	// The writer table is stored this often, which bounds a takeover's replay.
	checkpointBytes   = 4 << 20
	checkpointEntries = 4096
)

// tail is an open ledger that this gateway writes for a segment.
type tail struct {
	holder *holder
	// head is as it was linked. Where its chain ends, which is base, and its writer
	// table do not change while the tail is linked.
	head   head
	base   int64
	label  *recordsv1.Label
	writer ledgerapi.Writer
	held   *tails.Held

	// What has been handed to the writer. Only the holder's goroutine uses these.
	length, entries          int64
	writers                  *receipts.Table
	replayFrom, replayOffset int64
	started, keepUntil       time.Time
	callbacks                sync.WaitGroup
	idleTimer                *time.Timer

	// Guarded by Store.mu.
	inFlight       []*request
	failure        error
	idle, released bool
}

func newTail(h *holder, linked head, writer ledgerapi.Writer) *tail {
	t := &tail{
		holder: h, head: linked, base: linked.chainEnd(), writer: writer, writers: receipts.NewTable(linked.Writers),
		started: time.Now(),
	}
	t.idleTimer = time.AfterFunc(t.idleTime(), func() { t.raise(&t.idle) })
	t.held = h.store.tails.Hold(writer.Ref(), func() { t.raise(&t.released) })
	return t
}

func (t *tail) raise(flag *bool) {
	t.locked(func() {
		*flag = true
		t.holder.wake()
	})
}

// idleTime is short under retention by age, which starts when a ledger is closed.
func (t *tail) idleTime() time.Duration {
	return min(maxIdleTime, cmp.Or(retentionPeriod(t.head.Policy), maxIdleTime))
}

func (t *tail) locked(do func()) {
	t.holder.store.mu.Lock()
	defer t.holder.store.mu.Unlock()
	do()
}

func (t *tail) end() int64 { return t.base + t.length }

func (t *tail) accepts(r *request) bool {
	verdict, _ := r.check(t.writers)
	return verdict == receipts.New && r.length > 0 && (r.Offset == nil || *r.Offset == t.end()) &&
		r.appender.handle.Epoch == t.head.epoch()
}

func (t *tail) isDue() bool {
	policy, now := t.head.Policy, time.Now()
	return (t.length >= rolloverBytes(policy) || now.Sub(t.started) >= rolloverAge(policy)) && now.After(t.keepUntil)
}

// append cuts a write into entries. Only the last one moves the complete length,
// so a write that a crash cuts short is no part of the segment.
func (t *tail) append(r *request) {
	t.idleTimer.Reset(t.idleTime())
	r.offset = t.end()
	t.locked(func() { t.inFlight, t.idle = append(t.inFlight, r), false })
	var partial []byte
	if r.length > entryBytes || len(r.Data) > 1 {
		partial = cluster.Encode(t.header(t.label))
	}
	remaining := r.length
	for _, piece := range r.Data {
		for payload := range slices.Chunk(piece, entryBytes) {
			var err error
			if remaining -= int64(len(payload)); remaining > 0 && t.entries == 0 {
				err = t.writer.AppendAsync(t.holder.store.ctx, cluster.Encode(t.header(t.nextLabel())), payload, nil)
			} else if remaining > 0 {
				err = t.writer.AppendAsync(t.holder.store.ctx, partial, payload, nil)
			} else {
				err = t.appendLast(r, payload)
			}
			if err != nil {
				t.fail(err)
				return
			}
			t.entries++
		}
	}
}

func (t *tail) nextLabel() *recordsv1.Label {
	if t.entries == 0 {
		return t.head.firstLabel(t.label)
	}
	return t.label
}

func (t *tail) header(label *recordsv1.Label) *recordsv1.SegmentEntryHeader {
	return &recordsv1.SegmentEntryHeader{FormatVersion: cluster.FormatVersion, CompleteLength: t.length, ReplayFrom: t.replayFrom, Label: label}
}

func (t *tail) appendLast(r *request, payload []byte) error {
	t.length += r.length
	header, length := t.header(t.nextLabel()), t.length
	if len(r.WriterID) > 0 {
		header.WriterId, header.Receipt = r.WriterID, &recordsv1.Receipt{Sequence: r.Sequence, Offset: r.offset, Length: r.length, Digest: r.digest}
		t.writers.Add(header.WriterId, header.Receipt)
	}
	if t.length-t.replayOffset >= checkpointBytes || t.entries-t.replayFrom >= checkpointEntries {
		t.replayFrom, t.replayOffset = t.entries, t.length
		header.ReplayFrom, header.Writers = t.replayFrom, t.writers.Record()
	}
	t.callbacks.Add(1)
	err := t.writer.AppendAsync(t.holder.store.ctx, cluster.Encode(header), payload, func(id int64, err error) {
		defer t.callbacks.Done()
		if err != nil {
			t.fail(err)
			return
		}
		t.held.Advance(tails.State{Length: length, LastEntry: id})
		t.locked(func() { t.inFlight[0], t.inFlight = nil, t.inFlight[1:] })
		r.succeed(r.offset)
	})
	if err != nil {
		t.callbacks.Done()
	}
	return err
}

func (t *tail) fail(err error) {
	t.locked(func() {
		t.failure = cmp.Or(t.failure, err)
		t.holder.wake()
	})
}

// drain waits until the ledger has answered every write, and returns its failure.
func (t *tail) drain() (failure error) {
	defer context.AfterFunc(t.holder.store.ctx, func() { _ = t.writer.Close(t.holder.store.ctx) })()
	t.callbacks.Wait()
	t.locked(func() { failure = t.failure })
	return failure
}

// unanswered is the writes that failed, once the tail is drained.
func (t *tail) unanswered() (requests []*request) {
	t.locked(func() { requests, t.inFlight = t.inFlight, nil })
	return requests
}

// close ends the ledger, by recovery if it cannot as its writer.
func (t *tail) close() (ending, error) {
	s := t.holder.store
	failure := t.drain()
	if err := t.writer.Close(s.ctx); err == nil && failure == nil {
		return ending{tails.State{Length: t.length, LastEntry: t.entries - 1}, t.writers}, nil
	}
	return s.recoverTail(s.ctx, t.head)
}
