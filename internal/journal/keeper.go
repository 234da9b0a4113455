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
	// memberPatience is how long a member may be away before another takes its place. A new generation costs
	// a snapshot, which a restart is not worth, and meanwhile changes are on the other two.
	memberPatience = time.Minute
	// A generation ends once its transactions outweigh both this and the last snapshot.
	generationBytes = 8 << 20
	// generationAge bounds how long a copy that is damaged, or that a member has missed, stays so.
	generationAge = 24 * time.Hour
)

// Keeper does the journal's upkeep. It moves the cluster to the journal's format, chooses the members, takes snapshots,
// and stores what dead clients have left. Keepers on several servers are safe. One is not safe for concurrent use.
type Keeper struct {
	Store *Store
	Log   *slog.Logger

	// lastHeard is when each bookie of the ensemble last answered, or when this Keeper first missed it.
	lastHeard map[string]time.Time
}

// plan is a generation that is due.
type plan struct {
	state   State
	bookies ensemble
	// alongside is what moves the cluster to the journal's format.
	alongside []metadata.Op
}

// Step does whatever is due. If another Keeper is at work, it waits for that one.
func (k *Keeper) Step(ctx context.Context) error {
	if due, err := k.plan(ctx); due == nil {
		return errors.Join(err, k.Store.afterJournal(ctx, nil))
	}
	// The lock only keeps servers that start together from each taking a snapshot.
	hold, err := coord.Lock{Store: k.Store.Store, Path: "/journal-lock"}.Lock(ctx)
	if err != nil {
		return err
	}
	defer hold.Abandon()
	return hold.During(ctx, func(ctx context.Context) error {
		due, err := k.plan(ctx)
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

// Renew begins a generation and takes its snapshot, whether or not one is due.
func (k *Keeper) Renew(ctx context.Context) error {
	renewal, _, err := k.nextGeneration(ctx)
	if renewal == nil {
		return err
	}
	return k.carryOut(ctx, renewal)
}

func (k *Keeper) plan(ctx context.Context) (*plan, error) {
	renewal, due, err := k.nextGeneration(ctx)
	if !due {
		return nil, err
	}
	return renewal, err
}

// nextGeneration returns the next generation if one can begin, and whether it should.
func (k *Keeper) nextGeneration(ctx context.Context) (_ *plan, due bool, _ error) {
	if err := k.Store.Check(ctx); err != nil {
		return nil, false, err
	}
	state, err := k.Store.reload(ctx)
	if err != nil {
		return nil, false, err
	}
	alongside, allowed, err := formatChange(ctx, k.Store, state)
	if !allowed {
		return nil, false, err
	}
	candidates, err := k.Store.survey(ctx, state)
	if err != nil {
		return nil, false, err
	}
	k.noteAnswers(candidates)
	bookies, ok := choose(candidates, func(id string) bool { return time.Since(k.lastHeard[id]) < memberPatience })
	// With two members away, there is no waiting for either.
	if !ok {
		bookies, ok = choose(candidates, func(string) bool { return false })
	}
	if !ok {
		return nil, false, nil
	}
	return &plan{state, bookies, alongside}, isDue(state, bookies, candidates), nil
}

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
		// It was away during the snapshot, or its copy is damaged. Waiting keeps one that goes on failing from causing a snapshot at every step.
		if lacksCopy := !slices.Contains(c.description.Snapshots, journal.Generation) || c.description.Incarnation != c.Incarnation; lacksCopy && age > memberPatience {
			return true
		}
		return c.description.Latest.GetGeneration() == journal.Generation && c.description.Bytes > max(generationBytes, journal.SnapshotBytes)
	})
}

func (k *Keeper) carryOut(ctx context.Context, due *plan) error {
	// This keeps generations from piling up behind one whose end cannot be stored.
	if err := k.Store.flushAll(ctx); err != nil {
		return err
	}
	state, err := k.Store.beginGeneration(ctx, due.state, due.bookies, due.alongside...)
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
