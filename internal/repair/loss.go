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

// CountNeeding counts the ledgers that need a disk that a bookie has had. If successor is 0, those are the ones that the other running
// bookies could not make whole. Otherwise it is the incarnation that has replaced the disk, and they are the ones not yet copied to it.
func (r *Repairer) CountNeeding(ctx context.Context, view View, id string, successor uint64) (count int, _ error) {
	delete(view, id)
	_, err := r.EachLedger(ctx, func(stored Stored) {
		if view.needs(stored.Ledger, id, successor) {
			count++
		}
	})
	return count, err
}

func (v View) needs(record *recordsv1.Ledger, id string, successor uint64) bool {
	// Repair may have moved what was left of such a ledger off the bookie altogether.
	if successor != 0 && record.HasLostEntries {
		return true
	}
	for fragment := range slices.Chunk(protocol.Shares(record), cluster.QuorumOf(record.Quorum).Ensemble) {
		i := slices.IndexFunc(fragment, func(share protocol.Share) bool { return share.Member.ID == id })
		if i < 0 {
			continue
		}
		health := v.assessFragment(record, fragment)
		switch {
		// Repair has found no copy of some entries. They may be on the disk, whichever incarnation the record names by now.
		case record.HasLostEntries:
			return true
		case successor != 0 && fragment[i].Member.Incarnation != successor:
			return true
		case successor == 0 && (health.Unrecoverable || health.copies == 0):
			return true
		}
	}
	return false
}
