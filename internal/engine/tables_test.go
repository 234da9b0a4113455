package engine

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/test/harness"
)

func everyEntry(from int64) int64 { return from }

func idsBelow(end int64) (ids []int64) {
	for id := range end {
		ids = append(ids, id)
	}
	return ids
}

// startOnDisk starts a store that the test must close. It sends the entries that the upkeep finds damaged to found.
func startOnDisk(t *testing.T, files vfs.FS, dir string, found chan<- int64) fixture {
	e, err := Open(dir, files, 0, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	e.OnDamage(func(_ uint64, entry int64) {
		select {
		case found <- entry:
		default:
		}
	})
	require.NoError(t, e.Start(&recordsv1.DirectoryIdentity{FormatVersion: 1, Incarnation: 1}))
	f := fixture{Assertions: require.New(t), Engine: e, t: t}
	f.do(toFormat2)
	return f
}

func (f fixture) glob(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(f.path, pattern))
	f.NoError(err)
	return paths
}

func (f fixture) bytesOf(patterns ...string) (size int64) {
	for _, pattern := range patterns {
		for _, path := range f.glob(pattern) {
			if info, err := os.Stat(path); err == nil {
				size += info.Size()
			}
		}
	}
	return size
}

func TestManyGroupsOfManyLedgersShareOneTable(t *testing.T) {
	f := startOnDisk(t, vfs.Default, t.TempDir(), nil)
	const ledgers, groups, size = 200, 20, 1000
	for id := range int64(groups) {
		var ops []Op
		for ledger := range uint64(ledgers) {
			ops = append(ops, addTo(ledger, sized(size, id)))
		}
		f.NoError(f.submit(ops...).Wait(t.Context()))
	}
	f.Less(f.dir.DB.Metrics().WAL.BytesIn, uint64(ledgers*groups*size/20), "no entry goes through the write-ahead log")
	f.NoError(f.Close())
	f.Len(f.glob("tables/*/*.sst"), 1)
	f.Less(f.bytesOf("tables/store/*.sst"), int64(ledgers*groups*size*21/20))

	f = startOnDisk(t, vfs.Default, f.path, nil)
	f.holds(idsBelow(groups)...)
	f.NoError(f.Close())
}

func TestSmallAddsEndUpInOneRunOfATable(t *testing.T) {
	f := start(t)
	for id := range int64(20) {
		f.do(add(id))
		f.do(addTo(2, sized(10, id)))
	}
	f.upkeep(f.indexPending)
	runs := f.newCursor(1)
	f.True(runs.seek(0) && runs.ahead[0].isPlaced())
	f.Equal(runBounds{0, 19, 200}, runs.bounds())
	f.NoError(runs.close())
	hasRecords, err := hasKey(f.dir.DB, prefixRange(pendingPrefix))
	f.NoError(err)
	f.True(hasRecords, "the note that they are settled")
	f.Less(f.pending.recordBytes.Load(), int64(20))

	f.do(Op{Kind: Fence, Ledger: 3})
	f.Equal(State{LAC: 19, LastEntry: 20}, f.afterPowerLoss().do(add(20)))
	f.Equal(State{Fenced: true, LAC: 18, LastEntry: 19}, f.afterPowerLoss().do(fence))
}

func TestLACOfPendingRunsSurvivesPowerLoss(t *testing.T) {
	f := start(t)
	f.do(add(0))
	f.do(add(1, 2))
	f.Equal(State{Fenced: true, LAC: 1, LastEntry: 2}, f.afterPowerLoss().do(fence))
}

func TestPendingRunsAreBoundedWhileIndexingIsStuck(t *testing.T) {
	f := start(t)
	f.Engine.upkeep.mu.Lock()
	const size = bulkBytes / 2
	for id := range int64(3 * indexBytes / size) {
		f.do(Op{Kind: Add, Ledger: 1, Entries: sized(size, id)})
	}
	f.Less(f.pending.recordBytes.Load(), int64(2*indexBytes+2*size))
	f.Engine.upkeep.mu.Unlock()
	harness.Await(t, "indexing catches up", func() bool { return !f.pending.needIndexing() })
	f.upkeep(f.audit)
	f.afterPowerLoss().holds(idsBelow(3 * indexBytes / size)...)
}

// Commits go on while the upkeep copies runs, and may free or replace them.
func TestCopyOfARunThatChangesMeanwhileIsNotUsed(t *testing.T) {
	for name, op := range map[string]Op{"delete": remove, "late entry": add(1), "append": add(3)} {
		for _, isRewrite := range []bool{false, true} {
			f := start(t)
			f.do(add(0, 2))
			work := f.indexPending
			if isRewrite {
				f.upkeep(f.indexPending)
				f.do(addTo(2, sized(10, 0)))
				f = f.afterPowerLoss()
				f.upkeep(f.indexPending)
				work = func() error { return f.reclaimSparse(t.Context()) }
			}
			reached, release := f.gate.HoldTable()
			ended := make(chan error, 1)
			go func() { ended <- f.doUpkeep(work) }()
			harness.Receive(t, "the sync of the copies", reached)
			f.do(op)
			release()
			f.NoError(harness.Receive(t, "the upkeep", ended))
			f.upkeep(f.audit)
			f.do(Op{Kind: Fence, Ledger: 9})
			for _, f := range []fixture{f, f.afterPowerLoss()} {
				if op.Kind == Delete {
					state, err := f.loadState(1)
					f.NoError(err)
					f.EqualValues(-1, state.LastEntry, name)
				} else {
					f.holds(slices.Sorted(slices.Values([]int64{0, 2, op.Entries[0].ID}))...)
				}
			}
		}
	}
}

// A commit that frees the end of an index row gives the row another key, which the rewrite has not seen.
func TestTableIsKeptWhileAnyRowPointsIntoIt(t *testing.T) {
	f := withUnfinishedTable(t, Op{Kind: Add, Ledger: 1, Entries: sized(runBytes, 0, 1, 2, 4)})
	f.duringRewrite(Op{Kind: Add, Ledger: 1, Entries: sized(runBytes, 3)})
	f.holds(0, 1, 2, 3, 4)
	f.reclaimNow()
	f.EqualValues(1, f.Stats().Unfinished)
	f.holds(0, 1, 2, 3, 4)
}

func TestReadThatLosesItsTableStartsAgain(t *testing.T) {
	var onOpen atomic.Pointer[func()]
	files := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpOpen && filepath.Dir(op.Path) == "/bookie/tables/open" {
			if do := onOpen.Swap(nil); do != nil {
				(*do)()
			}
		}
		return nil
	}))
	f := startOnDisk(t, files, "/bookie", nil)
	defer func() { f.NoError(f.Close()) }()
	f.NoError(f.submit(add(0), addTo(2, sized(2*keptWaste, 0))).Wait(t.Context()))
	f.Engine.upkeep.mu.Lock()
	defer f.Engine.upkeep.mu.Unlock()
	f.do(Op{Kind: Delete, Ledger: 2})
	onOpen.Store(new(func() { f.NoError(f.reclaimSparse(t.Context())) }))
	f.holds(0)
	f.EqualValues(1, f.Stats().Dropped)
}

func TestIngestedTableIsReadThroughPebbleUntilItsFileIsRecorded(t *testing.T) {
	f := start(t)
	f.NoError(f.submit(Op{Kind: Add, Ledger: 1, Entries: sized(3000, idsBelow(50)...)}, addTo(2, sized(10, 0))).Wait(t.Context()))
	f.NoError(f.eachIdleTable(func(table *openTable) {
		_, err := f.tables.Ingest(table.writer)
		f.NoError(err)
		*table = openTable{e: f.Engine}
	}))
	f.holds(idsBelow(50)...)

	f = f.afterPowerLoss()
	f.reclaimNow()
	f.Equal(Stats{Dropped: 1, Unfinished: 1, RewrittenBytes: f.Stats().RewrittenBytes}, f.Stats())
	f.holds(idsBelow(50)...)
	f.upkeep(f.audit)
}

// Whatever happens to an open table, the store still knows what it held.
func TestLostPartOfAnUnfinishedTableIsDamageAndCanBeRepaired(t *testing.T) {
	entries := sized(runBytes, idsBelow(8)...)
	for name, harm := range map[string]func(path string, content []byte) error{
		"missing": func(path string, _ []byte) error { return os.Remove(path) },
		"short":   func(path string, content []byte) error { return os.Truncate(path, int64(len(content)-runBytes/2)) },
		"flipped": func(path string, content []byte) error {
			content[bytes.Index(content, entries[7].Payload)]++
			return os.WriteFile(path, content, 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			found := make(chan int64, 1)
			f := startOnDisk(t, vfs.Default, t.TempDir(), nil)
			f.do(Op{Kind: Add, Ledger: 1, Entries: entries})
			f.NoError(f.kill())
			path := f.glob("tables/open/*")[0]
			f.NoError(harm(path, []byte(harness.ReadFile(t, path))))

			f = startOnDisk(t, vfs.Default, f.path, found)
			defer func() { f.NoError(f.Close()) }()
			first := map[bool]int64{true: 0, false: 7}[name == "missing"]
			f.EqualValues(7, f.do(fence).LastEntry)
			f.reclaimNow()
			f.Equal(first, harness.Receive(t, "the report", found))
			_, err := f.Read(Query{Ledger: 1, First: 7, Last: 7, MaxBytes: 1})
			f.ErrorIs(err, ErrCorrupt)
			inspection, err := f.Inspect(t.Context(), 1, 0, 0, 7, everyEntry)
			f.NoError(err)
			f.Equal([]Fault{{First: first, Last: 7, Damaged: true}}, inspection.Faults)

			f.NoError(f.Discard(t.Context(), 1, 0, first, 7))
			f.do(Op{Kind: WriteBack, Ledger: 1, Entries: entries[first:]})
			f.reclaimNow()
			f.NoFileExists(path)
			f.holds(idsBelow(8)...)
			f.upkeep(f.audit)
		})
	}
}

func TestDiscardedPendingRunsStayGoneAndTheirCopiesStay(t *testing.T) {
	f := startOnDisk(t, vfs.Default, t.TempDir(), nil)
	f.do(Op{Kind: Add, Ledger: 1, Entries: sized(bulkBytes, 0, 1)})
	f.NoError(os.Truncate(f.glob("tables/open/*")[0], bulkBytes+bulkBytes/2))
	f.NoError(f.Discard(t.Context(), 1, 0, 1, 1))
	f.NoError(f.kill())
	f = startOnDisk(t, vfs.Default, f.path, nil)
	f.holds(0)
	f.do(Op{Kind: WriteBack, Ledger: 1, Entries: sized(bulkBytes, 1, 2)})
	f.NoError(f.kill())
	f = startOnDisk(t, vfs.Default, f.path, nil)
	f.holds(0, 1, 2)
	f.NoError(f.Close())
}

func TestDamagedIndexRowIsAnErrorAndCanBeRepairedOrDeleted(t *testing.T) {
	for _, deletes := range []bool{false, true} {
		f := start(t)
		f.do(add(0, 1))
		f.upkeep(f.finishTables)
		f.NoError(f.dir.DB.Set(runBounds{0, 1, 20}.key(indexPrefix, 1), []byte("nonsense"), pebble.Sync))
		_, err := f.Read(all)
		f.ErrorIs(err, ErrCorrupt)
		f.refuses(add(1), ErrCorrupt)
		if deletes {
			f.do(remove)
		} else {
			f.NoError(f.Discard(t.Context(), 1, 0, 0, MaxEntry))
			f.do(add(0, 1))
			f.holds(0, 1)
		}
		hasRows, err := hasKey(f.dir.DB, prefixRange(indexPrefix))
		f.NoError(err)
		f.False(hasRows)
		f.reclaimNow()
		f.EqualValues(1, f.Stats().Dropped)
		f.upkeep(f.audit)
	}
}

func TestDirectoryThatHasLostOneOfItsStoresIsRefused(t *testing.T) {
	for _, lost := range []string{TablesName, "tables/store", "store"} {
		f := startOnDisk(t, vfs.Default, t.TempDir(), nil)
		f.do(add(0))
		f.NoError(f.Close())
		path, aside := filepath.Join(f.path, lost), filepath.Join(t.TempDir(), "aside")
		f.NoError(os.Rename(path, aside))
		_, err := Open(f.path, vfs.Default, 0, slog.New(slog.DiscardHandler))
		f.ErrorContains(err, "put them back", lost)

		f.NoError(os.RemoveAll(path))
		f.NoError(os.Rename(aside, path))
		f = startOnDisk(t, vfs.Default, f.path, nil)
		f.Empty(f.Loss())
		f.holds(0)
		f.NoError(f.Close())
	}
}

func TestEveryFormOfRunIsListed(t *testing.T) {
	f := startAtFormat1(t)
	f.do(addTo(1, sized(10, 1)))
	f.do(toFormat2)
	f.do(addTo(3, sized(10, 3)))
	f.upkeep(f.indexPending)
	f.NoError(f.submit(addTo(2, sized(10, 0)), Op{Kind: Delete, Ledger: 2}, Op{Kind: Fence, Ledger: 4}).Wait(t.Context()))
	f.do(addTo(5, sized(10, 0)))
	f.do(addTo(6, sized(bulkBytes, 6)))
	var listed []Holding
	for from := uint64(0); ; {
		held, found, err := f.NextLedger(from)
		f.NoError(err)
		if !found {
			break
		}
		listed, from = append(listed, held), held.Ledger+1
	}
	f.Equal([]Holding{{1, 1, 1}, {3, 3, 3}, {5, 0, 0}, {6, 6, 6}}, listed)
}

// Of ledgers that share their files, 14 of every 15 are deleted, and nothing more is written.
func TestSpaceComesBackByItself(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"small adds": 50_000, "large adds": 350_000, "format 1": 350_000} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, err := openAndStart(vfs.Default, t.TempDir())
			require.NoError(t, err)
			f := fixture{Assertions: require.New(t), Engine: e, t: t}
			defer func() { f.NoError(f.Close()) }()
			if name != "format 1" {
				f.do(toFormat2)
			}
			const ledgers, ledgerBytes = 60, 700_000
			for id := range int64(ledgerBytes / size) {
				for ledger := range uint64(ledgers) {
					f.do(addTo(ledger, sized(size, id)))
				}
			}
			for ledger := range uint64(ledgers) {
				if ledger%15 != 1 {
					f.do(Op{Kind: Delete, Ledger: ledger})
				}
			}
			harness.Await(t, "the space is free", func() bool {
				return f.bytesOf("store/*.sst", "store/*.blob", "tables/*/*.sst") <= 2*ledgers/15*ledgerBytes
			})
			f.holds(idsBelow(int64(ledgerBytes / size))...)
		})
	}
}

func TestFailedSyncOfATableLosesNothing(t *testing.T) {
	for _, size := range []int{10, bulkBytes} {
		memory := vfs.NewCrashableMem()
		f := startOnDisk(t, errorfs.Wrap(memory, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isSync(op) && filepath.Dir(op.Path) == "/bookie/tables/open" {
				return errorfs.ErrInjected
			}
			return nil
		})), "/bookie", nil)
		f.memory = memory
		f.do(Op{Kind: Add, Ledger: 1, Entries: sized(size, 0)})
		f.upkeep(f.indexPending)
		f.do(fence)
		f.afterPowerLoss().holds(0)
		f.reclaimNow()
		f.upkeep(f.audit)
		f.NoError(f.Close())
	}
}

// withUnfinishedTable returns a store that has restarted with the entries of ops indexed in an unfinished table.
func withUnfinishedTable(t *testing.T, ops ...Op) fixture {
	f := start(t)
	for _, op := range ops {
		f.do(op)
	}
	f.upkeep(f.indexPending)
	f.do(Op{Kind: Fence, Ledger: 9})
	return f.afterPowerLoss()
}

// duringRewrite does an operation between the copying of a table's runs and the change of their rows.
func (f fixture) duringRewrite(op Op) {
	reached, release := f.gate.HoldTable()
	defer release()
	ended := make(chan error, 1)
	go func() { ended <- f.doUpkeep(func() error { return f.reclaimSparse(f.t.Context()) }) }()
	harness.Receive(f.t, "the sync of the copies", reached)
	f.do(op)
	release()
	f.NoError(harness.Receive(f.t, "the upkeep", ended))
	f.upkeep(f.audit)
}

func TestRewriteDoesNotBringBackAReplacedRun(t *testing.T) {
	f := withUnfinishedTable(t, Op{Kind: Add, Ledger: 1, Entries: sized(runBytes/2, 0, 2, 4, 5)})
	f.duringRewrite(Op{Kind: Add, Ledger: 1, Entries: sized(runBytes/2, 1)})
	f.holds(0, 1, 2, 4, 5)
}

func TestRewriteKeepsAKeyedRunBetweenTwoOthers(t *testing.T) {
	f := start(t)
	// The other ledger makes each group large, so that the small runs are placed one by one.
	for id := range int64(3) {
		f.NoError(f.submit(add(3*id), addTo(2, sized(bulkBytes, id))).Wait(t.Context()))
	}
	f.upkeep(f.indexPending)
	f.do(Op{Kind: Fence, Ledger: 9})
	f = f.afterPowerLoss()
	f.do(add(2))
	f.reclaimNow()
	f.EqualValues(1, f.Stats().Unfinished)
	f.holds(0, 2, 3, 6)
}

// The index rows of many ledgers share a file, in which one block is damaged.
func TestRemovingRowsBesideADamagedBlockHidesNoOtherLedger(t *testing.T) {
	const ledgers = 600
	f := startOnDisk(t, vfs.Default, t.TempDir(), nil)
	var ops []Op
	for ledger := range uint64(ledgers) {
		ops = append(ops, addTo(ledger, sized(10, 0)))
	}
	f.NoError(f.submit(ops...).Wait(t.Context()))
	f.upkeep(f.finishTables)
	f.NoError(f.dir.DB.Flush())
	levels, err := f.dir.DB.SSTables(pebble.WithKeyRangeFilter([]byte{indexPrefix}, []byte{indexPrefix + 1}))
	f.NoError(err)
	f.NoError(f.Close())
	path := f.glob("store/" + levels[0][0].FileNum.String() + ".sst")[0]
	content := []byte(harness.ReadFile(t, path))
	content[len(content)*3/4]++
	f.NoError(os.WriteFile(path, content, 0o600))

	f = startOnDisk(t, vfs.Default, f.path, nil)
	defer func() { f.NoError(f.Close()) }()
	read := func(ledger uint64) (Result, error) { return f.Read(Query{Ledger: ledger, MaxBytes: 1}) }
	damaged := slices.IndexFunc(ops, func(op Op) bool { _, err := read(op.Ledger); return err != nil })
	f.Positive(damaged)
	victim := uint64(damaged + 5)
	f.NoError(f.Discard(t.Context(), victim, 0, 0, MaxEntry))
	for ledger := range uint64(ledgers) {
		if result, err := read(ledger); err == nil && ledger != victim {
			f.NotEmpty(result.Entries, "ledger %d is said to be absent", ledger)
		}
	}
}

func TestDamagedTableOfTheReleaseIsMendedInPlace(t *testing.T) {
	s := newScript(t, 0, vfs.Default, t.TempDir())
	require.NoError(t, s.run("L1", func() {}))
	f := fixture{Assertions: require.New(t), Engine: s.engine, t: t}
	path := f.glob("store/*.sst")[0]
	f.NoError(f.Close())
	f.NoError(os.WriteFile(path, bytes.Replace([]byte(harness.ReadFile(t, path)), s.promises[1].sent[2][:16], make([]byte, 16), 1), 0o600))

	f = startOnDisk(t, vfs.Default, s.dir, nil)
	defer func() { f.NoError(f.Close()) }()
	f.NoError(f.Discard(t.Context(), 1, 0, 0, 9))
	harness.Await(t, "the file is gone", func() bool { return !slices.Contains(f.glob("store/*.sst"), path) })
	f.do(add(0))
	f.holds(0)
}

func TestMissingTableIsRefusedUntilItIsGivenUp(t *testing.T) {
	f := startOnDisk(t, vfs.Default, t.TempDir(), nil)
	f.do(addTo(2, sized(10, 0)))
	f.upkeep(f.finishTables)
	lost := f.glob("tables/store/*.sst")[0]
	f.do(add(0))
	f.NoError(f.Close())
	f.NoError(os.Remove(lost))
	_, err := Open(f.path, vfs.Default, 0, slog.New(slog.DiscardHandler))
	f.ErrorContains(err, "file "+strings.TrimSuffix(filepath.Base(lost), ".sst"))
	f.ErrorContains(err, "put them back")
	harness.WriteFile(t, lost, "")

	f = startOnDisk(t, vfs.Default, f.path, nil)
	defer func() { f.NoError(f.Close()) }()
	f.holds(0)
	_, err = f.Read(Query{Ledger: 2, MaxBytes: 1})
	f.ErrorIs(err, ErrCorrupt)
	f.NoError(f.Discard(t.Context(), 2, 0, 0, 0))
	f.reclaimNow()
	f.upkeep(f.audit)
	f.Zero(f.Stats().Tables, "the other table is tiny, and so was rewritten")
	f.holds(0)
}

// fillingDisk reports a free space that the test sets.
type fillingDisk struct {
	vfs.FS
	free atomic.Uint64
}

func (d *fillingDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: d.free.Load(), TotalBytes: 1 << 30}, nil
}

func TestFullerDiskHasFullerTablesRewrittenWhileThereIsRoom(t *testing.T) {
	disk := &fillingDisk{FS: vfs.NewMem()}
	disk.free.Store(1 << 29)
	f := startOnDisk(t, disk, "/bookie", nil)
	defer func() { f.NoError(f.Close()) }()
	f.NoError(f.submit(addTo(1, sized(bulkBytes, 0, 1, 2)), addTo(2, sized(bulkBytes, 0))).Wait(t.Context()))
	f.upkeep(f.finishTables)
	f.do(Op{Kind: Delete, Ledger: 2})
	for dropped, frees := range [][]uint64{{1 << 29, spareBytes}, {2 * spareBytes}} {
		for _, free := range frees {
			disk.free.Store(free)
			f.reclaimNow()
			f.EqualValues(dropped, f.Stats().Dropped, "with %d bytes free", free)
		}
	}
	f.holds(0, 1, 2)
}

func TestHungSyncOfTheUpkeepCountsAsACommit(t *testing.T) {
	f := start(t)
	f.do(add(0))
	reached, release := f.gate.Hold()
	ended := make(chan error, 1)
	go func() { ended <- f.doUpkeep(f.indexPending) }()
	harness.Receive(t, "the sync of the new table's row", reached)
	f.Positive(f.CommitAge())
	release()
	f.NoError(harness.Receive(t, "the upkeep", ended))
}

func TestTableThatCannotBeIngestedIsNotCopiedWithoutEnd(t *testing.T) {
	f := startOnDisk(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if filepath.Dir(op.Path) == "/bookie/tables/open" && op.Kind == errorfs.OpFileSync {
			return errorfs.ErrInjected
		}
		return nil
	})), "/bookie", nil)
	defer func() { f.NoError(f.Close()) }()
	f.do(Op{Kind: Add, Ledger: 1, Entries: sized(bulkBytes, 0, 1)})
	f.ErrorIs(f.doUpkeep(f.finishTables), errorfs.ErrInjected)
	f.reclaimNow()
	f.Zero(f.Stats().Dropped)
	f.holds(0, 1)
}
