package backup_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/backup"
	"github.com/daybook-storage/daybook/internal/backup/format1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

// tryRestoreFormat1 starts all nodes but the absent ones when it is asked to.
func (f *fixture) tryRestoreFormat1(saved []byte, options format1.Options, absent ...*inproc.Node) (*format1.Report, error) {
	started := false
	options.Progress = func(string) {
		for i := 0; !started && i < len(f.Nodes); i++ {
			if n := f.Nodes[i]; !slices.Contains(absent, n) {
				n.Stop()
				n.Start()
				f.dial(n)
			}
		}
		started = true
	}
	return format1.Restore(f.ctx, f.Metadata, f.file(saved).Format1(), options)
}

// restoreFormat1 loses the metadata first. It returns the findings, each as its verdict and name.
func (f *fixture) restoreFormat1(saved []byte, absent ...*inproc.Node) (findings []string) {
	f.loseMetadata()
	options := format1.Options{Wait: harness.Patience}
	for _, n := range absent {
		options.Without = append(options.Without, n.Config.Address)
	}
	report, err := f.tryRestoreFormat1(saved, options, absent...)
	f.NoError(err)
	for _, finding := range report.Findings {
		f.t.Log(finding)
		findings = append(findings, finding.Verdict+" "+finding.Name)
	}
	return findings
}

func TestAtFormat1NothingFromBeforeIsUsedAgain(t *testing.T) {
	f := startAtFormat1(t, 3)
	f.NoError(settings.Set(f.ctx, f.Metadata, "repair-rate", "1MiB"))
	automatic := f.create("automatic", tier2.CreateOptions{Attributes: map[string][]byte{"k": []byte("v")}}, "a")
	f.create("explicit", tier2.CreateOptions{Epoch: 5}, "a")
	openLog := func(name string) int64 {
		log, err := f.logs.Open(f.ctx, name, tier1.OpenOptions{})
		f.NoError(err)
		f.NoError(log.Close(f.ctx))
		return log.Epoch()
	}
	openLog("known")
	saved := f.save()
	taken, err := f.segments.OpenWrite(f.ctx, "automatic", tier2.NextEpoch)
	f.NoError(err)
	newer, err := f.segments.OpenWrite(f.ctx, "explicit", 7)
	f.NoError(err)
	f.append(newer, "b")
	merged := f.create("merged", tier2.CreateOptions{Epoch: 5, RolloverBytes: 100})
	for epoch := range int64(8) {
		merged, err = f.segments.OpenWrite(f.ctx, merged.Name, 6+epoch)
		f.NoError(err)
		f.append(merged, "x")
	}
	f.NoError(f.segments.Seal(f.ctx, merged))
	f.NoError(f.Nodes[0].Tidy())
	unwritten := f.create("unwritten", tier2.CreateOptions{})
	known, unknown := openLog("known"), openLog("unknown")

	f.Equal([]string{"found merged"}, f.restoreFormat1(saved))
	info, err := f.segments.Info(f.ctx, merged.Name)
	f.NoError(err)
	f.Equal([]int64{8, 1, 13}, []int64{info.Length, info.Extents, info.Epoch.Number})
	for _, stale := range []tier2.Handle{automatic, taken, newer} {
		_, err := f.segments.Append(f.ctx, stale, []byte("x"))
		f.ErrorIs(err, tier2.ErrNotFound)
	}
	next, err := f.segments.OpenWrite(f.ctx, "automatic", tier2.NextEpoch)
	f.NoError(err)
	f.Greater(next.Epoch.Number, taken.Epoch.Number)
	_, err = f.segments.OpenWrite(f.ctx, "explicit", 6)
	f.ErrorIs(err, tier2.ErrNotOwner)
	_, err = f.segments.OpenWrite(f.ctx, "explicit", 8)
	f.NoError(err)
	f.Greater(openLog("known"), known)
	f.Greater(openLog("unknown"), unknown)
	f.Greater(f.create("unwritten", tier2.CreateOptions{}).Incarnation, unwritten.Incarnation+1000)
	f.Equal("ab", f.read("explicit", 0))
	info, err = f.segments.Info(f.ctx, "automatic")
	f.NoError(err)
	f.Equal("v", string(info.Attributes["k"]))
	values, _, err := settings.Get(f.ctx, f.Metadata, settings.Defaults)
	f.NoError(err)
	f.EqualValues(1<<20, values.RepairRate)
}

func TestAtFormat1NothingIsFreedUntilTheRestoreIsConfirmed(t *testing.T) {
	f := startAtFormat1(t, 3)
	f.NoError(f.segments.Delete(f.ctx, f.create("deleted before", tier2.CreateOptions{}, "a")))
	f.create("deleted after", tier2.CreateOptions{}, "b")
	ledgers := f.IDs(cluster.Ledgers)
	f.Empty(f.restoreFormat1(f.save()))
	handle, err := f.segments.OpenWrite(f.ctx, "deleted after", tier2.NextEpoch)
	f.NoError(err)
	f.NoError(f.segments.Delete(f.ctx, handle))
	held := func(id uint64) bool {
		return slices.ContainsFunc(f.Nodes, func(n *inproc.Node) bool { return n.Holds(id, 0) })
	}
	for _, n := range f.Nodes {
		f.ErrorIs(n.Tidy(), cluster.ErrCollectionOnHold)
		f.ErrorIs(n.Sweep(), cluster.ErrCollectionOnHold)
	}
	f.True(held(ledgers[0]) && held(ledgers[1]))
	f.confirm()
	f.Audit()
	for _, n := range f.Nodes {
		f.NoError(n.Sweep())
	}
	f.False(held(ledgers[0]) || held(ledgers[1]))
}

func TestAtFormat1WhatCannotBePlacedIsReportedAndFailsToRead(t *testing.T) {
	f := startAtFormat1(t, 3)
	small := tier2.CreateOptions{RolloverBytes: 1}
	target, source := f.create("target", small, "ab"), f.create("source", small, "cd")
	gone, reused, cut := f.create("gone", small, "x"), f.create("reused", small), f.create("cut", small, "1", "2", "3")
	saved := f.save()
	f.NoError(f.segments.Seal(f.ctx, source))
	f.NoError(f.segments.Concat(f.ctx, target, source))
	f.append(target, "ef")
	f.NoError(f.segments.Delete(f.ctx, gone))
	f.NoError(f.segments.Delete(f.ctx, reused))
	reused = f.create("reused", small, "new")
	f.NoError(f.segments.Truncate(f.ctx, cut, 2))
	f.NoError(f.Nodes[0].Tidy())

	renamed := fmt.Sprintf("lost+found/%d/reused", reused.Incarnation)
	f.Equal([]string{"truncated cut", "deleted gone", "found " + renamed, "lost target"}, f.restoreFormat1(saved))
	data, err := f.tryRead("target", 0)
	f.ErrorIs(err, tier2.ErrCorrupt)
	f.Equal("abcdef", data+f.read("source", 0)+f.read("target", 4))
	_, err = f.tryRead("cut", 0)
	f.ErrorIs(err, tier2.ErrTruncated)
	f.Equal("3new", f.read("cut", 2)+f.read(renamed, 0))
}

func TestAtFormat1LedgersThatMovedAreFound(t *testing.T) {
	f := startAtFormat1(t, 3)
	closed, open := f.create("closed", tier2.CreateOptions{}, "all"), f.create("open", tier2.CreateOptions{}, "before")
	f.NoError(f.segments.Seal(f.ctx, closed))
	saved, former := f.save(), slices.Clone(f.Nodes)
	f.NoError(settings.Set(f.ctx, f.Metadata, "repair-delay", "1ms"))
	for _, n := range former {
		successor := f.Add()
		successor.Settings = settings.Defaults
		successor.Start()
		f.dial(successor)
		n.Drain()
		n.Stop()
		f.append(open, ",after")
		client, _ := f.Ledgers(ledger.Options{})
		harness.Await(t, "no ledger names it", func() bool {
			return !slices.ContainsFunc(f.IDs(cluster.Ledgers), func(id uint64) bool {
				info, _ := client.Info(f.ctx, id)
				return len(info.Gaps) > 0 || strings.Contains(fmt.Sprint(info.Fragments), n.Config.Address)
			})
		})
		client.Close()
	}
	f.Len(f.restoreFormat1(saved, former...), 3, "only that they were not asked")
	f.Equal("all", f.read("closed", 0))
	f.Equal("before,after,after,after", f.read("open", 0))
}

func TestAtFormat1BookieThatWasNotAskedKeepsItsLedgersForTheNextRestore(t *testing.T) {
	f := startAtFormat1(t, 1)
	f.Nodes[0].Stop()
	lone := f.Add()
	lone.Start()
	f.dial(lone)
	single := tier2.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}}
	f.NoError(f.segments.Seal(f.ctx, f.create("closed", single, "a")))
	f.create("open", single, "b")
	grown := f.create("grown", single)
	saved := f.save()
	f.create("later", single, "c")
	f.append(grown, "hidden")
	hidden := slices.Max(f.IDs(cluster.Ledgers))

	f.Equal([]string{"doubtful " + lone.Config.Address, "lost closed", "doubtful open"}, f.restoreFormat1(saved, lone))
	_, err := f.segments.Info(f.ctx, "open")
	f.Error(err, "its length is not known")
	grown, err = f.segments.OpenWrite(f.ctx, "grown", tier2.NextEpoch)
	f.NoError(err)
	f.append(grown, "new")
	f.confirm()
	lone.Start()
	f.NoError(lone.Sweep())
	f.Equal("ab", f.read("closed", 0)+f.read("open", 0))
	aside := fmt.Sprint("found ", hidden)
	for _, again := range []struct {
		saved    []byte
		findings []string
	}{
		{f.save(), []string{aside, "found later"}}, {saved, []string{aside, "lost grown", "found later"}},
	} {
		f.Equal(again.findings, f.restoreFormat1(again.saved))
		f.confirm()
		f.NoError(lone.Sweep())
		f.Equal("c,new", f.read("later", 0)+","+f.read("grown", 0))
		f.True(lone.Holds(hidden, 0))
	}
}

func TestAtFormat1TailWithTooFewBookiesPresentStaysOpen(t *testing.T) {
	f := startAtFormat1(t, 3)
	handle := f.create("s", tier2.CreateOptions{}, "on three,")
	harness.Await(t, "the third has it", func() bool { return f.Nodes[2].Holds(f.IDs(cluster.Ledgers)[0], 0) })
	saved := f.save()
	f.Nodes[2].Stop()
	f.append(handle, "on two")
	f.Contains(f.restoreFormat1(saved, f.Nodes[:2]...), "doubtful s")
	_, err := f.tryRead("s", 0)
	f.Error(err)
	f.Nodes[0].Start()
	f.Equal("on three,on two", f.read("s", 0))
}

func TestAtFormat1DamagedEntriesAndRecordsAreReported(t *testing.T) {
	f := startAtFormat1(t, 1)
	single := tier2.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}}
	damaged, headless := f.create("damaged", single), f.create("headless", single, "whole")
	_, err := f.Metadata.Commit(f.ctx, metadata.Set(cluster.Segments.Path(headless.Incarnation), []byte("?"), metadata.AnyVersion))
	f.NoError(err)
	saved := f.save()
	f.append(damaged, "good", "good", "rot")
	f.Nodes[0].SetHook(inproc.On(func(_ context.Context, response *bookiev1.ReadResponse) error {
		response.Entries = bytes.Replace(response.Entries, []byte("rot"), []byte("rut"), 1)
		return nil
	}))
	f.Equal([]string{"doubtful " + cluster.Segments.Path(headless.Incarnation), "lost damaged", "doubtful damaged", "found headless"}, f.restoreFormat1(saved))
	f.Equal("goodgoodwhole", f.read("damaged", 0)+f.read("headless", 0))
}

func TestAtFormat1LedgersOfProgramsAreFencedAndKept(t *testing.T) {
	f := startAtFormat1(t, 3)
	client, _ := f.Ledgers(ledger.Options{})
	create := func(entries int) *ledger.Writer {
		writer, err := client.Create(f.ctx, ledger.CreateOptions{})
		for i := 0; err == nil && i < entries; i++ {
			_, err = writer.Append(f.ctx, []byte("x"))
		}
		f.NoError(err)
		return writer
	}
	writers := []*ledger.Writer{create(0), create(1)}
	saved := f.save()
	writers = append(writers, create(2))
	f.Equal([]string{fmt.Sprint("found ", writers[2].ID())}, f.restoreFormat1(saved))
	restored, _ := f.Ledgers(ledger.Options{})
	for entries, writer := range writers {
		_, err := writer.Append(f.ctx, []byte("late"))
		f.Error(err)
		reader, err := restored.Open(f.ctx, writer.ID())
		f.NoError(err)
		f.EqualValues(entries-1, reader.LastConfirmed())
	}
}

func TestAtFormat1RestoreCanBeRepeatedUntilItHasFinished(t *testing.T) {
	f := startAtFormat1(t, 3)
	f.create("s", tier2.CreateOptions{}, "a")
	saved, putBack := f.save(), f.store.Copy()
	_, err := f.tryRestoreFormat1(saved, format1.Options{})
	f.ErrorIs(err, format1.ErrOccupied)
	f.loseMetadata()
	_, err = f.tryRestoreFormat1(saved, format1.Options{})
	f.ErrorContains(err, "gave up waiting for bookie ")
	f.ErrorIs(backup.Confirm(f.ctx, f.Metadata, f.id), cluster.ErrNoCluster)

	whole, failing := f.Metadata, &inproc.Store{Store: f.Metadata}
	failing.SetHook(func(ops []metadata.Op, apply func() error) error {
		if ops[0].Kind == metadata.OpSet && ops[0].Path == cluster.RecordPath {
			return metadata.ErrUnavailable
		}
		return apply()
	})
	f.Metadata = failing
	_, err = f.tryRestoreFormat1(saved, format1.Options{Wait: harness.Patience})
	f.ErrorContains(err, "run it again")
	f.Metadata = whole
	f.NotEmpty(f.IDs(cluster.Segments))
	_, err = f.Metadata.Commit(f.ctx, metadata.Create(cluster.PermitPath(f.id), nil))
	f.NoError(err)
	_, err = f.tryRestoreFormat1(saved, format1.Options{Wait: harness.Patience})
	f.NoError(err)
	_, err = f.Metadata.Get(f.ctx, cluster.PermitPath(f.id))
	f.ErrorIs(err, metadata.ErrNotFound, "a permit from before does not count")
	f.Equal("a", f.read("s", 0))
	f.confirm()
	f.Audit()

	f.crash()
	putBack()
	f.ErrorIs(f.Nodes[0].TryStart(), bookie.ErrHalted, "the old metadata is void")
}
