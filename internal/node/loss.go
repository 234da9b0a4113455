package node

import (
	"context"
	"fmt"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/internal/repair"
)

// checkLoss is the process's bookie.LossCheck. It fails with bookie.ErrNeeded if some ledger still needs a
// disk that bookie id has had. If successor is 0, an empty directory is about to replace that disk, and the
// other bookies must be able to refill it. Otherwise the incarnation successor has replaced the disk, and
// repair must have finished the refill.
//
// Only copies on bookies that answer count, since a silent bookie may have lost its disk too.
func (p *Process) checkLoss(ctx context.Context, clusterID, id string, successor uint64) error {
	surveyor := repair.NewSurveyor(p.store, clusterID, p.guard.Own)
	defer surveyor.Close()
	view, err := surveyor.Survey(ctx)
	if err != nil {
		return err
	}

	// A standalone server starts its bookies one by one, so some cannot answer yet. Count those as up if their
	// directories are still there.
	if p.settings.standalone {
		for number := 1; number <= len(view); number++ {
			if b := view[standaloneID(number)]; b != nil && !b.IsUp() && p.hasStandaloneDisk(number) {
				b.PresumeRunning()
			}
		}
	}

	count, err := surveyor.CountNeedingDisk(ctx, view, id, successor)
	if err != nil || count == 0 {
		return err
	}
	if successor != 0 {
		return fmt.Errorf("%w: %d ledgers have not been copied from it, or have lost entries that it may hold "+
			"(see `ledgerctl cluster damage`)", bookie.ErrNeeded, count)
	}
	return fmt.Errorf("%w: %d ledgers would have no copy, or could not be recovered", bookie.ErrNeeded, count)
}

// hasStandaloneDisk reports whether the directory of the standalone bookie with this number holds a store that
// has joined a cluster.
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
