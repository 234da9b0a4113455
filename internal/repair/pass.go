package repair

import (
	"context"
	"slices"
	"sync"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/repair/damage"
)

// Audit counts the ledgers and follows every chain, now. It tells report, unless that is nil, of the damage that it finds.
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

// auditLedgers reads each ledger's record once, for the tally, for scan and for visit.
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
	judge := &fragmentJudge{repairer: r, view: view, surveyed: map[protocol.Member]bool{}}
	return damage.NewScan(r.Metadata, judge.lostFragments, report)
}

// fragmentJudge assesses records that may be newer than its view. A bookie that joined after the view was
// taken would seem to be gone, so the judge surveys again, once for each member that it does not know.
type fragmentJudge struct {
	repairer *Repairer

	mu       sync.Mutex
	view     View
	surveyed map[protocol.Member]bool
}

func (j *fragmentJudge) lostFragments(ctx context.Context, record *recordsv1.Ledger) (lost []int, _ error) {
	shares := protocol.Shares(record)
	view, err := j.viewFor(ctx, shares)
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

func (j *fragmentJudge) viewFor(ctx context.Context, shares []protocol.Share) (View, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, share := range shares {
		if !j.view.isGone(share.Member) || j.surveyed[share.Member] {
			continue
		}
		view, err := j.repairer.Survey(ctx)
		if err != nil {
			return nil, err
		}
		j.view = view
		j.surveyed[share.Member] = true
	}
	return j.view, nil
}
