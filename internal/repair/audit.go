package repair

import (
	"context"
	"slices"
	"sync"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/repair/damage"
)

// Audit is the result of an audit: counts of the bookies in a View, and of the ledgers by their Health.
type Audit struct {
	Began time.Time
	// Bookies and BookiesDown leave out the bookies that were decommissioned and have stopped.
	Bookies, BookiesDown, WritableBookies                int64
	Ledgers, UnderReplicated, Unrecoverable, BadlyPlaced int64
	// AwaitingCheck counts the ledgers whose records ask for an inspection of every copy.
	AwaitingCheck int64
	// Damage is the result of the scan of the chains. It is nil until the auditor has finished its first scan.
	Damage *damage.Counts
}

// newAudit returns an Audit that has counted the bookies, and no ledger yet.
func newAudit(view View) *Audit {
	a := &Audit{Began: time.Now()}
	for _, b := range view {
		countIf(&a.Bookies, !b.IsRetired())
		countIf(&a.BookiesDown, !b.IsRetired() && !b.IsUp())
		countIf(&a.WritableBookies, b.IsWritable())
	}
	return a
}

func (a *Audit) add(stored Stored, health Health) {
	a.Ledgers++
	countIf(&a.UnderReplicated, health.UnderReplicated)
	countIf(&a.Unrecoverable, health.Unrecoverable)
	countIf(&a.AwaitingCheck, stored.NeedsInspection)
	countIf(&a.BadlyPlaced, health.BadlyPlaced)
}

// addUndecodable counts a ledger whose record cannot be decoded. It counts as unrecoverable, since nothing says
// where its entries are.
func (a *Audit) addUndecodable() {
	a.Ledgers++
	a.UnderReplicated++
	a.Unrecoverable++
}

func countIf(counter *int64, condition bool) {
	if condition {
		*counter++
	}
}

// LatestAudit returns the result of the latest background audit. It is nil unless this server is the auditor
// and has finished an audit.
func (r *Repairer) LatestAudit() *Audit { return r.latest.Load() }

// Audit counts the ledgers and scans every chain now, on any server, without starting repairs. If report is
// not nil, it receives the damage that the scan finds.
func (r *Repairer) Audit(ctx context.Context, view View, report damage.Report) (*Audit, error) {
	scan := r.newScan(view, report)
	audit, err := r.auditLedgers(ctx, view, scan, func(Stored) {})
	if err != nil {
		return nil, err
	}
	counts, err := scan.Run(ctx)
	audit.Damage = &counts
	return audit, err
}

// auditLedgers reads each ledger's record once. It counts the ledger in the result, tells scan what scan needs
// to know of it, and passes it to visit if it can be decoded.
func (r *Repairer) auditLedgers(ctx context.Context, view View, scan *damage.Scan, visit func(Stored)) (*Audit, error) {
	audit := newAudit(view)
	err := r.eachPage(ctx, func(page Page) {
		for _, stored := range page.Ledgers {
			health := view.Assess(stored.Ledger)
			audit.add(stored, health)
			if !health.Unrecoverable {
				scan.AddSound(stored.Ledger)
			}
			visit(stored)
		}
		for _, record := range page.Undecodable {
			audit.addUndecodable()
			scan.AddUndecodable(record)
		}
	})
	return audit, err
}

func (r *Repairer) newScan(view View, report damage.Report) *damage.Scan {
	checker := &fragmentChecker{repairer: r, view: view, surveyed: map[protocol.Member]bool{}}
	return damage.NewScan(r.Metadata, checker.lostFragments, report)
}

// fragmentChecker tells a damage scan which fragments of a ledger are unrecoverable. The scan reads records
// that may be newer than the view, and a bookie that joined in between would seem to have lost its disk. So
// the checker surveys the bookies again, once for each member whose disk seems to be gone.
type fragmentChecker struct {
	repairer *Repairer

	mu   sync.Mutex
	view View
	// surveyed has the members that have already caused a new survey.
	surveyed map[protocol.Member]bool
}

// lostFragments implements damage.LostFragments.
func (c *fragmentChecker) lostFragments(ctx context.Context, record *recordsv1.Ledger) (lost []int, _ error) {
	shares := protocol.Shares(record)
	view, err := c.viewFor(ctx, shares)
	if err != nil {
		return nil, err
	}
	for fragment := range slices.Chunk(shares, int(record.Quorum.Ensemble)) {
		if view.assessFragment(record, fragment).Unrecoverable {
			lost = append(lost, fragment[0].Fragment)
		}
	}
	return lost, nil
}

// viewFor returns a view that is recent enough to assess the given shares.
func (c *fragmentChecker) viewFor(ctx context.Context, shares []protocol.Share) (View, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, share := range shares {
		if !c.view.isDiskGone(share.Member) || c.surveyed[share.Member] {
			continue
		}
		view, err := c.repairer.Survey(ctx)
		if err != nil {
			return nil, err
		}
		c.view = view
		c.surveyed[share.Member] = true
	}
	return c.view, nil
}
