package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// ErrCannotDrain refuses a decommission that could not finish. Nothing has changed.
var ErrCannotDrain = errors.New("the bookie cannot be drained")

// Decommission marks a bookie as draining, for the auditor to act on, and says how far that has come.
// A caller that has started one does not start it again.
func (r *Repairer) Decommission(ctx context.Context, id string, started bool) (*adminv1.DecommissionBookieResponse, error) {
	values, _, err := settings.Get(ctx, r.Metadata, r.Defaults)
	if err != nil {
		return nil, err
	}
	view, err := r.Survey(ctx)
	if err != nil {
		return nil, err
	}
	b := view[id]
	if b == nil {
		return nil, fmt.Errorf("%w: %.300q", roster.ErrUnknown, id)
	}
	if started && !b.IsLeaving() {
		return nil, fmt.Errorf("%w: its decommission was called off", ErrCannotDrain)
	}
	staying := map[string]uint32{}
	for _, other := range view {
		if other != b && !other.IsLeaving() {
			staying[other.Pool]++
		}
	}
	progress := &adminv1.DecommissionBookieResponse{}
	var noRoom error
	unreadable, err := r.EachLedger(ctx, func(stored Stored) {
		if obstacle := view.countRemainder(progress, stored.Ledger, id); errors.Is(obstacle, errNoSpare) {
			noRoom = cmp.Or(noRoom, obstacle)
		} else if stored.Pool == b.Pool && staying[b.Pool] < stored.Quorum.Ensemble {
			// Another drain counts on this bookie, or on the same spare.
			noRoom = cmp.Or(noRoom, noSpareFor(stored.Ledger))
		}
	})
	if err != nil {
		return nil, err
	}
	if unreadable > 0 {
		progress.Ledgers, progress.BlockedLedgers = progress.Ledgers+unreadable, progress.BlockedLedgers+unreadable
		progress.Obstacle = "some ledgers' records cannot be read; `ledgerctl cluster damage` lists them"
	}
	if !values.Repair && progress.Ledgers > 0 {
		noRoom = fmt.Errorf("%w; switch it on with `ledgerctl config set repair on`", errPaused)
		progress.BlockedLedgers, progress.Obstacle = progress.Ledgers, noRoom.Error()
	}
	inJournal, err := r.journalNeeds(ctx, id)
	if err != nil {
		return nil, err
	}
	if inJournal && len(staying) == 0 {
		noRoom = cmp.Or(noRoom, fmt.Errorf("it holds the journal of the metadata, and there is %w; add one", errNoSpare))
	}
	if !b.IsLeaving() && noRoom != nil {
		return nil, fmt.Errorf("%w: %w", ErrCannotDrain, noRoom)
	}
	// The search counts only if the bookie took no writes from before it began.
	empty := progress.Ledgers == 0 && !inJournal && b.IsLeaving() && (!b.IsUp() || b.Probe.ReadOnly && !b.Probe.TakesTier1)
	return progress, roster.Update(ctx, r.Metadata, id, func(record *recordsv1.Bookie) bool {
		before := record.Mode
		if progress.Done = empty && before == b.Mode; progress.Done {
			record.Mode = cluster.Decommissioned
		} else if before == b.Mode {
			record.Mode = cluster.Draining
		}
		return record.Mode != before
	})
}

var errNoSpare = errors.New("no other writable bookie")

func noSpareFor(record *recordsv1.Ledger) error {
	return fmt.Errorf("ledger %d needs %d bookies, and pool %q has %w; add one", record.Id, record.Quorum.Ensemble, record.Pool, errNoSpare)
}

// countRemainder adds a ledger that names the bookie, and returns why it cannot be moved.
func (v View) countRemainder(progress *adminv1.DecommissionBookieResponse, record *recordsv1.Ledger, id string) (obstacle error) {
	named := false
	for _, share := range protocol.Shares(record) {
		if share.Member.ID != id {
			continue
		}
		end := record.Length
		if named = true; share.Fragment+1 < len(record.Fragments) {
			end = record.Fragments[share.Fragment+1].FirstOffset
		}
		progress.Bytes += max(0, end-max(record.FirstOffset, record.Fragments[share.Fragment].FirstOffset)) * int64(record.Quorum.Write) / int64(record.Quorum.Ensemble)
		if _, found := v.spare(record, share); !found {
			obstacle = noSpareFor(record)
		}
	}
	if !named {
		return nil
	}
	if obstacle == nil && v.Assess(record).Unrecoverable {
		obstacle = fmt.Errorf("ledger %d is unrecoverable; start the bookies that are down, or delete what it belongs to", record.Id)
	}
	if progress.Ledgers++; obstacle != nil {
		progress.BlockedLedgers, progress.Obstacle = progress.BlockedLedgers+1, cmp.Or(progress.Obstacle, obstacle.Error())
	}
	return obstacle
}
