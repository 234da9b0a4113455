package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/metadata"
)

const describeTimeout = 5 * time.Second

// participants is the bookies that take part in a restore, and what their journal holds.
type participants struct {
	// descriptions has the bookies that are halted and have answered, by id.
	descriptions map[string]*journal.Description
	// known has the record of every bookie that the journal, the store or the file names, by id. Where they
	// differ, the journal wins over the store, and the store over the file.
	known map[string]*recordsv1.Bookie
	// replayed is the metadata in the journal of the bookies that have answered. It is nil if they have no
	// complete snapshot.
	replayed *journal.Replayed
}

// absent returns the ids of the known bookies that have not answered and are not decommissioned.
func (p *participants) absent() (ids []string) {
	for _, id := range slices.Sorted(maps.Keys(p.known)) {
		if p.descriptions[id] == nil && p.known[id].Mode != cluster.Decommissioned {
			ids = append(ids, id)
		}
	}
	return ids
}

// withLostState returns the ids of the bookies that have answered, but may lack some of the journal: their disk
// is damaged or new, or they have dropped a generation that the replay needs.
func (p *participants) withLostState() (ids []string) {
	for _, id := range slices.Sorted(maps.Keys(p.descriptions)) {
		record := p.known[id]
		damaged := p.replayed != nil && slices.Contains(p.replayed.Damaged, id)
		if damaged || record != nil && record.Incarnation != p.descriptions[id].Incarnation {
			ids = append(ids, id)
		}
	}
	return ids
}

// hasEveryChange reports whether the journal is whole: its replay has every acknowledged change.
func (p *participants) hasEveryChange() bool {
	if p.replayed == nil || !p.replayed.Complete {
		return false
	}
	// Each restore begins a new journal, to which no entry of the old one points. If a bookie knows of a
	// restore after the replay's end, then either that restore never finished its snapshot, or the snapshot
	// is on two bookies that are missing. With at most one bookie missing, it cannot have finished.
	if len(p.absent())+len(p.withLostState()) <= 1 {
		return true
	}
	knowsOfLaterRestore := func(d *journal.Description) bool { return d.Era > p.replayed.End.Generation }
	return !slices.ContainsFunc(slices.Collect(maps.Values(p.descriptions)), knowsOfLaterRestore)
}

// awaitBookies waits until every known bookie that Without does not name is halted and has answered. If only
// one known bookie is absent, it goes on without that one, provided that at least two have answered and their
// journal is whole. It replays the journal whenever a bookie arrives, since the replay may name more bookies to
// wait for.
func (r *restore) awaitBookies(ctx context.Context) (*participants, error) {
	earlier, err := r.earlierBookies(ctx)
	if err != nil {
		return nil, err
	}
	present := &participants{descriptions: map[string]*journal.Description{}, known: earlier}
	told := ""
	lastArrival := time.Now()
	for {
		arrived, err := r.describeNewBookies(ctx, present)
		if err != nil {
			return nil, err
		}
		if arrived {
			if err := r.replay(ctx, present, earlier); err != nil {
				return nil, err
			}
			lastArrival = time.Now()
		}

		awaited, dispensable := r.describeAwaited(present)
		quiet := time.Since(lastArrival) >= r.Settle
		if quiet && (present.replayed != nil || r.File != nil) {
			if err := r.checkWithout(ctx, present.known); err != nil {
				return nil, err
			}
		}
		switch {
		case quiet && (awaited == "" || dispensable):
			return present, nil
		case awaited != "" && !dispensable && time.Now().After(r.deadline):
			return nil, fmt.Errorf("gave up waiting for %s; start each with this release and this --metadata, "+
				"or name it in --without if it is gone for good", awaited)
		case awaited != "" && awaited != told:
			told = awaited
			r.Progress("waiting for " + awaited + " to start with this metadata")
		}
		if err := background.Pause(ctx, pollPause); err != nil {
			return nil, err
		}
	}
}

// describeAwaited returns a phrase that names the bookies still awaited, or "" if there are none. dispensable
// is set if the restore may go on without them.
func (r *restore) describeAwaited(present *participants) (phrase string, dispensable bool) {
	var missing []string
	for _, id := range present.absent() {
		if !slices.Contains(r.Without, id) {
			missing = append(missing, "bookie "+id)
		}
	}
	// At least two bookies must have answered. A single one may have been away so long that the cluster has
	// gained bookies and changes of which it knows nothing.
	dispensable = present.hasEveryChange() && len(present.absent()) <= 1 && len(present.descriptions) >= max(2, r.Bookies)

	hasJournal := slices.ContainsFunc(slices.Collect(maps.Values(present.descriptions)), func(d *journal.Description) bool {
		return d.Format >= cluster.Format2
	})
	if more := r.Bookies - len(present.descriptions) - len(missing); more > 0 {
		missing = append(missing, fmt.Sprint(more, " more"))
	} else if len(missing) == 0 && (len(present.descriptions) == 0 || len(present.known) == 0 && hasJournal) {
		missing = append(missing, "the bookies")
	}
	return strings.Join(missing, ", "), dispensable
}

// earlierBookies returns the bookies' records that are known without a replay: those in the file and in the
// store.
func (r *restore) earlierBookies(ctx context.Context) (map[string]*recordsv1.Bookie, error) {
	known := map[string]*recordsv1.Bookie{}
	if r.File != nil {
		known = r.File.nodes.bookies()
	}
	if r.found == nil {
		return known, nil
	}
	bookies, err := roster.List(ctx, r.store)
	for _, b := range bookies {
		known[b.Id] = b.Bookie
	}
	// An interrupted restore may have removed the bookies' records from the store.
	if errors.Is(err, metadata.ErrNotFound) {
		return known, nil
	}
	return known, err
}

// replay replays the journal of the bookies that have answered, and sets present.known to the bookies' records
// in the replay, plus those from earlierBookies. Finding no complete snapshot is not an error.
func (r *restore) replay(ctx context.Context, present *participants, earlier map[string]*recordsv1.Bookie) (err error) {
	present.replayed, err = journal.Replay(ctx, r.bookies, present.descriptions)
	if errors.Is(err, journal.ErrNoSnapshot) {
		return nil
	} else if err != nil {
		return err
	}
	present.known = maps.Clone(earlier)
	maps.Copy(present.known, records(present.replayed.Nodes).bookies())
	return nil
}

// checkWithout fails if Without names a bookie that is neither known nor halted, which is probably a typing
// mistake.
func (r *restore) checkWithout(ctx context.Context, known map[string]*recordsv1.Bookie) error {
	halted, err := r.halted(ctx)
	for _, id := range r.Without {
		if err == nil && known[id] == nil && halted[id] == nil {
			return fmt.Errorf("--without names %q, and the cluster has only the bookies %q", id, slices.Sorted(maps.Keys(known)))
		}
	}
	return err
}

// halted returns the halted bookies by id.
func (r *restore) halted(ctx context.Context) (map[string]*recordsv1.HaltedBookie, error) {
	if r.Halted != nil {
		return r.Halted, nil
	}
	return journal.Announced(ctx, r.store)
}

// describeNewBookies asks each halted bookie that has not answered yet to describe its copy of the journal,
// and adds the answers to present. It reports whether it added any.
func (r *restore) describeNewBookies(ctx context.Context, present *participants) (arrived bool, err error) {
	halted, err := r.halted(ctx)
	if err != nil {
		return false, err
	}
	for _, id := range slices.Sorted(maps.Keys(halted)) {
		if present.descriptions[id] != nil || slices.Contains(r.Without, id) {
			continue
		}
		if err := r.prepareConnections(id, halted[id].ClusterId); err != nil {
			return false, err
		}
		call, cancel := context.WithTimeout(ctx, describeTimeout)
		description, err := r.bookies.Describe(call, id)
		cancel()
		if code := status.Code(err); code == codes.Unauthenticated || code == codes.PermissionDenied {
			return false, fmt.Errorf("bookie %s: %w", id, err)
		}
		// Count a bookie only if it says itself that it is halted. Otherwise its journal could still grow.
		if err == nil && description.Halted {
			present.descriptions[id] = description
			arrived = true
		} else if err != nil {
			r.tellOnce(fmt.Sprintf("bookie %s does not answer: %v", id, err))
		}
	}
	return arrived, nil
}

func (r *restore) tellOnce(text string) {
	if !slices.Contains(r.told, text) {
		r.told = append(r.told, text)
		r.Progress(text)
	}
}

// prepareConnections checks that a halted bookie belongs to the cluster being restored, and sets up r.bookies
// on the first call. If neither the store nor the file has given the cluster's id, the first bookie's is
// adopted.
func (r *restore) prepareConnections(bookieID, clusterID string) error {
	if r.clusterID != "" && r.clusterID != clusterID {
		return fmt.Errorf("the halted bookie %s is of cluster %s, and the restore is of %s; "+
			"check the backup and each server's --metadata, or name the bookie in --without", bookieID, clusterID, r.clusterID)
	}
	r.clusterID = clusterID
	if r.bookies != nil {
		return nil
	}
	lookup := func(ctx context.Context, id string) (string, error) {
		halted, err := r.halted(ctx)
		if err == nil && halted[id] == nil {
			err = errors.New("it has stopped")
		}
		return halted[id].GetAddress(), err
	}
	r.bookies = &journal.Remote{Pool: rpc.NewPool(clusterID, r.Credentials), Lookup: lookup}
	return nil
}
