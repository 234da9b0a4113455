package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/metadata"
)

// Reasons for Restore to change nothing.
var (
	ErrOccupied = errors.New("the metadata path is in use")
	ErrLoss     = errors.New("a restore would lose acknowledged changes")
)

const pollPause = 100 * time.Millisecond

// Options tune Restore.
type Options struct {
	// File, if set, stands in for a journal that is lost, or that the cluster's format lacks.
	File *File
	// Credentials need the right `bookie`.
	Credentials auth.Credentials
	// Halted, if set, is the halted bookies by id, in place of those that announce themselves.
	Halted map[string]*recordsv1.HaltedBookie
	// Without are the ids of bookies that are gone for good, and are not asked.
	Without []string
	// Bookies is the fewest to wait for.
	Bookies int
	// Wait bounds the wait for bookies, and Settle is how long no further one must have come.
	Wait, Settle time.Duration
	// Force restores metadata that is up to date too, which rebuilds the indexes of names.
	Force bool
	// AcceptLoss goes on where Restore would fail with ErrLoss.
	AcceptLoss bool
	// SaveDir is where it saves records of which it is about to rewrite the only copy. The default is the directory for temporary files.
	SaveDir string
	// Progress is told of each step.
	Progress func(string)
}

// Report is what a restore has found.
type Report = adminv1.RestoreMetadataResponse

// The verdicts of a finding.
const (
	Doubtful = "doubtful"
	Lost     = "lost"
)

// restore is one run of Restore.
type restore struct {
	Options
	store    metadata.Store
	hold     *coord.Hold
	deadline time.Time
	// clusterID is empty until the store, the file or a bookie has told it.
	clusterID string
	// found is the cluster's record in the store, or nil.
	found *journal.State
	// bookies reaches those that are halted, once clusterID is known.
	bookies *journal.Remote
	// told has the complaints that Progress has heard.
	told []string
}

// Restore brings a metadata store that is empty or out of date forward to what the halted bookies hold. The servers
// then start again by themselves, and AwaitServing waits for that. After a failure it can be run again.
func Restore(ctx context.Context, store metadata.Store, options Options) (*Report, error) {
	report, err := restoreLocked(ctx, store, options)
	if errors.Is(err, errFormat1) {
		return restoreFormat1(ctx, store, options)
	}
	return report, err
}

func restoreLocked(ctx context.Context, store metadata.Store, options Options) (*Report, error) {
	hold, err := coord.Lock{Store: store, Path: "/restore-lock"}.TryLock(ctx)
	if err != nil {
		return nil, fmt.Errorf("the lock on restoring: %w", err)
	}
	defer hold.Abandon()
	r := &restore{Options: options, store: store, hold: hold, deadline: time.Now().Add(options.Wait)}
	defer func() {
		if r.bookies != nil {
			r.bookies.Pool.Close()
		}
	}()
	var report *Report
	err = hold.During(ctx, func(ctx context.Context) (err error) {
		report, err = r.run(ctx)
		return err
	})
	return report, err
}

func (r *restore) run(ctx context.Context) (*Report, error) {
	if err := r.findCluster(ctx); err != nil {
		return nil, err
	}
	if err := r.awaitHalt(ctx); err != nil {
		return nil, err
	}
	present, err := r.awaitBookies(ctx)
	if err != nil {
		return nil, err
	}
	from, err := r.chooseSource(ctx, present)
	if err != nil {
		return nil, err
	}
	if from.name == "backup" && formatOf(from, present) < cluster.Format2 && (r.found == nil || r.found.Restoring) {
		return nil, errFormat1
	}
	era, err := newEra(from.nodes, present)
	if err != nil {
		return nil, err
	}
	report := &Report{Source: from.name, Bookies: slices.Sorted(maps.Keys(present.descriptions))}
	if !from.exact {
		r.Progress(fmt.Sprintf("asking %d bookies what they hold", len(present.descriptions)))
		if report.Findings, err = r.reconcile(ctx, from, present, era); err != nil {
			return nil, err
		}
	}
	report.Segments, report.Logs, report.Ledgers = from.nodes.count(cluster.Segments), from.nodes.count(cluster.Logs), from.nodes.count(cluster.Ledgers)
	if from.name == "store" && !from.inPlace {
		if err := r.saveStore(ctx); err != nil {
			return nil, err
		}
	}
	r.Progress("writing the metadata")
	if err := r.write(ctx, from, present, era); err != nil {
		return nil, fmt.Errorf("%w\nThe restore is not finished, and servers refuse clients until it is; run it again", err)
	}
	return report, nil
}

// findCluster refuses a store that holds anything but the cluster to restore.
func (r *restore) findCluster(ctx context.Context) error {
	if r.File != nil {
		r.clusterID = r.File.ClusterID
	}
	id, err := cluster.ID(ctx, r.store)
	switch {
	case errors.Is(err, cluster.ErrNoCluster):
		names, err := r.store.Children(ctx, "/")
		for _, name := range names {
			if slices.Contains(journal.Roots(), "/"+name) {
				return fmt.Errorf("%w: it has no cluster, but a node %q; choose an empty path, or delete this one", ErrOccupied, name)
			}
		}
		return err
	case err != nil:
		return err
	case r.File != nil && id != r.File.ClusterID:
		return fmt.Errorf("%w by cluster %s, and the backup is of %s; %s", ErrOccupied, id, r.File.ClusterID, newcomerHint)
	}
	halted, err := r.halted(ctx)
	for name, bookie := range halted {
		if bookie.ClusterId != id {
			return fmt.Errorf("%w by cluster %s, and the halted bookie %s is of %s; %s", ErrOccupied, id, name, bookie.ClusterId, newcomerHint)
		}
	}
	r.clusterID = id
	if err != nil {
		return err
	}
	state, err := journal.ReadState(ctx, r.store, id)
	r.found = &state
	return err
}

const newcomerHint = "if a bookie with an empty directory has just made that, stop it and delete the path"

// awaitHalt makes sure that no server works with the metadata that is in the store. It refuses metadata that is up to date.
func (r *restore) awaitHalt(ctx context.Context) error {
	if r.found == nil {
		return nil
	}
	pool := rpc.NewPool(r.clusterID, r.Credentials)
	defer pool.Close()
	checked := journal.NewStore(journal.Config{
		Metadata: r.store, ClusterID: r.clusterID, Era: r.found.Era, Bookies: &journal.Remote{Pool: pool, Lookup: journal.AddressesIn(r.store)},
	})
	defer func() { _ = checked.Close() }()
	for {
		switch err := checked.Check(ctx); {
		case errors.Is(err, journal.ErrHalted) || r.found.Restoring:
			return r.halt(ctx)
		// It cannot be checked without bookies that will never answer.
		case r.Force || len(r.Without) > 0 && errors.Is(err, journal.ErrTooFewWitnesses):
			// A typing mistake must not stop a cluster that runs.
			known, err := r.earlierBookies(ctx)
			if err := cmp.Or(err, r.checkWithout(ctx, known)); err != nil {
				return err
			}
			return r.halt(ctx)
		case err == nil:
			return fmt.Errorf("%w by this very cluster, and no bookie that runs knows of a later change; "+
				"if the metadata has been rolled back all the same, add --force", ErrOccupied)
		case time.Now().After(r.deadline):
			return err
		}
		r.tellOnce("waiting for the servers to start with this metadata")
		if err := background.Pause(ctx, pollPause); err != nil {
			return err
		}
	}
}

func (r *restore) halt(ctx context.Context) error {
	_, err := r.store.Commit(ctx, r.hold.Check(), journal.CreateHalt(restoreBegun))
	if errors.Is(err, metadata.ErrExists) {
		return nil
	}
	return err
}

const restoreBegun = "the cluster's metadata is being restored"

// newEra is above every id, epoch and generation of the cluster's past. It is the time in microseconds,
// which leaves room for a million ids a second until the next restore, and is exact as a JSON number.
func newEra(nodes records, present *attendance) (uint64, error) {
	counter := &recordsv1.IdCounter{}
	nodes.decode(cluster.CounterPath, counter)
	used := counter.Next
	for _, description := range present.descriptions {
		used = max(used, description.Era, description.Latest.GetGeneration())
	}
	era := uint64(time.Now().UnixMicro())
	if era <= used {
		return 0, errors.New("this machine's clock is behind the cluster's past, so ids could be used twice; set it right")
	}
	return era, nil
}

// AwaitServing returns once the servers have started on restored metadata, and have put it in a new journal.
func AwaitServing(ctx context.Context, store metadata.Store, wait time.Duration) error {
	for deadline := time.Now().Add(wait); ; {
		record, err := cluster.Read(ctx, store)
		if err == nil && !record.Restoring {
			return nil
		} else if time.Now().After(deadline) {
			return errors.Join(errors.New("the metadata is written, but the servers have not taken it up; see their logs, and run the restore again if one is gone"), err)
		}
		if err := background.Pause(ctx, pollPause); err != nil {
			return err
		}
	}
}

// Confirm lets the cluster collect again after a restore.
func Confirm(ctx context.Context, store metadata.Store, clusterID string) error {
	if _, err := readWhole(ctx, store, clusterID); err != nil {
		return err
	}
	if _, err := store.Commit(ctx, metadata.Create(cluster.PermitPath(clusterID), nil)); !errors.Is(err, metadata.ErrExists) {
		return err
	}
	return nil
}
