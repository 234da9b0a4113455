package journal_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestAcknowledgedChangeOutlivesAnyOneBookie(t *testing.T) {
	f := start(t, 3)
	refuseStores(f.Nodes[0])
	f.set(f.client(), "a")
	f.Nodes[0].SetHook(nil)
	refuseStores(f.Nodes[1])
	f.set(f.client(), "b")
	for _, n := range f.Nodes {
		f.Equal([]string{"a", "b"}, f.replay(n))
	}
	refuseStores(f.Nodes[2])
	err := f.trySet(f.client(), "c")
	f.ErrorIs(err, metadata.ErrOutcomeUnknown)
	f.ErrorIs(err, protocol.ErrTooFewBookies)
}

func TestWhoeverReliesOnADeadClientsChangeJournalsIt(t *testing.T) {
	f := start(t, 3)
	client := f.client()
	f.set(client, "first")
	for name, rely := range map[string]func(path string){
		"a-later-commit": func(string) { f.set(client, "later") },
		"an-empty-one":   func(string) { f.NoError(cluster.BeginReads(f.ctx, client).AwaitJournal(f.ctx)) },
		"a-check": func(path string) {
			_, err := client.Commit(f.ctx, metadata.Check(path, 0))
			f.NoError(err)
		},
		"a-refusal": func(path string) {
			_, err := client.Commit(f.ctx, metadata.Create(path, nil))
			f.ErrorIs(err, metadata.ErrExists)
		},
		"the-keeper": func(string) { f.NoError(f.Nodes[0].Tidy()) },
	} {
		f.commitAndDie(name)
		f.NotContains(f.replay(), name)
		rely(setting(name))
		for _, n := range f.Nodes {
			f.Contains(f.replay(n), name)
		}
	}
}

func TestReadsGoOnAndChangesDoNotPileUpWithoutAQuorum(t *testing.T) {
	f := start(t, 3)
	client := f.client()
	f.set(client, "a")
	f.Nodes[1].Stop()
	f.Nodes[2].Stop()
	f.ErrorIs(f.trySet(client, "doubtful"), metadata.ErrOutcomeUnknown)
	f.ErrorIs(f.trySet(client, "refused"), metadata.ErrUnavailable)
	_, err := client.Get(f.ctx, setting("refused"))
	f.ErrorIs(err, metadata.ErrNotFound)

	f.Nodes[1].Start()
	f.set(client, "b")
	f.Equal([]string{"a", "b", "doubtful"}, f.replay(f.Nodes[2]))
}

func TestChangesGoOnWhenTwoMembersFailAtOnce(t *testing.T) {
	for _, size := range []int{4, 5, 6} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			f := start(t, size)
			client, members := f.client(), f.members()
			f.set(client, "a")
			members[0].Stop()
			members[1].Stop()
			f.set(client, "b")
			f.NoError(members[2].Tidy())
			f.NoError(f.client().Check(f.ctx), "the journal has moved to bookies that run")
			f.Equal([]string{"a", "b"}, f.replay(members...))
		})
	}
}

func TestFailingSnapshotsDoNotPileUpGenerations(t *testing.T) {
	f := start(t, 3)
	f.SetFull(true)
	for _, n := range f.Nodes {
		harness.Await(t, "the ballast is used up too", func() bool { return n.Probe().FreeBytes == 0 })
	}
	keeper := &journal.Keeper{Store: f.client(), Log: f.Nodes[0].Config.Logger}
	for range 5 {
		f.ErrorContains(keeper.Renew(f.ctx), "too full for a snapshot")
	}
	generations, err := f.Metadata.Children(f.ctx, "/journal")
	f.NoError(err)
	f.Len(generations, 1)
	f.set(f.client(), "a")
	f.Equal([]string{"a"}, f.replay(f.Nodes[0]))
}

func TestJournalOutlivesEachDiskInTurn(t *testing.T) {
	f := start(t, 3)
	f.set(f.client(), "a")
	for _, n := range f.Nodes {
		n.Wipe()
	}
	f.Equal([]string{"a"}, f.replay(f.Nodes[0]))
}

func TestJournalLeavesABookieThatIsDecommissioned(t *testing.T) {
	f := start(t, 2)
	client := f.client()
	f.set(client, "a")
	f.NoError(roster.Update(f.ctx, client, f.Nodes[1].Config.Address, func(record *recordsv1.Bookie) bool {
		record.Mode = cluster.Draining
		return true
	}))
	f.NoError(f.Nodes[0].Tidy())
	f.Equal(f.Nodes[:1], f.members())
	f.Nodes[1].Stop()
	f.set(client, "c")
}

func TestMembersAreSpreadOverRacks(t *testing.T) {
	f := start(t, 0)
	for _, rack := range []string{"a", "a", "a", "b", "c"} {
		n := f.Add()
		n.Config.Rack = rack
		n.Start()
	}
	f.Subset(f.members(), f.Nodes[3:])
}

func TestConcurrentChangesAcrossGenerationsAreAllKeptInFewMarkers(t *testing.T) {
	inproc.OnBothStores(t, 3, func(t *testing.T, c *inproc.Cluster) {
		f := on(t, c)
		f.set(f.client(), "first")
		names := []string{"first"}
		var changing sync.WaitGroup
		failures := make(chan error, 12*40)
		for i := range 12 {
			var own []string
			for j := range 40 {
				own = append(own, fmt.Sprint(i, "-", j))
			}
			names = append(names, own...)
			changing.Go(func() {
				for _, name := range own {
					failures <- f.trySet(f.Nodes[i%3].Journal(), name)
				}
			})
		}
		f.Nodes[0].RenewJournal()
		f.Nodes[1].RenewJournal()
		changing.Wait()
		close(failures)
		for err := range failures {
			f.NoError(err)
		}
		slices.Sort(names)
		for _, n := range f.Nodes {
			f.Equal(names, f.replay(n))
		}
		generations, err := f.Metadata.Children(f.ctx, "/journal")
		f.NoError(err)
		markers, err := f.Metadata.Children(f.ctx, "/journal/"+generations[len(generations)-1])
		f.NoError(err)
		f.Less(len(markers), 260)
	})
}

func TestFormatMovesUpOnceEveryBookieAllowsIt(t *testing.T) {
	f := start(t, 0)
	f.AddAtFormat1(4)
	client := f.client()
	f.set(client, "early")
	upgrade := func(n *inproc.Node) {
		n.Stop()
		n.Config.MaxFormat = 0
		n.Start()
	}
	f.Nodes[3].Stop()
	for _, n := range f.Nodes[:3] {
		upgrade(n)
	}
	f.NoError(f.Nodes[0].Tidy())
	f.EqualValues(1, f.record().FormatVersion, "one that is stopped counts")
	f.Nil(f.record().Journal)

	upgrade(f.Nodes[3])
	f.EqualValues(2, f.record().FormatVersion)
	f.set(client, "late")
	f.Equal([]string{"early", "late"}, f.replay())

	f.Nodes[3].Stop()
	f.Nodes[3].Config.MaxFormat = 1
	f.ErrorContains(f.Nodes[3].TryStart(), "cannot go back")
}
