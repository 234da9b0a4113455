package backup_test

import (
	"bytes"
	"os"
	"testing"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/backup"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

func TestDamagedBackupIsRefused(t *testing.T) {
	f := start(t, 3)
	f.create("s", tier2.CreateOptions{}, "a")
	saved := f.save()
	const gzipHeader = 10
	for i := range saved {
		flipped := bytes.Clone(saved)
		flipped[i] ^= 1
		_, err := backup.Read(bytes.NewReader(saved[:i]))
		f.ErrorIs(err, backup.ErrBadFile, "cut at %d", i)
		if file, err := backup.Read(bytes.NewReader(flipped)); err == nil && i >= gzipHeader {
			whole, err := backup.Read(bytes.NewReader(saved))
			f.NoError(err)
			f.Equal(whole, file, "flipped at %d", i)
		}
	}
	source, err := os.ReadFile("file_test.go")
	f.NoError(err)
	_, err = backup.Read(bytes.NewReader(source))
	f.ErrorIs(err, backup.ErrBadFile)
}

func TestFileUndoesNothingThatTheJournalHas(t *testing.T) {
	f := start(t, 3)
	handle := f.create("s", tier2.CreateOptions{}, "a")
	saved := f.save()
	f.append(handle, "b")
	f.NoError(f.segments.Seal(f.ctx, handle))
	f.loseMetadata()
	f.Empty(f.restore(backup.Options{File: f.file(saved)}))
	info, err := f.segments.Info(f.ctx, "s")
	f.NoError(err)
	f.Equal([]any{true, int64(2)}, []any{info.Sealed, info.Length})
}

func TestFileOfAnotherClusterIsRefused(t *testing.T) {
	f := start(t, 1)
	other := &fixture{Assertions: f.Assertions, Cluster: inproc.Start(t, 1), ctx: f.ctx}
	other.id, _ = cluster.ID(f.ctx, other.Metadata)
	options := backup.Options{File: f.file(other.save())}
	_, err := f.TryRestore(options)
	f.ErrorIs(err, backup.ErrOccupied)
	f.loseMetadata()
	_, err = f.TryRestore(options)
	f.ErrorContains(err, "and the restore is of "+other.id)
}

func TestWithoutAJournalNothingFromBeforeIsUsedAgain(t *testing.T) {
	f := start(t, 3)
	f.NoError(settings.Set(f.ctx, f.Metadata, "repair-rate", "1MiB"))
	first := f.create("s", tier2.CreateOptions{RetentionBytes: 1 << 30}, "a")
	f.create("other", tier2.CreateOptions{})
	openLog := func(name string) int64 {
		log, err := f.logs.Open(f.ctx, name, tier1.OpenOptions{})
		f.NoError(err)
		f.NoError(log.Close(f.ctx))
		return log.Epoch()
	}
	openLog("known")
	saved := f.save()
	f.append(first, "b")
	taken, err := f.segments.OpenWrite(f.ctx, "other", tier2.NextEpoch)
	f.NoError(err)
	known, unknown := openLog("known"), openLog("unknown")

	f.loseJournal()
	f.Equal([]string{"doubtful cluster"}, f.restore(backup.Options{File: f.file(saved)}))
	f.Equal("ab", f.read("s", 0))
	for _, stale := range []tier2.Handle{first, taken} {
		_, err := f.segments.Append(f.ctx, stale, []byte("x"))
		f.ErrorIs(err, tier2.ErrNotFound)
	}
	next, err := f.segments.OpenWrite(f.ctx, "other", tier2.NextEpoch)
	f.NoError(err)
	f.Greater(next.Epoch.Number, taken.Epoch.Number)
	f.Greater(openLog("known"), known)
	f.Greater(openLog("unknown"), unknown)
	values, _, err := settings.Get(f.ctx, f.Metadata, settings.Defaults)
	f.NoError(err)
	f.EqualValues(1<<20, values.RepairRate)
	f.confirm()
	f.Audit()
}

func TestWithoutAJournalLaterDataIsNeverDroppedInSilence(t *testing.T) {
	for name, change := range map[string]func(*fixture, tier2.Handle){
		"it was written since": func(f *fixture, _ tier2.Handle) { f.create("later", tier2.CreateOptions{}, "x") },
		"has been deleted since": func(f *fixture, handle tier2.Handle) {
			f.NoError(f.segments.Delete(f.ctx, handle))
			f.NoError(f.Nodes[0].Tidy())
		},
		"it has moved to other bookies": func(f *fixture, handle tier2.Handle) {
			f.Add().Start()
			f.Nodes[1].Stop()
			harness.Await(f.t, "the new bookie has a part", func() bool {
				f.append(handle, "x")
				listed, err := bookiev1.NewBookieServiceClient(f.Nodes[3].Conn()).ListLedgers(f.ctx, &bookiev1.ListLedgersRequest{})
				return err == nil && len(listed.Ledgers) > 0
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, 3)
			handle := f.create("s", tier2.CreateOptions{}, "a")
			options := backup.Options{File: f.file(f.save())}
			change(f, handle)
			f.loseJournal()
			_, err := f.TryRestore(options)
			f.ErrorIs(err, backup.ErrLoss)
			f.ErrorContains(err, name)
			_, err = cluster.ID(f.ctx, f.Metadata)
			f.ErrorIs(err, cluster.ErrNoCluster)

			options.AcceptLoss = true
			f.Contains(f.restore(options), "lost ledger")
		})
	}
}

func TestLedgersThatAFileLacksAreKept(t *testing.T) {
	f := start(t, 3)
	saved := f.save()
	f.create("later", tier2.CreateOptions{}, "x")
	id := f.IDs(cluster.Ledgers)[0]
	harness.Await(t, "the bookie has it", func() bool { return f.Nodes[0].Holds(id, 0) })
	f.loseJournal()
	f.restore(backup.Options{File: f.file(saved), AcceptLoss: true})
	f.confirm()
	f.NoError(f.Nodes[0].Sweep())
	f.True(f.Nodes[0].Holds(id, 0))
}

func TestFormat1NeedsAFile(t *testing.T) {
	f := startAtFormat1(t, 3)
	f.loseMetadata()
	_, err := f.TryRestore(backup.Options{})
	f.ErrorContains(err, "give a backup file")
}

func TestFileIsNotIgnoredForAStoreAtFormat1(t *testing.T) {
	f := startAtFormat1(t, 3)
	f.create("s", tier2.CreateOptions{}, "a")
	_, err := f.TryRestore(backup.Options{File: f.file(f.save()), Force: true, AcceptLoss: true})
	f.ErrorIs(err, backup.ErrOccupied)
	f.ErrorContains(err, "delete the path")
	f.restore(backup.Options{})
	f.Equal("a", f.read("s", 0))
}
