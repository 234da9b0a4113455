package journal_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func (f *fixture) requireHalted(store metadata.Store) {
	f.t.Helper()
	_, err := store.Get(f.ctx, cluster.CounterPath)
	f.ErrorIs(err, journal.ErrHalted)
	f.ErrorContains(err, "ledgerctl metadata restore")
	f.ErrorIs(f.trySet(store, "after"), journal.ErrHalted)
}

func TestRollbackOfOneSealHaltsEveryServer(t *testing.T) {
	f := start(t, 4)
	segments, err := tier2.Dial(f.ctx, []string{f.Nodes[0].Config.Address}, tier2.Options{Patience: 1})
	f.NoError(err)
	defer segments.Close()
	handle, err := segments.Create(f.ctx, "s", tier2.CreateOptions{})
	f.NoError(err)
	putBack := f.store.Copy()
	f.NoError(segments.Seal(f.ctx, handle))
	putBack()

	_, err = segments.Info(f.ctx, "s")
	f.ErrorIs(err, tier2.ErrUnavailable)
	f.ErrorContains(err, "gone back in time")
	for _, n := range f.Nodes {
		f.ErrorIs(n.Journal().AwaitHalt(f.ctx), journal.ErrHalted)
		f.requireHalted(n.Journal())
		n.Stop()
		f.ErrorIs(n.TryStart(), bookie.ErrHalted)
	}
}

func TestReconnectionAloneHaltsNoOne(t *testing.T) {
	f := start(t, 3)
	client := f.client()
	f.set(client, "a")
	f.commitAndDie("b")
	f.store.Copy()()
	f.set(client, "c")
	f.Equal([]string{"a", "b", "c"}, f.replay())
}

func TestWipeHaltsEveryServer(t *testing.T) {
	f := start(t, 3)
	f.store.Wipe()
	for _, n := range f.Nodes {
		f.ErrorContains(n.Journal().AwaitHalt(f.ctx), "metadata is gone")
		f.requireHalted(n.Journal())
	}
	stop := f.Nodes[0].Halt()
	defer stop()
	harness.Await(t, "the bookie announces itself", func() bool {
		halted, err := journal.Announced(f.ctx, f.Metadata)
		return err == nil && len(halted) == 1
	})
	f.ErrorIs(f.Add().TryStart(), bookie.ErrHalted, "an empty directory makes no new cluster there")
}

func TestMemberThatMissedTheChangeDoesNotServeAlone(t *testing.T) {
	f := start(t, 3)
	f.set(f.client(), "before")
	putBack, laggard := f.store.Copy(), f.Nodes[0]
	laggard.Stop()
	f.set(f.client(), "lost")
	for _, n := range f.Nodes {
		n.Stop()
	}
	putBack()

	laggard.Start()
	_, err := laggard.Journal().Get(f.ctx, setting("lost"))
	f.ErrorIs(err, metadata.ErrUnavailable)
	f.ErrorContains(err, "until more of the journal's bookies answer")
	// The lagging bookie's join has taken the position of the lost change.
	f.ErrorIs(f.Nodes[1].TryStart(), bookie.ErrHalted)
	f.requireHalted(laggard.Journal())
}

func TestMembersThatMissedAChangeOnTheStandbysDoNotServeAlone(t *testing.T) {
	for _, size := range []int{4, 5} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			f := start(t, size)
			client, members := f.client(), f.members()
			f.set(client, "before")
			putBack := f.store.Copy()
			f.NoError(client.Check(f.ctx))
			members[0].Stop()
			members[1].Stop()
			f.set(client, "lost")
			for _, n := range f.Nodes {
				n.Stop()
			}
			putBack()
			members[0].Start()
			members[1].Start()
			f.ErrorIs(f.client().Check(f.ctx), journal.ErrTooFewAnswers)
		})
	}
}

func TestDiskThatWasReplacedKeepsItsIncarnationOnOlderMetadata(t *testing.T) {
	f := start(t, 6)
	outsider := f.Nodes[5]
	putBack := f.store.Copy()
	outsider.Wipe()
	incarnation := outsider.Probe().Incarnation
	for _, n := range f.Nodes {
		n.Stop()
	}
	putBack()
	outsider.Start()
	f.Equal(incarnation, outsider.Probe().Incarnation)
}

func TestMemberOnANewDiskDoesNotCountInACheck(t *testing.T) {
	f := start(t, 3)
	f.set(f.client(), "before")
	putBack, laggard, wiped, upToDate := f.store.Copy(), f.Nodes[0], f.Nodes[1], f.Nodes[2]
	laggard.Stop()
	f.set(f.client(), "lost")
	wiped.Stop()
	upToDate.Stop()
	putBack()

	laggard.Start()
	wiped.Wipe()
	f.ErrorContains(f.client().Check(f.ctx), upToDate.Config.Address)
}

func TestCommitsThatRacedARollbackDoNotHideIt(t *testing.T) {
	f := start(t, 3)
	f.set(f.client(), "before")
	putBack := f.store.Copy()
	f.set(f.client(), "lost")
	// The nodes must not notice first.
	for _, n := range f.Nodes {
		n.Metadata.Down.Store(true)
	}
	putBack()
	for i := range 3 {
		f.commitAndDie(fmt.Sprint("raced", i))
	}
	f.requireHalted(f.client())
}

// deaf is a connection that never seems to break.
type deaf struct{ metadata.Store }

func (deaf) Watch(context.Context, string) (<-chan struct{}, error) { return nil, nil }

func TestNothingIsAcknowledgedOnTopOfARollbackThatWentUnnoticed(t *testing.T) {
	f := start(t, 3)
	client := f.clientOn(deaf{f.Metadata})
	f.set(client, "before")
	putBack := f.store.Copy()
	f.set(f.client(), "lost")
	for _, n := range f.Nodes {
		n.Metadata.Down.Store(true)
	}
	putBack()
	f.ErrorIs(f.trySet(client, "other"), journal.ErrHalted)
	f.requireHalted(f.client())
	f.Equal([]string{"before", "lost"}, f.replay())
}

func TestAnswerFromANewConnectionIsCheckedBeforeItIsUsed(t *testing.T) {
	f := start(t, 3)
	view := &inproc.Store{Store: f.Metadata}
	client := f.clientOn(view)
	f.set(client, "before")
	putBack := f.store.Copy()
	f.set(client, "lost")
	view.BeforeGet(func(path string) {
		if path == setting("lost") {
			putBack()
		}
	})
	_, err := client.Get(f.ctx, setting("lost"))
	f.ErrorIs(err, journal.ErrHalted)
}

func TestChangeThatWasReadBeforeARollbackIsNotConfirmed(t *testing.T) {
	f := start(t, 3)
	client := f.client()
	f.set(client, "before")
	putBack := f.store.Copy()
	reads := cluster.BeginReads(f.ctx, client)
	f.commitAndDie("unacknowledged")
	_, err := client.Get(f.ctx, setting("unacknowledged"))
	f.NoError(err)
	putBack()
	f.NoError(client.Check(f.ctx), "no bookie knows of it")
	f.ErrorIs(reads.AwaitJournal(f.ctx), metadata.ErrOutcomeUnknown)
	f.set(client, "after")
}

func TestCommitDuringARollbackIsNotLinkedToAnUndoneChange(t *testing.T) {
	f := start(t, 3)
	view := &inproc.Store{Store: f.Metadata}
	client := f.clientOn(view)
	f.set(client, "before")
	putBack := f.store.Copy()
	for _, n := range f.Nodes {
		refuseStores(n)
	}
	// The client has seen the change, and its next commit is under way before it is known to be stored.
	failed := make(chan error, 1)
	view.SetHook(func(ops []metadata.Op, apply func() error) error {
		if ops[0].Path != setting("underway") {
			return apply()
		}
		failed <- f.trySet(client, "undone")
		putBack()
		for _, n := range f.Nodes {
			n.SetHook(nil)
		}
		f.set(f.client(), "instead")
		return apply()
	})
	f.ErrorIs(f.trySet(client, "underway"), metadata.ErrOutcomeUnknown)
	f.Error(<-failed)
	f.set(f.client(), "after")
	f.Equal([]string{"after", "before", "instead", "underway"}, f.replay())
}

func TestRollbackPastGenerationsThatAreDroppedIsNoticed(t *testing.T) {
	f := start(t, 3)
	f.set(f.client(), "before")
	putBack, early := f.store.Copy(), f.record().Journal.Generation
	f.Nodes[0].RenewJournal()
	f.Nodes[0].RenewJournal()
	bookies := f.bookies()
	for _, n := range f.Nodes {
		harness.Await(t, "the early snapshots are dropped", func() bool {
			description, err := bookies.Describe(f.ctx, n.Config.Address)
			return err == nil && len(description.Snapshots) == 1 && description.Snapshots[0] == early+2
		})
	}
	f.Equal([]string{"before"}, f.replay())
	for _, n := range f.Nodes {
		n.Stop()
	}
	putBack()
	f.ErrorIs(f.Nodes[1].TryStart(), bookie.ErrHalted)
}

func TestRollbackToTheFormatBeforeIsNoticed(t *testing.T) {
	f := start(t, 0)
	f.AddAtFormat1(3)
	putBack := f.store.Copy()
	f.MoveToLatestFormat()
	putBack()
	for _, n := range f.Nodes {
		f.ErrorIs(n.Journal().AwaitHalt(f.ctx), journal.ErrHalted)
	}
}
