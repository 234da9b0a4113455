package repair

import (
	"context"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// AssessJournal returns the members of the metadata's journal, and whether it has all its copies. The journal mends itself.
func (v View) AssessJournal(journal *recordsv1.Journal) (members []string, complete bool) {
	complete = journal != nil && journal.SnapshotGeneration == journal.Generation
	for _, member := range journal.GetMembers() {
		members = append(members, member.BookieId)
		b := v[member.BookieId]
		complete = complete && b != nil && b.IsUp() && b.Incarnation == member.Incarnation
	}
	return members, complete
}

// journalNeeds reports whether a bookie is in the journal's ensemble, or may hold its only snapshot.
func (r *Repairer) journalNeeds(ctx context.Context, id string) (bool, error) {
	record, err := cluster.Read(ctx, r.Metadata)
	journal := record.GetJournal()
	inEnsemble := slices.ContainsFunc(slices.Concat(journal.GetMembers(), journal.GetStandbys()), func(member *recordsv1.Member) bool { return member.BookieId == id })
	return inEnsemble || journal.GetSnapshotGeneration() != journal.GetGeneration(), err
}
