package repair

import (
	"context"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

// AssessJournal returns the ids of the bookies that hold the metadata journal. It also reports whether the
// journal is complete: its current generation has a snapshot, and every member runs on the same disk as
// before. This is only for reports, since the journal replaces its own members.
func (v View) AssessJournal(journal *recordsv1.Journal) (members []string, complete bool) {
	complete = journal != nil && journal.SnapshotGeneration == journal.Generation
	for _, member := range journal.GetMembers() {
		members = append(members, member.BookieId)
		b := v[member.BookieId]
		complete = complete && b != nil && b.IsUp() && b.Incarnation == member.Incarnation
	}
	return members, complete
}

// journalNeedsBookie reports whether the metadata journal still depends on a bookie. It does if the bookie is
// a member or a standby. While the current generation has no snapshot yet, it may depend on any bookie, which
// could hold the previous snapshot.
func (r *Repairer) journalNeedsBookie(ctx context.Context, id string) (bool, error) {
	record, err := cluster.Read(ctx, r.Metadata)
	journal := record.GetJournal()
	hasID := func(member *recordsv1.Member) bool { return member.BookieId == id }
	named := slices.ContainsFunc(slices.Concat(journal.GetMembers(), journal.GetStandbys()), hasID)
	snapshotPending := journal.GetSnapshotGeneration() != journal.GetGeneration()
	return named || snapshotPending, err
}
