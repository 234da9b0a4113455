package repair

import (
	"context"
	"slices"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// PresumeRunning makes a bookie that did not answer count as running, with the incarnation in its record. A
// standalone server uses it for those of its own bookies that it has yet to start.
func (b *Bookie) PresumeRunning() {
	b.Probe = &bookiev1.ProbeResponse{BookieId: b.Id, Incarnation: b.Incarnation}
}

// CountNeedingDisk counts the ledgers that still need an earlier disk of the bookie with the given id. A starting
// bookie asks this before it gives that disk up. It removes the bookie from view.
//
// If successor is 0, a ledger needs the disk when the other running bookies could not restore all of the
// ledger. Otherwise successor is the incarnation that has replaced the disk, and a ledger needs the disk until
// repair has copied the ledger to that incarnation.
func (r *Repairer) CountNeedingDisk(ctx context.Context, view View, id string, successor uint64) (count int, _ error) {
	delete(view, id)
	_, err := r.eachLedger(ctx, func(stored Stored) {
		if view.needsDisk(stored.Ledger, id, successor) {
			count++
		}
	})
	return count, err
}

// needsDisk reports whether CountNeedingDisk counts a ledger.
func (v View) needsDisk(record *recordsv1.Ledger, id string, successor uint64) bool {
	// The disk may hold the lost entries even if the record no longer names the bookie, because repair may
	// have moved the remaining entries elsewhere.
	if successor != 0 && record.HasLostEntries {
		return true
	}
	for fragment := range slices.Chunk(protocol.Shares(record), cluster.QuorumOf(record.Quorum).Ensemble) {
		i := slices.IndexFunc(fragment, func(share protocol.Share) bool { return share.Member.ID == id })
		if i < 0 {
			continue
		}
		switch {
		case record.HasLostEntries:
			// Repair has found no copy of some entries. They may be on the disk, whichever incarnation the
			// record names by now.
			return true
		case successor != 0:
			if fragment[i].Member.Incarnation != successor {
				return true
			}
		default:
			if health := v.assessFragment(record, fragment); health.Unrecoverable || health.copies == 0 {
				return true
			}
		}
	}
	return false
}
