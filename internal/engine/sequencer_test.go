package engine

import (
	"bytes"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/test/harness"
)

func isAnswered(request *Request) bool {
	select {
	case <-request.done:
		return true
	default:
		return false
	}
}

func addTo(ledger uint64, entries []entry.Entry) Op {
	for i := range entries {
		entries[i].Ledger = ledger
		entries[i].Raw = entries[i].AppendTo(nil)
	}
	return Op{Kind: Add, Ledger: ledger, Entries: entries}
}

func TestCommitOfManyBatchesIsDurableAcrossPebblesLogs(t *testing.T) {
	f := startAtFormat1(t)
	var ops []Op
	for ledger := range uint64(12) {
		ops = append(ops, addTo(ledger, sized(batchBytes, 0)))
	}
	commits := f.synced.Load()
	f.NoError(f.submit(ops...).Wait(t.Context()))
	recovered := f.afterPowerLoss()
	f.Equal(commits+1, f.synced.Load())
	f.Empty(recovered.Loss())
	for _, op := range ops {
		ids, _ := recovered.read(Query{Ledger: op.Ledger, Last: MaxEntry, MaxBytes: math.MaxInt32})
		f.Equal([]int64{0}, ids, "ledger %d", op.Ledger)
	}
}

func TestBulkWriteHoldsUpItsLedgerAlone(t *testing.T) {
	f := start(t)
	reached, release := f.gate.HoldTable()
	defer release()
	bulk := f.submit(Op{Kind: Add, Ledger: 1, Entries: sized(bulkBytes, 0)})
	harness.Receive(t, "the table's sync", reached)
	inspected := f.submit(Op{Ledger: 1, work: func() error { return nil }})
	later := f.submit(Op{Kind: Add, Ledger: 1, Entries: sized(bulkBytes, 1)})
	fenced := f.submit(fence)
	refused := f.submit(add(2))

	f.True(f.do(Op{Kind: Fence, Ledger: 2}).Fenced)
	for i, request := range []*Request{bulk, inspected, later, fenced, refused} {
		f.False(isAnswered(request), "request %d", i)
	}
	f.Positive(f.CommitAge())

	release()
	f.NoError(fenced.Wait(t.Context()))
	f.Equal(State{Fenced: true, LAC: 0, LastEntry: 1}, fenced.Ops[0].State)
	recovered := f.afterPowerLoss()
	recovered.holds(0, 1)
	recovered.refuses(add(2), ErrFenced)
	f.NoError(refused.Wait(t.Context()))
	f.ErrorIs(refused.Ops[0].Err, ErrFenced)
}

func TestTryCommitStoresALoneAddDurablyAndRefusesAFencedOne(t *testing.T) {
	f := start(t)
	commit := func(op Op) error {
		ops := []Op{op}
		harness.Await(t, "an idle sequencer", func() bool { return f.TryCommit(ops) })
		return ops[0].Err
	}
	f.NoError(commit(add(0)))
	f.afterPowerLoss().holds(0)
	f.do(fence)
	f.ErrorIs(commit(add(1)), ErrFenced)
	f.holds(0)
	f.False(f.tryCommitAfterRound([]Op{addTo(2, sized(bulkBytes, 0))}), "a large add belongs in a table")
}

func TestSequencerWaitsForTryCommit(t *testing.T) {
	f := start(t)
	reached, release := f.gate.Hold()
	defer release()
	var committing sync.WaitGroup
	committing.Go(func() {
		for !f.TryCommit([]Op{add(0)}) && t.Context().Err() == nil {
			runtime.Gosched()
		}
	})
	harness.Receive(t, "the sync", reached)
	f.Positive(f.CommitAge())
	f.False(f.committing.TryLock())

	fenced := f.submit(fence)
	harness.Await(t, "the sequencer takes the request", func() bool { return len(f.queue) == 0 })
	release()
	committing.Wait()
	f.NoError(fenced.Wait(t.Context()))
	f.Equal(State{Fenced: true, LAC: -1, LastEntry: 0}, fenced.Ops[0].State)
}

func TestTryCommitOvertakesNothing(t *testing.T) {
	f := start(t)
	reached, release := f.gate.HoldTable()
	defer release()
	bulk := f.submit(Op{Kind: Add, Ledger: 1, Entries: sized(bulkBytes, 0)})
	harness.Receive(t, "the table's sync", reached)
	harness.Await(t, "another ledger's add", func() bool { return f.TryCommit([]Op{addTo(2, sized(10, 0))}) })
	f.False(f.tryCommitAfterRound([]Op{add(1)}), "it overtook the bulk write")
	release()
	f.NoError(bulk.Wait(t.Context()))

	// The sequencer has received a fence and waits for the lock, which TryCommit usually gets first.
	for ledger := uint64(3); ledger < 30; ledger++ {
		ops := []Op{addTo(ledger, sized(10, 0))}
		f.committing.Lock()
		fenced := f.submit(Op{Kind: Fence, Ledger: ledger})
		harness.Await(t, "the sequencer takes the fence", func() bool { return len(f.queue) == 0 })
		f.committing.Unlock()
		if f.TryCommit(ops) {
			f.ErrorIs(ops[0].Err, ErrFenced)
		}
		f.NoError(fenced.Wait(t.Context()))
	}
}

func TestSegmentsGatherBehindABulkWriteAndLogsDoNot(t *testing.T) {
	f := start(t)
	of := func(ledger uint64, id int64) Op { return addTo(ledger, sized(bulkBytes, id)) }
	reached, release := f.gate.HoldTable()
	defer release()
	f.submit(of(1, 0))
	harness.Receive(t, "the table's sync", reached)
	for _, op := range []Op{of(2, 0), of(3, 0), of(2, 1), {Kind: Fence, Ledger: 3}} {
		f.submit(op)
		f.do(Op{Kind: Fence, Ledger: 4})
	}
	refused, log := f.submit(of(3, 1)), of(5, 0)
	log.Tier1 = true
	f.do(log)

	release()
	f.NoError(refused.Wait(t.Context()))
	f.ErrorIs(refused.Ops[0].Err, ErrFenced)
	f.Equal(f.pending.of(2).runs[1].place.Position+f.pending.of(2).runs[1].place.Size, f.pending.of(3).runs[0].place.Position, "one group")
	f.NotEqual(f.pending.of(1).runs[0].place.Table, f.pending.of(5).runs[0].place.Table)
	recovered := f.afterPowerLoss()
	for ledger, want := range map[uint64][]int64{1: {0}, 2: {0, 1}, 3: {0}, 5: {0}} {
		ids, _ := recovered.read(Query{Ledger: ledger, Last: MaxEntry, MaxBytes: math.MaxInt32})
		f.Equal(want, ids, "ledger %d", ledger)
	}
}

func TestRequestsBehindAStuckBulkWriteAreBounded(t *testing.T) {
	f := start(t)
	reached, release := f.gate.HoldTable()
	defer release()
	f.submit(Op{Kind: Add, Ledger: 1, Entries: sized(bulkBytes, 0)})
	harness.Receive(t, "the table's sync", reached)
	taken := make(chan struct{})
	f.submit(append(slices.Repeat([]Op{fence}, maxBlockedOps), Op{Ledger: 2, work: func() error { close(taken); return nil }})...)
	harness.Receive(t, "the fences to be taken", taken)
	var last *Request
	for range queuedRequests {
		last = f.submit(fence)
	}
	f.Len(f.queue, queuedRequests)
	release()
	f.NoError(last.Wait(t.Context()))
}

func TestConcurrentBulkAndSmallAddsAllSurvive(t *testing.T) {
	f := start(t)
	const ledgers, entries = 6, 8
	var writers sync.WaitGroup
	written := make([][]byte, ledgers)
	for ledger := range uint64(ledgers) {
		writers.Go(func() {
			var last *Request
			random, end := rand.New(rand.NewPCG(ledger, 0)), int64(0)
			for id := range int64(entries) {
				e := entry.Entry{Ledger: ledger, ID: id, LAC: id - 1, Payload: harness.RandomBytes(byte(id), 10+bulkBytes*random.IntN(2))}
				end += int64(len(e.Payload))
				e.End = end
				e.Raw = e.AppendTo(nil)
				written[ledger] = append(written[ledger], e.Raw...)
				last = f.submit(Op{Kind: Add, Ledger: ledger, Entries: []entry.Entry{e}})
			}
			assert.NoError(t, last.Wait(t.Context()))
		})
	}
	writers.Wait()
	recovered := f.afterPowerLoss()
	f.Empty(recovered.Loss())
	for ledger, want := range written {
		result, err := recovered.Read(Query{Ledger: uint64(ledger), Last: MaxEntry, MaxBytes: math.MaxInt32})
		f.NoError(err)
		f.True(bytes.Equal(want, result.Entries), "ledger %d", ledger)
	}
}

func TestLogsAreAdmittedPastBulkDataThatWaitsForRoom(t *testing.T) {
	f := start(t)
	reached, release := f.gate.HoldTable()
	defer release()
	f.submit(Op{Kind: Add, Ledger: 1, Entries: slices.Repeat(sized(1<<20, 0), budgetBytes>>20)})
	harness.Receive(t, "the table's sync", reached)
	f.False(f.budget.TryAcquire(1))
	record := entry.Entry{Ledger: 2, LAC: -1}
	record.Raw = record.AppendTo(nil)
	f.Zero(f.do(Op{Kind: Add, Ledger: 2, Entries: []entry.Entry{record}, Tier1: true}).LastEntry)
}
