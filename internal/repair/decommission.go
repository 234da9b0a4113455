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

// ErrCannotDrain means that a decommission was refused because it could not finish, or was called off. The
// call has changed nothing.
var ErrCannotDrain = errors.New("the bookie cannot be drained")

// Decommission puts a bookie in the draining mode, so that repair moves its ledgers away, and returns what is
// left to move. The caller repeats the call until the response is Done, at which point the bookie is recorded
// as decommissioned.
//
// The caller sets started on every call after its first. If someone has called the decommission off in
// between, the call then fails instead of starting it again.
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

	// staying counts, by pool, the bookies that remain after this and all other decommissions.
	staying := map[string]uint32{}
	for _, other := range view {
		if other != b && !other.IsLeaving() {
			staying[other.Pool]++
		}
	}

	progress := &adminv1.DecommissionBookieResponse{}
	// refusal is a reason not to start. It does not end a decommission that is under way.
	var refusal error
	undecodable, err := r.eachLedger(ctx, func(stored Stored) {
		obstacle := view.addRemaining(progress, stored.Ledger, id)
		if errors.Is(obstacle, errNoSpare) {
			refusal = cmp.Or(refusal, obstacle)
		} else if stored.Pool == b.Pool && staying[b.Pool] < stored.Quorum.Ensemble {
			// The pool would be left smaller than this ledger's ensemble. That happens when another
			// decommission relies on this bookie as its spare, or on the same spare as this one.
			refusal = cmp.Or(refusal, noSpareFor(stored.Ledger))
		}
	})
	if err != nil {
		return nil, err
	}
	if undecodable > 0 {
		// Any of these ledgers may name the bookie.
		progress.Ledgers += undecodable
		progress.BlockedLedgers += undecodable
		progress.Obstacle = "some ledgers' records cannot be read; `ledgerctl cluster damage` lists them"
	}
	if !values.Repair && progress.Ledgers > 0 {
		refusal = fmt.Errorf("%w; switch it on with `ledgerctl config set repair on`", errPaused)
		progress.BlockedLedgers = progress.Ledgers
		progress.Obstacle = refusal.Error()
	}

	inJournal, err := r.journalNeedsBookie(ctx, id)
	if err != nil {
		return nil, err
	}
	if inJournal && len(staying) == 0 {
		refusal = cmp.Or(refusal, fmt.Errorf("it holds the journal of the metadata, and there is %w; add one", errNoSpare))
	}
	if !b.IsLeaving() && refusal != nil {
		return nil, fmt.Errorf("%w: %w", ErrCannotDrain, refusal)
	}

	// Finding no ledger proves that the bookie is empty only if it had stopped taking writes before the
	// records were read. The survey came first, so b shows whether it had.
	refusedWrites := b.IsLeaving() && (!b.IsUp() || b.Probe.ReadOnly && !b.Probe.TakesTier1)
	empty := progress.Ledgers == 0 && !inJournal && refusedWrites
	err = roster.Update(ctx, r.Metadata, id, func(record *recordsv1.Bookie) (changed bool) {
		before := record.Mode
		// A mode that someone else has set since the survey stays.
		asSurveyed := before == b.Mode
		progress.Done = empty && asSurveyed
		if progress.Done {
			record.Mode = cluster.Decommissioned
		} else if asSurveyed {
			record.Mode = cluster.Draining
		}
		return record.Mode != before
	})
	return progress, err
}

var errNoSpare = errors.New("no other writable bookie")

func noSpareFor(record *recordsv1.Ledger) error {
	return fmt.Errorf("ledger %d needs %d bookies, and pool %q has %w; add one",
		record.Id, record.Quorum.Ensemble, record.Pool, errNoSpare)
}

// addRemaining adds a ledger to progress if the ledger names the bookie with the given id. It returns the
// reason why the ledger cannot move off that bookie, or nil.
func (v View) addRemaining(progress *adminv1.DecommissionBookieResponse, record *recordsv1.Ledger, id string) (obstacle error) {
	named := false
	for _, share := range protocol.Shares(record) {
		if share.Member.ID != id {
			continue
		}
		named = true

		start := max(record.FirstOffset, record.Fragments[share.Fragment].FirstOffset)
		end := record.Length
		if share.Fragment+1 < len(record.Fragments) {
			end = record.Fragments[share.Fragment+1].FirstOffset
		}
		// Entries are striped over the ensemble, so one member holds about Qw/E of a fragment.
		progress.Bytes += max(0, end-start) * int64(record.Quorum.Write) / int64(record.Quorum.Ensemble)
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
	progress.Ledgers++
	if obstacle != nil {
		progress.BlockedLedgers++
		progress.Obstacle = cmp.Or(progress.Obstacle, obstacle.Error())
	}
	return obstacle
}
