package journal_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/journal"
)

// plant stores an entry that sets a setting straight on one bookie.
func (f *fixture) plant(node int, part journal.Part, index int64, name string, entry *recordsv1.JournalEntry) {
	entry.FormatVersion, entry.Nodes = cluster.Format2, append(entry.Nodes, &recordsv1.NodeImage{Path: setting(name), Data: []byte(name)})
	_, err := f.bookies().Store(f.ctx, f.Nodes[node].Config.Address, &bookiev1.StoreJournalRequest{
		Generation: part.Generation, Snapshot: part.Snapshot, Entries: []*bookiev1.IndexedEntry{{Index: index, Data: cluster.Encode(entry)}},
	})
	f.NoError(err)
}

func TestReplayTakesNothingThatIsNotWhole(t *testing.T) {
	f := start(t, 2)
	changes, snapshot := journal.Part{Generation: 100}, journal.Part{Generation: 100, Snapshot: true}
	f.set(f.client(), "old")
	// The third member is absent, so one copy of a change may be all that is left of two.
	record := f.record()
	record.Journal.Members = append(record.Journal.Members, &recordsv1.Member{BookieId: "absent", Incarnation: 1})
	f.plant(0, snapshot, 0, "part0", &recordsv1.JournalEntry{Nodes: []*recordsv1.NodeImage{{Path: cluster.IdentityPath, Data: cluster.Encode(record)}}})
	f.plant(0, changes, 0, "change0", &recordsv1.JournalEntry{Token: 10})
	f.Equal([]string{"old"}, f.replay(), "a snapshot without its end")
	f.plant(0, snapshot, 2, "part2", &recordsv1.JournalEntry{SnapshotEnd: journal.Position{Generation: 100, Index: 1}.Record()})
	f.Equal([]string{"old"}, f.replay(), "one without its middle")
	f.plant(1, snapshot, 1, "part1", &recordsv1.JournalEntry{})
	f.Equal([]string{"old"}, f.replay(), "one without a change that was made during it")

	f.plant(1, changes, 1, "change1", &recordsv1.JournalEntry{Token: 11, PreviousToken: 10})
	f.plant(0, changes, 3, "built-on-undone", &recordsv1.JournalEntry{Token: 13, PreviousToken: 12})
	f.Equal([]string{"change0", "change1", "part0", "part1", "part2"}, f.replay())

	f.plant(0, changes, 2, "undone", &recordsv1.JournalEntry{Token: 12, PreviousToken: 11, UnixMs: 1})
	f.plant(1, changes, 2, "built-on", &recordsv1.JournalEntry{Token: 22, PreviousToken: 11, UnixMs: 2})
	f.Equal([]string{"built-on", "change0", "change1", "part0", "part1", "part2"}, f.replay())
}

func TestReplayLeavesOutWhatCannotHaveBeenAcknowledged(t *testing.T) {
	f := start(t, 3)
	refuseStores(f.Nodes[1])
	refuseStores(f.Nodes[2])
	f.set(f.Nodes[1].Journal(), "acknowledged")
	f.Error(f.trySet(f.client(), "on-one-bookie"))
	f.Equal([]string{"acknowledged"}, f.replay())
	f.Equal([]string{"acknowledged", "on-one-bookie"}, f.replay(f.Nodes[1]))
}

func TestProgressVouchesOnlyForWhatLeadsUpToAnEntry(t *testing.T) {
	var progress journal.Progress
	history := uint64(100)
	add := func(generation uint64, storedBefore int64, indexes ...int64) int64 {
		request := &bookiev1.StoreJournalRequest{Generation: generation, StoredBefore: storedBefore}
		for _, index := range indexes {
			entry := &recordsv1.JournalEntry{FormatVersion: cluster.Format2, Token: history + uint64(index), PreviousToken: history + uint64(index) - 1}
			request.Entries = append(request.Entries, &bookiev1.IndexedEntry{Index: index, Data: cluster.Encode(entry)})
		}
		return progress.Add(request).CompleteBefore
	}
	require.EqualValues(t, 0, add(2, 0, 1))
	require.EqualValues(t, 1, add(2, 0, 0))
	require.EqualValues(t, 3, add(2, 0, 2), "others have sent 0 and 1")
	require.EqualValues(t, 5, add(2, 4, 4), "the caller knows of 3")
	require.EqualValues(t, 3, add(1, 2, 2), "an earlier generation is judged by the request alone")
	history = 200
	require.EqualValues(t, 4, add(2, 4, 5), "it follows another 4")
	require.EqualValues(t, 0, add(3, 0, 8))
}
