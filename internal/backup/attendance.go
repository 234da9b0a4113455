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

// attendance is which bookies take part in a restore.
type attendance struct {
	// descriptions has those that are halted and have answered.
	descriptions map[string]*journal.Description
	// known has the latest record of every bookie that the journal, the store or the file tells of.
	known map[string]*recordsv1.Bookie
	// replayed is nil if they have no whole snapshot.
	replayed *journal.Replayed
}

// absent is the bookies that could hold something, and have not answered.
func (a *attendance) absent() (ids []string) {
	for _, id := range slices.Sorted(maps.Keys(a.known)) {
		if a.descriptions[id] == nil && a.known[id].Mode != cluster.Decommissioned {
			ids = append(ids, id)
		}
	}
	return ids
}

// withLostState is the bookies that have answered, but may have lost a part of the journal.
func (a *attendance) withLostState() (ids []string) {
	for _, id := range slices.Sorted(maps.Keys(a.descriptions)) {
		record, damaged := a.known[id], a.replayed != nil && slices.Contains(a.replayed.Damaged, id)
		if damaged || record != nil && record.Incarnation != a.descriptions[id].Incarnation {
			ids = append(ids, id)
		}
	}
	return ids
}

// hasEveryChange reports whether the replay has all that was acknowledged.
func (a *attendance) hasEveryChange() bool {
	if a.replayed == nil || !a.replayed.Complete {
		return false
	}
	// A restore begins a journal that nothing leads to. If a bookie knows of one whose snapshot was not found, then
	// either that restore never finished, or the snapshot is on two bookies that are missing.
	knowsOfRestore := func(h *journal.Description) bool { return h.Era > a.replayed.End.Generation }
	return len(a.absent())+len(a.withLostState()) <= 1 || !slices.ContainsFunc(slices.Collect(maps.Values(a.descriptions)), knowsOfRestore)
}

// awaitBookies waits for every bookie that is known, but not for the last one if the others have every change.
func (r *restore) awaitBookies(ctx context.Context) (*attendance, error) {
	present := &attendance{descriptions: map[string]*journal.Description{}}
	earlier, err := r.earlierBookies(ctx)
	if err != nil {
		return nil, err
	}
	present.known = earlier
	told, lastArrival := "", time.Now()
	for {
		arrived, err := r.askNewcomers(ctx, present)
		if err != nil {
			return nil, err
		}
		if arrived {
			if err := r.replay(ctx, present, earlier); err != nil {
				return nil, err
			}
			lastArrival = time.Now()
		}
		awaited, dispensable := r.awaited(present)
		settled := time.Since(lastArrival) >= r.Settle
		if settled && (present.replayed != nil || r.File != nil) {
			if err := r.checkWithout(ctx, present.known); err != nil {
				return nil, err
			}
		}
		switch {
		case settled && (awaited == "" || dispensable):
			return present, nil
		case awaited != "" && !dispensable && time.Now().After(r.deadline):
			return nil, fmt.Errorf("gave up waiting for %s; start each with this release and this --metadata, or name it in --without if it is gone for good", awaited)
		case awaited != "" && awaited != told:
			told = awaited
			r.Progress("waiting for " + awaited + " to start with this metadata")
		}
		if err := background.Pause(ctx, pollPause); err != nil {
			return nil, err
		}
	}
}

// awaited words who is still missing, and says whether the restore can do without.
func (r *restore) awaited(present *attendance) (_ string, dispensable bool) {
	var missing []string
	for _, id := range present.absent() {
		if !slices.Contains(r.Without, id) {
			missing = append(missing, "bookie "+id)
		}
	}
	// A lone bookie may have been away so long that the cluster it remembers is not the one there was.
	dispensable = present.hasEveryChange() && len(present.absent()) <= 1 && len(present.descriptions) >= max(2, r.Bookies)
	hasJournal := slices.ContainsFunc(slices.Collect(maps.Values(present.descriptions)), func(h *journal.Description) bool { return h.Format >= cluster.Format2 })
	if more := r.Bookies - len(present.descriptions) - len(missing); more > 0 {
		missing = append(missing, fmt.Sprint(more, " more"))
	} else if len(missing) == 0 && (len(present.descriptions) == 0 || len(present.known) == 0 && hasJournal) {
		missing = append(missing, "the bookies")
	}
	return strings.Join(missing, ", "), dispensable
}

// earlierBookies returns the records in the file and in the store.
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
	// A restore that was interrupted may have removed them.
	if errors.Is(err, metadata.ErrNotFound) {
		return known, nil
	}
	return known, err
}

func (r *restore) replay(ctx context.Context, present *attendance, earlier map[string]*recordsv1.Bookie) (err error) {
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

func (r *restore) checkWithout(ctx context.Context, known map[string]*recordsv1.Bookie) error {
	halted, err := r.halted(ctx)
	for _, id := range r.Without {
		if err == nil && known[id] == nil && halted[id] == nil {
			return fmt.Errorf("--without names %q, and the cluster has only the bookies %q", id, slices.Sorted(maps.Keys(known)))
		}
	}
	return err
}

func (r *restore) halted(ctx context.Context) (map[string]*recordsv1.HaltedBookie, error) {
	if r.Halted != nil {
		return r.Halted, nil
	}
	return journal.Announced(ctx, r.store)
}

// askNewcomers adds the halted bookies that answer for the first time, and reports whether there were any.
func (r *restore) askNewcomers(ctx context.Context, present *attendance) (arrived bool, _ error) {
	halted, err := r.halted(ctx)
	if err != nil {
		return false, err
	}
	for _, id := range slices.Sorted(maps.Keys(halted)) {
		if present.descriptions[id] != nil || slices.Contains(r.Without, id) {
			continue
		}
		if err := r.dial(id, halted[id].ClusterId); err != nil {
			return false, err
		}
		call, cancel := context.WithTimeout(ctx, describeTimeout)
		description, err := r.bookies.Describe(call, id)
		cancel()
		if code := status.Code(err); code == codes.Unauthenticated || code == codes.PermissionDenied {
			return false, fmt.Errorf("bookie %s: %w", id, err)
		}
		// The journal of a bookie that runs could still grow.
		if err == nil && description.Halted {
			present.descriptions[id], arrived = description, true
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

// dial takes the first bookie's word for which cluster this is, if nothing else has told it.
func (r *restore) dial(bookieID, clusterID string) error {
	if r.clusterID != "" && r.clusterID != clusterID {
		return fmt.Errorf("the halted bookie %s is of cluster %s, and the restore is of %s; check the backup and each server's --metadata, or name the bookie in --without",
			bookieID, clusterID, r.clusterID)
	}
	if r.clusterID = clusterID; r.bookies == nil {
		r.bookies = &journal.Remote{Pool: rpc.NewPool(clusterID, r.Credentials), Lookup: func(ctx context.Context, id string) (string, error) {
			halted, err := r.halted(ctx)
			if err == nil && halted[id] == nil {
				err = errors.New("it has stopped")
			}
			return halted[id].GetAddress(), err
		}}
	}
	return nil
}
