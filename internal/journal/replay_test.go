package journal_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

// plant stores a journal entry directly on one bookie, bypassing the metadata store. The entry sets a setting.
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
	f.plant(0, snapshot, 0, "part0", &recordsv1.JournalEntry{Nodes: []*recordsv1.NodeImage{{Path: cluster.RecordPath, Data: cluster.Encode(record)}}})
	f.plant(0, changes, 0, "change0", &recordsv1.JournalEntry{Token: 10})
	f.Equal([]string{"old"}, f.replay(), "a snapshot without its end")
	f.plant(0, snapshot, 2, "part2", &recordsv1.JournalEntry{SnapshotEnd: journal.Position{Generation: 100, Index: 1}.Record()})
	f.Equal([]string{"old"}, f.replay(), "one without its middle")
	f.plant(1, snapshot, 1, "part1", &recordsv1.JournalEntry{})
	f.Equal([]string{"old"}, f.replay(), "one without a change that was made during it")

	f.plant(1, changes, 1, "change1", &recordsv1.JournalEntry{Token: 11, PreviousToken: 10})
	f.plant(0, changes, 3, "built-on-undone", &recordsv1.JournalEntry{Token: 13, PreviousToken: 12})
	f.Equal([]string{"change0", "change1", "part0", "part1", "part2"}, f.replay())

	f.True(f.replayed().Complete)

	f.plant(0, changes, 2, "undone", &recordsv1.JournalEntry{Token: 12, PreviousToken: 11, UnixMs: 1})
	f.plant(1, changes, 2, "built-on", &recordsv1.JournalEntry{Token: 22, PreviousToken: 11, UnixMs: 2})
	f.Equal([]string{"built-on", "change0", "change1", "part0", "part1", "part2"}, f.replay())
	f.False(f.replayed().Complete, "only the absent member knows which of the two had a quorum")

	f.plant(0, changes, 4, "went-on", &recordsv1.JournalEntry{Token: 14, PreviousToken: 13, UnixMs: 3})
	f.Equal([]string{"built-on-undone", "change0", "change1", "part0", "part1", "part2", "undone", "went-on"}, f.replay())
}

// next returns the position and the predecessor's token for an entry that follows the journal's last.
func (f *fixture) next() (journal.Part, int64, uint64) {
	end := f.replayed().End
	for _, n := range f.Nodes {
		page, err := f.bookies().Read(f.ctx, n.Config.Address, &bookiev1.ReadJournalRequest{Generation: end.Generation, FirstIndex: end.Index})
		if f.NoError(err); len(page.Entries) > 0 {
			last := &recordsv1.JournalEntry{}
			f.NoError(cluster.Decode(page.Entries[0].Data, last))
			return journal.Part{Generation: end.Generation}, end.Index + 1, last.Token
		}
	}
	f.FailNow("no bookie has the last entry")
	return journal.Part{}, 0, 0
}

func TestReplayTakesAChangeOnOneBookieUnlessAnotherAtItsPositionHadAQuorum(t *testing.T) {
	f := start(t, 3)
	f.set(f.client(), "before")
	part, index, previous := f.next()
	f.plant(0, part, index, "lone", &recordsv1.JournalEntry{Token: 1, PreviousToken: previous, UnixMs: 2})
	f.Equal([]string{"before", "lone"}, f.replay(), "the disk of its other bookie may have been put back")

	f.plant(1, part, index, "other", &recordsv1.JournalEntry{Token: 2, PreviousToken: previous, UnixMs: 1})
	f.False(f.replayed().Complete, "either change may have had a second copy that is lost")

	f.plant(2, part, index, "other", &recordsv1.JournalEntry{Token: 2, PreviousToken: previous, UnixMs: 1})
	f.Equal([]string{"before", "other"}, f.replay())
	f.True(f.replayed().Complete)
}

// roles returns the nodes of a cluster of four by their index: three members, and the standby.
func (f *fixture) roles() (a, b, c, standby int) {
	members := f.members()
	standby = slices.IndexFunc(f.Nodes, func(n *inproc.Node) bool { return !slices.Contains(members, n) })
	return slices.Index(f.Nodes, members[0]), slices.Index(f.Nodes, members[1]), slices.Index(f.Nodes, members[2]), standby
}

func TestUndoneChangeOnAMemberAndAStandbyDoesNotHideTheAcknowledgedOne(t *testing.T) {
	f := start(t, 4)
	f.set(f.client(), "before")
	part, index, previous := f.next()
	a, b, c, standby := f.roles()
	plant := func(node int, name string, token uint64) {
		f.plant(node, part, index, name, &recordsv1.JournalEntry{Token: token, PreviousToken: previous, UnixMs: int64(token)})
	}
	plant(a, "undone", 1)
	plant(b, "acknowledged", 2)
	plant(c, "acknowledged", 2)
	f.Equal([]string{"acknowledged", "before"}, f.replay())
	f.True(f.replayed().Complete)

	plant(standby, "undone", 1)
	f.Equal([]string{"acknowledged", "before"}, f.replay(f.Nodes[b]))
	f.False(f.replayed(f.Nodes[b]).Complete)
}

func TestEmptyGenerationDoesNotProveThatTheOneBeforeEnded(t *testing.T) {
	f := start(t, 4)
	f.set(f.client(), "before")
	part, index, previous := f.next()
	a, b, c, standby := f.roles()
	current := f.record().Journal
	next := &recordsv1.Journal{Generation: current.Generation + 1, Members: []*recordsv1.Member{current.Members[0], current.Standbys[0], current.Members[1]}}
	f.plant(a, part, index, "end", &recordsv1.JournalEntry{Token: 1, PreviousToken: previous, Next: next})
	f.False(f.replayed(f.Nodes[b], f.Nodes[c]).Complete, "the end may have been undone, and the absent members may have another change in its place")

	f.plant(standby, journal.Part{Generation: next.Generation}, 0, "end", &recordsv1.JournalEntry{Token: 1})
	f.True(f.replayed(f.Nodes[b], f.Nodes[c]).Complete, "the next generation has begun")
}

func TestBookieThatHasDroppedAGenerationDoesNotCallItEmpty(t *testing.T) {
	f := start(t, 3)
	f.set(f.Nodes[0].Journal(), "before")
	early := f.record().Journal.Generation
	f.Nodes[0].RenewJournal()
	bookies := f.bookies()
	harness.Await(t, "the bookie says that it has lost the generation", func() bool {
		_, err := bookies.Read(f.ctx, f.Nodes[0].Config.Address, &bookiev1.ReadJournalRequest{Generation: early})
		return status.Code(err) == codes.DataLoss
	})
	f.True(f.replayed().Complete)
	f.Empty(f.replayed().Damaged, "a replay from the later snapshot does not miss it")
}

func TestProgressConfirmsOnlyWhatLeadsUpToAnEntry(t *testing.T) {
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
	require.EqualValues(t, 3, add(1, 2, 2), "for an earlier generation, only the request counts")
	history = 200
	require.EqualValues(t, 4, add(2, 4, 5), "it follows another 4")
	require.EqualValues(t, 0, add(3, 0, 8))
}
