package journal

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// memberPatience is how long a member or standby may be away before it is replaced, unless waiting would
	// leave no quorum. Replacing it takes a new generation and snapshot, which is too costly for a mere
	// restart. Meanwhile the other two members store the changes.
	memberPatience = time.Minute
	// A generation ends once its transactions are larger than both generationBytes and the last snapshot.
	generationBytes = 8 << 20
	// generationAge is the age at which a generation ends in any case. The next snapshot then replaces any
	// copy that is damaged, or that lacks changes which its member missed.
	generationAge = 24 * time.Hour
)

// Keeper maintains the journal. It upgrades the cluster to format 2, chooses the ensemble, begins
// generations, takes snapshots, and stores on the bookies any change that is committed in ZooKeeper but not
// yet journalled, as when the process that made it died in between. Several servers
// may safely run a Keeper each, but a single Keeper is not safe for concurrent use.
type Keeper struct {
	Store *Store
	Log   *slog.Logger

	// lastHeard is when each bookie of the ensemble last answered. For a bookie that has never answered this
	// Keeper, it is when the Keeper first asked.
	lastHeard map[string]time.Time
}

// plan describes the next generation.
type plan struct {
	// state is the cluster's record on which the plan is based.
	state   State
	bookies ensemble
	// formatOps upgrade the cluster to format 2. They are empty if it has that format already.
	formatOps []metadata.Op
}

// Step begins a new generation if one is due, first waiting for any other Keeper that is doing so. If none is
// due, it copies any markers that the bookies lack.
func (k *Keeper) Step(ctx context.Context) error {
	if due, err := k.planIfDue(ctx); due == nil {
		return errors.Join(err, k.Store.awaitJournal(ctx, nil))
	}
	// Safety does not depend on this lock. It only keeps servers that start together from each taking a
	// snapshot.
	hold, err := coord.Lock{Store: k.Store.Store, Path: "/journal-lock"}.Lock(ctx)
	if err != nil {
		return err
	}
	defer hold.Abandon()
	return hold.During(ctx, func(ctx context.Context) error {
		due, err := k.planIfDue(ctx)
		if due == nil {
			return err
		}
		// After a conflict, the next step plans again.
		if err := k.carryOut(ctx, due); !errors.Is(err, metadata.ErrConflict) {
			return err
		}
		return nil
	})
}

// Renew begins a generation and takes its snapshot, whether or not one is due. It does nothing, and returns
// nil, if no generation can begin. Only tests call it.
func (k *Keeper) Renew(ctx context.Context) error {
	renewal, _, err := k.nextGeneration(ctx)
	if renewal == nil {
		return err
	}
	return k.carryOut(ctx, renewal)
}

// planIfDue returns nil unless a new generation both can and should begin.
func (k *Keeper) planIfDue(ctx context.Context) (*plan, error) {
	renewal, due, err := k.nextGeneration(ctx)
	if !due {
		return nil, err
	}
	return renewal, err
}

// nextGeneration plans the next generation, and reports whether it is due. The plan is nil if no generation
// can begin, because the cluster must stay at format 1 or too few bookies answer.
func (k *Keeper) nextGeneration(ctx context.Context) (next *plan, due bool, err error) {
	if err := k.Store.Check(ctx); err != nil {
		return nil, false, err
	}
	state, err := k.Store.reload(ctx)
	if err != nil {
		return nil, false, err
	}
	formatOps, allowed, err := planFormatUpgrade(ctx, k.Store, state)
	if !allowed {
		return nil, false, err
	}

	candidates, err := k.Store.listCandidates(ctx, state)
	if err != nil {
		return nil, false, err
	}
	k.noteAnswers(candidates)
	bookies, ok := chooseEnsemble(candidates, func(id string) bool { return time.Since(k.lastHeard[id]) < memberPatience })
	// If keeping the silent members leaves no quorum, replace them without waiting for memberPatience.
	if !ok {
		bookies, ok = chooseEnsemble(candidates, func(string) bool { return false })
	}
	if !ok {
		return nil, false, nil
	}
	return &plan{state, bookies, formatOps}, isDue(state, bookies, candidates), nil
}

// noteAnswers updates k.lastHeard from the candidates' descriptions.
func (k *Keeper) noteAnswers(candidates []*candidate) {
	lastHeard := map[string]time.Time{}
	for _, c := range candidates {
		if heard, known := k.lastHeard[c.ID]; known && c.description == nil {
			lastHeard[c.ID] = heard
		} else if c.isInEnsemble() {
			lastHeard[c.ID] = time.Now()
		}
	}
	k.lastHeard = lastHeard
}

// isDue reports whether a new generation should begin. bookies is the ensemble that it would have. It should if
// the journal has not begun, or if the current generation has no finished snapshot, has another ensemble or is
// too old. It also should if a member lacks the current snapshot, or holds too many bytes of changes.
func isDue(state State, bookies ensemble, candidates []*candidate) bool {
	journal := state.Journal
	age := time.Since(time.UnixMilli(journal.GetStartedUnixMs()))
	if journal == nil || journal.SnapshotGeneration != journal.Generation || !bookies.equal(ensembleOf(journal)) || age > generationAge {
		return true
	}
	return slices.ContainsFunc(candidates, func(c *candidate) bool {
		if !c.isMember || c.description == nil {
			return false
		}
		// A member lacks a copy if it was away during the snapshot, or has lost state since. The minimum age
		// keeps a member that fails again and again from causing a snapshot at every step.
		lacksCopy := !slices.Contains(c.description.Snapshots, journal.Generation) || c.description.Incarnation != c.Incarnation
		if lacksCopy && age > memberPatience {
			return true
		}
		return c.description.Latest.GetGeneration() == journal.Generation && c.description.Bytes > max(generationBytes, journal.SnapshotBytes)
	})
}

// carryOut begins the planned generation and takes its snapshot.
func (k *Keeper) carryOut(ctx context.Context, due *plan) error {
	// Store the existing markers first. Otherwise, while the bookies cannot store the end of one generation,
	// every step would add another.
	if err := k.Store.flushAll(ctx); err != nil {
		return err
	}
	state, err := k.Store.beginGeneration(ctx, due.state, due.bookies, due.formatOps...)
	if err != nil {
		return err
	}
	if state.FormatVersion > due.state.FormatVersion {
		k.Log.Info("every bookie reads a newer format, and the cluster has moved to it", "format", state.FormatVersion)
	}
	if !slices.Equal(due.bookies.members, ensembleOf(due.state.Journal).members) {
		k.Log.Info("the journal of the metadata has new members", "bookies", idsOf(due.bookies.members))
	}
	return k.Store.takeSnapshot(ctx, state)
}
