package repair

import (
	"time"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/repair/damage"
)

// Audit counts the bookies of a view, and the ledgers judged by it.
type Audit struct {
	Began                                                               time.Time
	Bookies, BookiesDown, WritableBookies                               int64
	Ledgers, UnderReplicated, Unrecoverable, AwaitingCheck, BadlyPlaced int64
	// Damage is what following the chains found. It is nil if the auditor has not got through them yet.
	Damage *damage.Counts
}

func count(counter *int64, counts bool) {
	if counts {
		*counter++
	}
}

// IsRetired reports whether the bookie was decommissioned and has stopped.
func (b *Bookie) IsRetired() bool { return !b.IsUp() && b.Mode == cluster.Decommissioned }

// newAudit has counted no ledger yet.
func newAudit(view View) *Audit {
	a := &Audit{Began: time.Now()}
	for _, b := range view {
		count(&a.Bookies, !b.IsRetired())
		count(&a.BookiesDown, !b.IsRetired() && !b.IsUp())
		count(&a.WritableBookies, b.IsWritable())
	}
	return a
}

func (a *Audit) add(stored Stored, health Health) {
	a.Ledgers++
	count(&a.UnderReplicated, health.UnderReplicated)
	count(&a.Unrecoverable, health.Unrecoverable)
	count(&a.AwaitingCheck, stored.NeedsInspection)
	count(&a.BadlyPlaced, health.BadlyPlaced)
}

// addUndecodable counts a ledger whose record cannot be decoded.
func (a *Audit) addUndecodable() {
	a.Ledgers++
	a.UnderReplicated++
	a.Unrecoverable++
}

// LatestAudit is nil unless this server is the auditor, and has audited.
func (r *Repairer) LatestAudit() *Audit { return r.latest.Load() }
