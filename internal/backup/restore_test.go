package backup_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/backup"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func TestHandlesAndEpochsOutliveARestore(t *testing.T) {
	f := start(t, 3)
	target, source := f.create("target", tier2.CreateOptions{}, "a"), f.create("source", tier2.CreateOptions{}, "b")
	putBack := f.store.Copy()
	owner, err := f.segments.OpenWrite(f.ctx, "target", 7)
	f.NoError(err)
	f.NoError(f.segments.Seal(f.ctx, source))
	f.NoError(f.segments.Concat(f.ctx, owner, source))
	f.NoError(settings.Set(f.ctx, f.Nodes[0].Journal(), "repair-rate", "1MiB"))
	f.crash()
	putBack()

	f.Empty(f.restore(backup.Options{}))
	_, err = f.segments.Append(f.ctx, target, []byte("x"))
	f.ErrorIs(err, tier2.ErrNotOwner)
	f.append(owner, "c")
	f.Equal("abc", f.read("target", 0))
	_, err = f.segments.Info(f.ctx, "source")
	f.ErrorIs(err, tier2.ErrNotFound)
	values, _, err := settings.Get(f.ctx, f.Metadata, settings.Defaults)
	f.NoError(err)
	f.EqualValues(1<<20, values.RepairRate)
}

// The first gateway commits and cannot reach the bookies. The second finds the change made, and acknowledges it.
func TestChangeThatAnotherGatewayAcknowledgesIsRestored(t *testing.T) {
	for name, change := range map[string]func(*fixture, *storageledger.Store, tier2.Handle) error{
		"seal": func(f *fixture, s *storageledger.Store, h tier2.Handle) error {
			return s.Seal(f.ctx, h, []byte("token"))
		},
		"create": func(f *fixture, s *storageledger.Store, _ tier2.Handle) error {
			_, err := s.Create(f.ctx, "new", tier2.CreateOptions{Token: []byte("token")})
			return err
		},
		"delete": func(f *fixture, s *storageledger.Store, h tier2.Handle) error {
			if err := s.Delete(f.ctx, h); !errors.Is(err, tier2.ErrNotFound) {
				return err
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, 3)
			gateway := func() (*storageledger.Store, *inproc.Store) {
				ledgers, view := f.Ledgers(ledger.Options{})
				store := storageledger.New(storageledger.Config{Ledgers: ledgers})
				t.Cleanup(func() { store.Close(f.ctx) })
				return store, view
			}
			first, view := gateway()
			second, _ := gateway()
			handle, err := first.Create(f.ctx, "s", tier2.CreateOptions{})
			f.NoError(err)
			_, err = second.Create(f.ctx, "reserves ids", tier2.CreateOptions{})
			f.NoError(err)
			view.FaultAt(1, view.Faults()["CrashAfter"])
			f.Error(change(f, first, handle))
			f.NoError(change(f, second, handle))
			before := f.records()
			f.loseMetadata()
			f.Empty(f.restore(backup.Options{}))
			f.Equal(before, f.records())
		})
	}
}

func TestClientFromBeforeARestoreChangesNothing(t *testing.T) {
	f := start(t, 3)
	client, _ := f.Ledgers(ledger.Options{})
	writer, err := client.Create(f.ctx, ledger.CreateOptions{Custom: map[string][]byte{"k": []byte("v")}})
	f.NoError(err)
	_, err = writer.Append(f.ctx, []byte("a"))
	f.NoError(err)
	f.loseMetadata()
	f.Empty(f.restore(backup.Options{}))
	f.ErrorIs(client.Delete(f.ctx, writer.ID()), metadata.ErrUnavailable)

	client, _ = f.Ledgers(ledger.Options{})
	reader, err := client.Recover(f.ctx, writer.ID())
	f.NoError(err)
	f.Equal([]any{int64(0), "v"}, []any{reader.LastConfirmed(), string(reader.Info().Custom["k"])})
}

func TestNothingIsFreedUntilTheRestoreIsConfirmed(t *testing.T) {
	f := start(t, 3)
	handle := f.create("s", tier2.CreateOptions{}, "a")
	id := f.IDs(cluster.Ledgers)[0]
	f.NoError(f.segments.Delete(f.ctx, handle))
	putBack := f.store.Copy()
	f.create("later", tier2.CreateOptions{})
	f.crash()
	putBack()
	f.Empty(f.restore(backup.Options{}))
	f.ErrorIs(f.Nodes[0].Tidy(), cluster.ErrCollectionOnHold)
	f.True(f.Nodes[0].Holds(id, 0))
	f.confirm()
	f.Audit()
	f.False(f.Nodes[0].Holds(id, 0))
}

func TestMetadataThatIsUpToDateIsLeftAlone(t *testing.T) {
	f := start(t, 3)
	f.create("s", tier2.CreateOptions{}, "a")
	_, err := backup.Restore(f.ctx, f.Metadata, backup.Options{Without: []string{f.Nodes[1].Config.Address}})
	f.ErrorIs(err, backup.ErrOccupied)
	f.Equal("a", f.read("s", 0))
}

func TestTwoAbsentBookiesMustBeNamed(t *testing.T) {
	f := start(t, 3)
	f.create("s", tier2.CreateOptions{}, "a")
	f.Nodes[0].RenewJournal()
	f.loseMetadata()
	absent := f.Nodes[1:]
	_, err := f.TryRestore(backup.Options{}, absent...)
	f.ErrorContains(err, "gave up waiting for bookie")
	_, err = f.TryRestore(backup.Options{Without: []string{"typo"}}, absent...)
	f.ErrorContains(err, `--without names "typo"`)

	without := []string{absent[0].Config.Address, absent[1].Config.Address}
	f.Equal([]string{"doubtful bookie", "doubtful bookie", "doubtful cluster"}, f.restore(backup.Options{Without: without}, absent...))
	for _, n := range absent {
		n.Start()
	}
	f.Equal("a", f.read("s", 0))
}

func TestSurvivorKeepsMetadataThatIsNewerThanItsJournal(t *testing.T) {
	f := start(t, 3)
	handle := f.create("s", tier2.CreateOptions{}, "a")
	f.NoError(f.segments.Seal(f.ctx, handle))
	f.Nodes[0].Stop()
	f.dial(f.Nodes[1])
	f.create("missed", tier2.CreateOptions{})
	f.crash()
	before, gone := f.records(), f.Nodes[1:]

	options := backup.Options{Without: []string{gone[0].Config.Address, gone[1].Config.Address}, Wait: harness.Patience}
	f.NotContains(f.restore(options, gone...), "lost ledger")
	f.Equal(before, f.records())
	f.Equal("a", f.read("s", 0))
}

func TestRestoreCanBeRepeatedUntilItHasFinished(t *testing.T) {
	f := start(t, 3)
	f.create("s", tier2.CreateOptions{}, "a")
	putBack := f.store.Copy()
	f.create("later", tier2.CreateOptions{}, "b")
	f.crash()
	before := f.records()
	putBack()
	var stops []func()
	for _, n := range f.Nodes {
		stops = append(stops, n.Halt())
	}
	options := backup.Options{Wait: harness.Patience, Progress: func(string) {}}
	// Each attempt gets one commit further, on whatever the one before has left.
	for step := 1; ; step++ {
		f.Less(step, 100)
		faulty, commits := &inproc.Store{Store: f.Metadata}, 0
		faulty.SetHook(func(ops []metadata.Op, apply func() error) error {
			if slices.ContainsFunc(ops, func(op metadata.Op) bool {
				return op.Kind == metadata.OpCheck && strings.HasPrefix(op.Path, "/restore-lock")
			}) {
				if commits++; commits == step {
					return inproc.LoseReply(apply)
				}
			}
			return apply()
		})
		if _, err := backup.Restore(f.ctx, faulty, options); err == nil {
			f.Greater(step, 5)
			break
		}
	}
	for i, n := range f.Nodes {
		stops[i]()
		n.Start()
	}
	f.NoError(backup.AwaitServing(f.ctx, f.Metadata, harness.Patience))
	f.Equal(before, f.records())
	f.Equal("b", f.read("later", 0))
}

func TestUndecodableRecordIsRestoredAsItIs(t *testing.T) {
	f := start(t, 3)
	f.create("s", tier2.CreateOptions{}, "a")
	f.NoError(cluster.Commit(f.ctx, f.Nodes[0].Journal(), metadata.Create(cluster.Segments.Path(999), []byte{0xff})))
	before := f.records()
	f.loseMetadata()
	f.Empty(f.restore(backup.Options{}))
	f.Equal(before, f.records())
}

func TestForcedRestoreRebuildsTheIndexOfNames(t *testing.T) {
	f := start(t, 3)
	f.create("s", tier2.CreateOptions{}, "a")
	_, err := f.Metadata.Commit(f.ctx, metadata.Set(cluster.SegmentNames, []byte{0xff}, metadata.AnyVersion))
	f.NoError(err)
	f.Empty(f.restore(backup.Options{Force: true}))
	f.Equal("a", f.read("s", 0))
}

func TestLoneBookieThatHasLostStateHasNoWholeJournal(t *testing.T) {
	f := start(t, 1)
	one := tier2.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}}
	f.create("a", one)
	f.crash()
	f.Nodes[0].Start()
	f.create("b", one)
	f.loseMetadata()
	logs, err := filepath.Glob(filepath.Join(f.Nodes[0].Config.Dir, "store", "*.log"))
	f.NoError(err)
	f.NoError(os.Truncate(logs[len(logs)-1], 0))
	f.Contains(f.restore(backup.Options{AcceptLoss: true}), "doubtful bookie")
}

func TestBookiesOutsideTheJournalAreNotMissed(t *testing.T) {
	f := start(t, 5)
	handle := f.create("s", tier2.CreateOptions{})
	f.loseMetadata()
	gone := f.Nodes[3:]
	f.Empty(f.restore(backup.Options{Without: []string{gone[0].Config.Address, gone[1].Config.Address}}, gone...))
	f.append(handle, "a")
}

func TestRolledBackStoreIsPreferredToAJournalThatEndsEarlier(t *testing.T) {
	f := start(t, 3)
	survivor, gone := f.Nodes[1], []*inproc.Node{f.Nodes[0], f.Nodes[2]}
	survivor.SetHook(inproc.On(func(context.Context, *bookiev1.StoreJournalRequest) error { return errors.New("not now") }))
	f.create("missed", tier2.CreateOptions{})
	survivor.SetHook(nil)
	f.create("kept", tier2.CreateOptions{})
	putBack := f.store.Copy()
	gone[1].Stop()
	f.create("lost", tier2.CreateOptions{})
	f.crash()
	putBack()

	options := backup.Options{Without: []string{gone[0].Config.Address, gone[1].Config.Address}, SaveDir: t.TempDir()}
	_, err := f.TryRestore(options, gone...)
	f.ErrorIs(err, backup.ErrLoss)
	options.AcceptLoss = true
	f.Contains(f.restore(options, gone...), "lost bookie")
	for _, name := range []string{"missed", "kept"} {
		f.Empty(f.read(name, 0))
	}
	saved, err := os.ReadDir(options.SaveDir)
	f.NoError(err)
	f.Len(saved, 1)
}

func TestMistypedRestoreHaltsNoOne(t *testing.T) {
	f := start(t, 3)
	_, err := backup.Restore(f.ctx, f.Metadata, backup.Options{Force: true, Without: []string{"typo"}})
	f.ErrorContains(err, `--without names "typo"`)
	f.create("s", tier2.CreateOptions{}, "a")
}

func TestChangeFromBeforeARestoreIsRefusedAfterIt(t *testing.T) {
	f := start(t, 3)
	before, err := cluster.Read(f.ctx, f.Metadata)
	f.NoError(err)
	f.loseMetadata()
	f.restore(backup.Options{})
	_, err = bookiev1.NewJournalServiceClient(f.Nodes[0].Conn()).StoreJournal(f.ctx, &bookiev1.StoreJournalRequest{
		Generation: before.Journal.Generation, Entries: []*bookiev1.IndexedEntry{{Index: 1000}},
	})
	f.ErrorContains(err, "from before a restore")
}
