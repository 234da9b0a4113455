package node

import (
	"context"
	"fmt"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/internal/repair"
)

// checkLoss is a bookie.LossCheck. It counts only on bookies that answer, since those that
// do not may be about to start on empty directories too.
func (p *Process) checkLoss(ctx context.Context, clusterID, id string, successor uint64) error {
	surveyor := repair.NewSurveyor(p.store, clusterID, p.guard.Own)
	defer surveyor.Close()
	view, err := surveyor.Survey(ctx)
	if err != nil {
		return err
	}
	// A standalone server starts its bookies one by one.
	for number := 1; p.settings.standalone && number <= len(view); number++ {
		if b := view[standaloneID(number)]; b != nil && !b.IsUp() && p.hasStandaloneDisk(number) {
			b.Presume()
		}
	}
	count, err := surveyor.CountNeeding(ctx, view, id, successor)
	if err == nil && count > 0 && successor != 0 {
		err = fmt.Errorf("%w: %d ledgers have not been copied from it, or have lost entries that it may hold (see `ledgerctl cluster damage`)", bookie.ErrNeeded, count)
	} else if err == nil && count > 0 {
		err = fmt.Errorf("%w: %d ledgers would have no copy, or could not be recovered", bookie.ErrNeeded, count)
	}
	return err
}

// hasStandaloneDisk reports whether a bookie's directory has ever joined the cluster.
func (p *Process) hasStandaloneDisk(number int) bool {
	dir := p.settings.Dir
	if number > 1 {
		dir = standaloneDir(p.settings, number)
	}
	if !exists(dir, pebbledir.StoreName) {
		return false
	}
	halted, err := bookie.OpenHalted(bookie.Config{Dir: dir})
	if err != nil {
		return false
	}
	defer func() { _ = halted.Close() }()
	return halted.ID() != ""
}
