package engine

import (
	"context"
	"log/slog"
	"math"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/test/harness"
)

type fixture struct {
	*require.Assertions
	*Engine
	t      *testing.T
	memory *vfs.MemFS
	gate   *harness.SyncGate
}

func startOn(t *testing.T, memory *vfs.MemFS) fixture {
	gate := harness.NewSyncGate(memory)
	e, err := Open("/bookie", gate, 0, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	require.NoError(t, e.Start(&recordsv1.DirectoryIdentity{FormatVersion: 1, Incarnation: 1}))
	return fixture{require.New(t), e, t, memory, gate}
}

func startAtFormat1(t *testing.T) fixture { return startOn(t, vfs.NewCrashableMem()) }

// toFormat2 is an operation that moves a store to format 2.
var toFormat2 = Op{Kind: Fence, Ledger: 1 << 40, Identity: 1}

func start(t *testing.T) fixture {
	f := startAtFormat1(t)
	f.do(toFormat2)
	return f
}

func encoded(entries []entry.Entry) (value []byte) {
	for i := range entries {
		value = append(value, entries[i].Raw...)
	}
	return value
}

// upkeep runs pieces of upkeep now.
func (f fixture) upkeep(work ...func() error) {
	f.t.Helper()
	for _, next := range work {
		f.NoError(f.doUpkeep(next))
	}
}

func (f fixture) reclaimNow() { f.upkeep(func() error { return f.reclaimSparse(f.t.Context()) }) }

// afterPowerLoss opens what is synced at this moment.
func (f fixture) afterPowerLoss() fixture {
	return startOn(f.t, f.memory.CrashClone(vfs.CrashCloneCfg{}))
}

// sized makes entries of one size, each confirming the one before.
func sized(size int, ids ...int64) (entries []entry.Entry) {
	for _, id := range ids {
		e := entry.Entry{Ledger: 1, ID: id, LAC: id - 1, End: (id + 1) * int64(size), Payload: harness.RandomBytes(byte(id), size)}
		e.Raw = e.AppendTo(nil)
		entries = append(entries, e)
	}
	return entries
}

func add(ids ...int64) Op { return Op{Kind: Add, Ledger: 1, Entries: sized(10, ids...)} }

var (
	fence  = Op{Kind: Fence, Ledger: 1}
	remove = Op{Kind: Delete, Ledger: 1}
	all    = Query{Ledger: 1, Last: math.MaxInt64, MaxBytes: math.MaxInt32}
)

func (f fixture) do(op Op) State {
	f.t.Helper()
	state, err := f.Do(f.t.Context(), op)
	f.NoError(err)
	return state
}

func (f fixture) refuses(op Op, want error) {
	f.t.Helper()
	_, err := f.Do(f.t.Context(), op)
	f.ErrorIs(err, want)
}

func (f fixture) submit(ops ...Op) *Request {
	request, err := f.Submit(f.t.Context(), ops)
	f.NoError(err)
	return request
}

func (f fixture) read(q Query) (ids []int64, next int64) {
	result, err := f.Read(q)
	f.NoError(err)
	entries, err := entry.DecodeAll(nil, result.Entries, q.Ledger)
	f.NoError(err)
	for _, e := range entries {
		ids = append(ids, e.ID)
	}
	return ids, result.Next
}

func (f fixture) holds(want ...int64) {
	f.t.Helper()
	ids, _ := f.read(all)
	f.Equal(want, ids)
}

func TestAnsweredAddSurvivesPowerLoss(t *testing.T) {
	f := start(t)
	f.do(add(0, 1))
	f.afterPowerLoss().holds(0, 1)

	f.do(Op{Kind: Add, Ledger: 1, Entries: sized(bulkBytes, 2)})
	f.True(f.pending.of(1).runs[1].isPlaced())
	recovered := f.afterPowerLoss()
	recovered.holds(0, 1, 2)
	f.Empty(recovered.Loss())
}

func TestEntriesGoThroughTheLogIfNoTableCanBeWritten(t *testing.T) {
	f := start(t)
	f.NoError(f.memory.RemoveAll("/bookie/tables/open"))
	f.do(Op{Kind: Add, Ledger: 1, Entries: sized(bulkBytes, 0)})
	f.False(f.Failed())
	f.afterPowerLoss().holds(0)
	f.upkeep(f.indexPending)
	f.Empty(f.pending.of(1).runs)
	f.holds(0)
}

func TestFenceOfAnUnseenLedgerSurvivesPowerLoss(t *testing.T) {
	f := start(t)
	f.Equal(State{Fenced: true, LAC: -1, LastEntry: -1}, f.do(fence))
	f.refuses(add(0), ErrFenced)
	f.afterPowerLoss().refuses(add(0), ErrFenced)
}

func TestWriteBackPassesTheFence(t *testing.T) {
	f := start(t)
	f.do(fence)
	f.do(Op{Kind: WriteBack, Ledger: 1, Entries: sized(10, 0)})
	f.refuses(add(1), ErrFenced)
	f.afterPowerLoss().holds(0)
}

// Pebble shows the first operation's write while its sync is held.
func TestDuplicateIsNotAnsweredBeforeTheOriginalIsSynced(t *testing.T) {
	for name, op := range map[string]Op{"Add": add(0), "Fence": fence} {
		t.Run(name, func(t *testing.T) {
			f := startAtFormat1(t)
			reached, release := f.gate.Hold()
			defer release()
			original := f.submit(op)
			harness.Receive(t, "the sync", reached)
			duplicate := f.submit(op)
			if name == "Add" {
				harness.Await(t, "the entry is visible", func() bool { ids, _ := f.read(all); return len(ids) == 1 })
			}
			f.False(isAnswered(original) || isAnswered(duplicate), "answered before the sync")
			release()
			f.NoError(duplicate.Wait(t.Context()))
			f.NoError(duplicate.Ops[0].Err)
		})
	}
}

func TestAddsAndFencesInOneGroupKeepTheirOrder(t *testing.T) {
	f := start(t)
	request := f.submit(add(0, 1), fence, add(2))
	f.NoError(request.Wait(t.Context()))
	f.NoError(request.Ops[0].Err)
	f.Equal(State{Fenced: true, LAC: 0, LastEntry: 1}, request.Ops[1].State)
	f.ErrorIs(request.Ops[2].Err, ErrFenced)
	f.holds(0, 1)
}

func TestTombstoneOutlivesTheLedger(t *testing.T) {
	f := start(t)
	f.do(add(0, 1))
	other := entry.Entry{Ledger: 2, LAC: -1}
	other.Raw = other.AppendTo(nil)
	f.do(Op{Kind: Add, Ledger: 2, Entries: []entry.Entry{other}})
	f.do(remove)

	f = f.afterPowerLoss()
	f.refuses(add(2), ErrDeleted)
	f.refuses(Op{Kind: WriteBack, Ledger: 1, Entries: sized(10, 0)}, ErrDeleted)
	_, err := f.Read(all)
	f.ErrorIs(err, ErrDeleted)
	state, err := f.loadState(1)
	f.NoError(err)
	f.EqualValues(-1, state.LastEntry, "its entries are gone")
	f.Len(state.encode(), 1)
	ids, _ := f.read(Query{Ledger: 2, MaxBytes: 1})
	f.Equal([]int64{0}, ids)
}

func TestLongPollWakesOnAnAdvanceAndNotOnAFence(t *testing.T) {
	f := start(t)
	f.do(add(0, 1))
	f.do(fence)
	woken := make(chan int64, 1)
	go func() {
		lac, _ := f.WaitLAC(t.Context(), 1, 0, 0)
		woken <- lac
	}()
	harness.Await(t, "the poll waits or returns", func() bool {
		f.waiters.mu.Lock()
		defer f.waiters.mu.Unlock()
		return len(f.waiters.byLedger) > 0 || len(woken) > 0
	})
	f.do(Op{Kind: AdvanceLAC, Ledger: 1, LAC: 1})
	f.EqualValues(1, harness.Receive(t, "the long poll", woken))

	expired, cancel := context.WithCancel(t.Context())
	cancel()
	f.do(Op{Kind: AdvanceLAC, Ledger: 1, LAC: 0})
	lac, err := f.WaitLAC(expired, 1, 0, 5)
	f.NoError(err)
	f.EqualValues(1, lac)
	f.Empty(f.waiters.byLedger)
}

func TestAdmissionBlocksAddsAndLetsFencesThrough(t *testing.T) {
	f := start(t)
	reached, release := f.gate.Hold()
	defer release()
	f.submit(add(0))
	harness.Receive(t, "the sync", reached)
	large := Op{Kind: Add, Ledger: 1, Entries: sized(entry.MaxPayload, 1)}
	for range budgetBytes/entry.MaxPayload - 1 {
		f.submit(large)
	}
	ctx, cancel := context.WithCancel(t.Context())
	refused := make(chan error)
	go func() {
		_, err := f.Submit(ctx, []Op{large})
		refused <- err
	}()
	harness.Await(t, "an add waits for room", func() bool { return !f.budget.TryAcquire(0) })
	last := f.submit(fence)
	cancel()
	f.ErrorIs(harness.Receive(t, "the refusal", refused), context.Canceled)
	release()
	f.NoError(last.Wait(t.Context()))
}

func TestDamagedRunIsAnErrorAndNotAbsence(t *testing.T) {
	f := start(t)
	entries := sized(10, 0, 1, 2)
	value := encoded(entries)
	value[len(entries[0].Raw)+len(entries[1].Raw)-1]++
	f.NoError(f.dir.DB.Set(boundsOfRun(entries).key(runPrefix, 1), value, nil))

	ids, next := f.read(all)
	f.Equal([]int64{0}, ids)
	f.EqualValues(1, next)
	_, err := f.Read(Query{Ledger: 1, First: 1, Last: 9, MaxBytes: 100})
	f.ErrorIs(err, ErrCorrupt)
	f.refuses(add(1), ErrCorrupt)
	f.do(add(3))
}
