package repair

import (
	"time"

	"github.com/daybook-storage/daybook/internal/cluster"
)

// Audit counts the bookies of a view, and the ledgers judged by it.
type Audit struct {
	Began                                                               time.Time
	Bookies, BookiesDown, WritableBookies                               int64
	Ledgers, UnderReplicated, Unrecoverable, AwaitingCheck, BadlyPlaced int64
}

func count(counter *int64, counts bool) {
	if counts {
		*counter++
	}
}

// IsRetired reports whether the bookie was decommissioned and has stopped.
func (b *Bookie) IsRetired() bool { return !b.IsUp() && b.Mode == cluster.Decommissioned }

// NewAudit has counted no ledger yet.
func NewAudit(view View) *Audit {
	a := &Audit{Began: time.Now()}
	for _, b := range view {
		count(&a.Bookies, !b.IsRetired())
		count(&a.BookiesDown, !b.IsRetired() && !b.IsUp())
		count(&a.WritableBookies, b.IsWritable())
	}
	return a
}

// Add counts a ledger.
func (a *Audit) Add(view View, stored Stored) {
	health := view.Assess(stored.Ledger)
	a.Ledgers++
	count(&a.UnderReplicated, health.UnderReplicated)
	count(&a.Unrecoverable, health.Unrecoverable)
	count(&a.AwaitingCheck, stored.NeedsInspection)
	count(&a.BadlyPlaced, health.BadlyPlaced)
}

// AddUnreadable counts ledgers whose records cannot be understood.
func (a *Audit) AddUnreadable(ledgers int64) {
	a.Ledgers, a.UnderReplicated, a.Unrecoverable = a.Ledgers+ledgers, a.UnderReplicated+ledgers, a.Unrecoverable+ledgers
}

// LatestAudit is nil unless this server is the auditor, and has audited.
func (r *Repairer) LatestAudit() *Audit { return r.latest.Load() }
