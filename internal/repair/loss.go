package repair

import (
	"context"
	"slices"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// Presume counts a bookie as running on the disk that its record names.
func (b *Bookie) Presume() {
	b.Probe = &bookiev1.ProbeResponse{BookieId: b.Id, Incarnation: b.Incarnation}
}

// CountNeeding counts the ledgers that the running bookies could not make whole without the disks that
// one bookie has had. That of the incarnation kept, which is 0 for none, stays in the cluster.
func (r *Repairer) CountNeeding(ctx context.Context, view View, id string, kept uint64) (count int, _ error) {
	if kept == 0 {
		delete(view, id)
	}
	_, err := r.EachLedger(ctx, func(stored Stored) {
		if view.needs(stored.Ledger, id, kept) {
			count++
		}
	})
	return count, err
}

func (v View) needs(record *recordsv1.Ledger, id string, kept uint64) bool {
	for fragment := range slices.Chunk(protocol.Shares(record), cluster.QuorumOf(record.Quorum).Ensemble) {
		i := slices.IndexFunc(fragment, func(share protocol.Share) bool { return share.Member.ID == id })
		if i < 0 {
			continue
		}
		// Repair names the successor of a disk even where it had nothing to copy from.
		if record.HasLostEntries {
			return true
		}
		if health := v.assessFragment(record, fragment); fragment[i].Member.Incarnation != kept && (health.Unrecoverable || health.copies == 0) {
			return true
		}
	}
	return false
}
