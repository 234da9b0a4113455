package storageledger

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/priority"
)

const (
	// maxIdleTime is how long a gateway keeps a tail that no one writes to.
	maxIdleTime = 5 * time.Minute
	// entryBytes is the size of the entries that a large write is cut into. A read fetches whole entries.
	entryBytes = 64 << 10
	// The whole table of receipts goes into a header after this many bytes or entries, so that
	// a takeover need not read more than that to rebuild the table.
	checkpointBytes   = 4 << 20
	checkpointEntries = 4096
)

// tail is the open ledger that this gateway writes for a segment. headers.go explains its entries.
type tail struct {
	*lifecycle.HeldTail[*recordsv1.SegmentHead]
	owner *segmentWriter
	// epoch is that of the owner for whom the tail was started. It takes no writes of another epoch.
	epoch  fencing.Epoch
	labels labels

	// These describe what has been appended, acknowledged or not. Only the segmentWriter's goroutine uses them.
	length, entries int64
	receipts        *receipts.Table
	// checkpointEntry is the latest entry that has the whole table, and checkpointLength the tail's length there.
	checkpointEntry, checkpointLength int64
	// callbacks counts the writes that the ledger has yet to answer.
	callbacks sync.WaitGroup
	idleTimer *time.Timer

	// These are guarded by Store.mu.
	inFlight []*request
	failure  error
	// idle is set by idleTimer. released is set when someone has asked for the tail to be closed.
	idle, released bool
}

func (t *tail) locked(do func()) {
	t.owner.store.mu.Lock()
	defer t.owner.store.mu.Unlock()
	do()
}

// raise sets one of the tail's flags, and wakes the segmentWriter to act on it.
func (t *tail) raise(flag *bool) {
	t.locked(func() {
		*flag = true
		t.owner.wake()
	})
}

// idleTime is how long the tail stays open without a write. Retention by age can only
// drop closed ledgers, so a segment that has it closes an idle tail sooner.
func (t *tail) idleTime() time.Duration {
	if period := retentionPeriod(t.Head.Record.Policy); period > 0 {
		return min(period, maxIdleTime)
	}
	return maxIdleTime
}

// end is the offset in the segment at which the next write goes.
func (t *tail) end() int64 { return t.Base + t.length }

// accepts reports whether a write can be appended without a look at the head.
func (t *tail) accepts(r *request) bool {
	match, _ := r.lookUp(t.receipts)
	atEnd := r.Offset == nil || *r.Offset == t.end()
	return match == receipts.New && r.length > 0 && atEnd && r.appender.handle.Epoch == t.epoch
}

func (t *tail) isDue() bool {
	policy := t.Head.Record.Policy
	return t.IsDue(t.length, rolloverBytes(policy), rolloverAge(policy))
}

// append cuts a write into entries. Only the last one moves the complete length,
// so a write that a crash cuts short is no part of the segment.
func (t *tail) append(r *request) {
	t.idleTimer.Reset(t.idleTime())
	r.offset = t.end()
	t.locked(func() {
		t.inFlight = append(t.inFlight, r)
		t.idle = false
	})

	// One encoded header serves all entries of the write but the last. It is encoded again after the ledger's
	// first entry, because that one has a different label.
	var header []byte
	// Each payload is hashed just before it is copied, so that it is loaded into the processor's cache only once.
	var digest receipts.Digest
	steps := priority.LongSteps()
	remaining := r.length
	// unpaced is what remains after the parts that Pace has let through.
	unpaced := remaining
	for _, piece := range r.Data {
		for payload := range slices.Chunk(piece, entryBytes) {
			if r.Pace != nil && remaining <= unpaced && !t.isWanted() {
				unpaced = remaining - r.Pace(remaining)
			}
			remaining -= int64(len(payload))
			if len(r.WriterID) > 0 {
				digest.Add(payload)
			}
			var err error
			if remaining == 0 {
				err = t.appendLast(r, payload, digest.Sum())
			} else {
				if header == nil || t.entries == 1 {
					header = cluster.Encode(t.nextHeader())
				}
				err = t.Writer.AppendAsync(t.owner.store.chains.Lifetime, header, payload, nil)
			}
			if err != nil {
				t.fail(err)
				return
			}
			t.entries++
			steps.Check(len(payload))
		}
	}
}

// isWanted reports whether something waits for the tail's writes to end, so that they should not be paced.
func (t *tail) isWanted() (wanted bool) {
	t.locked(func() { wanted = t.released || t.failure != nil || t.owner.store.closed })
	return wanted
}

// nextHeader returns the fields that every header has, for the next entry.
func (t *tail) nextHeader() *recordsv1.SegmentEntryHeader {
	label := t.labels.later
	if t.entries == 0 {
		label = t.labels.first
	}
	return &recordsv1.SegmentEntryHeader{FormatVersion: cluster.Format1, CompleteLength: t.length, ReplayFrom: t.checkpointEntry, Label: label}
}

// appendLast appends the entry that completes a write. The write is answered when the ledger confirms it.
func (t *tail) appendLast(r *request, payload []byte, digest uint64) error {
	t.length += r.length
	header := t.nextHeader()
	if len(r.WriterID) > 0 {
		header.WriterId = r.WriterID
		header.Receipt = &recordsv1.Receipt{Sequence: r.Sequence, Offset: r.offset, Length: r.length, Digest: digest}
		t.receipts.Add(header.WriterId, header.Receipt)
	}
	if t.length-t.checkpointLength >= checkpointBytes || t.entries-t.checkpointEntry >= checkpointEntries {
		t.checkpointEntry = t.entries
		t.checkpointLength = t.length
		header.ReplayFrom = t.checkpointEntry
		header.Writers = t.receipts.Record()
	}

	length := t.length
	t.callbacks.Add(1)
	err := t.Writer.AppendAsync(t.owner.store.chains.Lifetime, cluster.Encode(header), payload, func(id int64, err error) {
		defer t.callbacks.Done()
		if err != nil {
			t.fail(err)
			return
		}
		t.Held.Advance(tails.State{Length: length, LastEntry: id})
		t.locked(func() {
			t.inFlight[0] = nil
			t.inFlight = t.inFlight[1:]
		})
		r.succeed(r.offset)
	})
	if err != nil {
		t.callbacks.Done()
	}
	return err
}

// fail has the segmentWriter end the tail. The writes in flight are answered then.
func (t *tail) fail(err error) {
	t.locked(func() {
		t.failure = cmp.Or(t.failure, err)
		t.owner.wake()
	})
}

// drain waits until the ledger has answered every write, and returns the tail's failure, if any.
func (t *tail) drain() (failure error) {
	// If the Store gives up meanwhile, closing the ledger with the ended context fails what is in flight.
	ctx := t.owner.store.chains.Lifetime
	cancelClose := context.AfterFunc(ctx, func() { _ = t.Writer.Close(ctx) })
	defer cancelClose()

	t.callbacks.Wait()
	t.locked(func() { failure = t.failure })
	return failure
}

// takeUnanswered returns the writes that the ledger has not confirmed. The tail must be drained.
func (t *tail) takeUnanswered() (requests []*request) {
	t.locked(func() {
		requests = t.inFlight
		t.inFlight = nil
	})
	return requests
}

// close closes the ledger as its writer or, if that or any write has failed, by recovery.
func (t *tail) close() (ending, error) {
	s := t.owner.store
	writeErr := t.drain()
	closeErr := t.Writer.Close(s.chains.Lifetime)
	if writeErr != nil || closeErr != nil {
		return s.chains.RecoverTail(s.chains.Lifetime, t.Head)
	}
	return newEnding(tails.State{Length: t.length, LastEntry: t.entries - 1}, t.receipts), nil
}
