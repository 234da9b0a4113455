// Package backup saves a cluster's metadata to a file, and restores the metadata after it is lost or rolled
// back. A restore prefers the bookies' journal (package journal), and uses a file only if the journal may
// lack an acknowledged change. ledgerctl and the standalone server call it; docs/backup.md is the operator's
// guide.
//
// file.go writes and reads backup files. For a restore, start at restore.run in restore.go, whose steps are:
//   - participants.go waits for the halted bookies, and replays their journal;
//   - source.go chooses among the journal, the metadata store and the file;
//   - inventory.go, reconcile.go and renew.go deal with a source that may be out of date;
//   - write.go writes the result to the metadata store.
//
// A backup of a cluster at format 1, which has no journal, is restored by package format1.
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

// Restore leaves the records unchanged when it fails with one of these errors.
var (
	// ErrOccupied means that the metadata store holds something that a restore must not overwrite.
	ErrOccupied = errors.New("the metadata path is in use")
	// ErrLoss means that the bookies hold changes which the newest available records lack.
	ErrLoss = errors.New("a restore would lose acknowledged changes")
)

const pollPause = 100 * time.Millisecond

// Options tune Restore.
type Options struct {
	// File, if set, is a backup to fall back on if the journal is not whole, or the cluster has none.
	File *File
	// Credentials are used to call the bookies, and must have the access right `bookie`.
	Credentials auth.Credentials
	// Halted, if set, has the halted bookies by id. Restore then does not look for their announcements in the
	// store.
	Halted map[string]*recordsv1.HaltedBookie
	// Without are the ids of bookies that are gone for good, and are not asked.
	Without []string
	// Bookies is the minimum number of bookies to wait for.
	Bookies int
	// Wait limits the wait for bookies. Settle is how long Restore keeps waiting after each bookie that
	// appears. The records at hand may be too old to name every bookie, so this gives an unknown one time to
	// appear too.
	Wait, Settle time.Duration
	// Force halts the servers and restores the metadata even if it is up to date. If the journal is whole, that
	// rebuilds the name indexes.
	Force bool
	// AcceptLoss makes Restore go on where it would fail with ErrLoss.
	AcceptLoss bool
	// SaveDir is where Restore saves the store's records as a backup file, if the store has been rolled back
	// but is still the newest source. Restore then gives every head a new id, and deletes and rewrites the
	// records, so an interruption would otherwise lose the only copy. The default is the directory for
	// temporary files.
	SaveDir string
	// Progress is called with a message for the operator at each step. It must be set.
	Progress func(string)
}

// Report says what a restore has brought back, from which source, and what may be lost.
type Report = adminv1.RestoreMetadataResponse

// The values of a finding's Verdict field, which the report shows to the operator.
const (
	// doubtful means that a change may have been undone, and the restore cannot tell.
	doubtful = "doubtful"
	// Lost means that the restored records are known to lack a change.
	Lost = "lost"
)

// restore is the state of one call of Restore.
type restore struct {
	Options
	store metadata.Store
	// hold is the lock that keeps other restores out. Every commit of the restore checks it.
	hold *coord.Hold
	// deadline is when the restore stops waiting for bookies.
	deadline time.Time
	// clusterID is empty until it is learnt from the store, the file or a bookie.
	clusterID string
	// found is the cluster's record as the restore found it in the store, or nil if there was none.
	found *journal.State
	// bookies calls the halted bookies. It is nil until the first of them has appeared.
	bookies *journal.Remote
	// told has the messages that tellOnce has passed to Progress.
	told []string
}

// Restore rebuilds an empty or out-of-date metadata store from what the halted bookies hold. The servers then
// start again by themselves, which AwaitServing waits for. After a failure it can be run again.
// It halts a cluster that is still running. Its source is the bookies' journal if that is whole, and otherwise
// the newest of the journal, the store's own records and the backup file. A cluster of format 1 needs the file.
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
	if err := r.ensureHalted(ctx); err != nil {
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
		report.Findings, err = r.reconcile(ctx, from, present, era)
		if err != nil {
			return nil, err
		}
	}
	report.Segments = from.nodes.count(cluster.Segments)
	report.Logs = from.nodes.count(cluster.Logs)
	report.Ledgers = from.nodes.count(cluster.Ledgers)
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

// findCluster sets r.clusterID and r.found as far as the file and the store tell them. It fails with
// ErrOccupied if the store holds another cluster than the file or a halted bookie, or has records but no
// cluster.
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
		return fmt.Errorf("%w by cluster %s, and the backup is of %s; %s", ErrOccupied, id, r.File.ClusterID, newClusterHint)
	}

	halted, err := r.halted(ctx)
	for name, bookie := range halted {
		if bookie.ClusterId != id {
			return fmt.Errorf("%w by cluster %s, and the halted bookie %s is of %s; %s", ErrOccupied, id, name, bookie.ClusterId, newClusterHint)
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

const newClusterHint = "if a bookie with an empty directory has just made that, stop it and delete the path"

// ensureHalted halts the cluster, so that no server works with the metadata that is in the store. If that
// metadata is up to date, it fails with ErrOccupied instead, unless Force is set. While too few bookies answer
// to tell, it waits until r.deadline, unless Force or Without is set.
func (r *restore) ensureHalted(ctx context.Context) error {
	if r.found == nil {
		return nil
	}
	pool := rpc.NewPool(r.clusterID, r.Credentials)
	defer pool.Close()
	checked := journal.NewStore(journal.Config{
		Metadata:  r.store,
		ClusterID: r.clusterID,
		Era:       r.found.Era,
		Bookies:   &journal.Remote{Pool: pool, Lookup: journal.AddressesIn(r.store)},
	})
	defer func() { _ = checked.Close() }()

	for {
		err := checked.Check(ctx)
		switch {
		case errors.Is(err, journal.ErrHalted) || r.found.Restoring:
			return r.halt(ctx)
		case r.Force || len(r.Without) > 0 && errors.Is(err, journal.ErrTooFewAnswers):
			// Halt without proof of a rollback: the operator has asked for it, or the check is waiting for
			// bookies that may be gone for good. Validate Without first, so that a mistyped id does not stop
			// a running cluster.
			known, listErr := r.earlierBookies(ctx)
			withoutErr := r.checkWithout(ctx, known)
			if err := cmp.Or(listErr, withoutErr); err != nil {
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

// restoreBegun is the reason that servers show for a halt which a restore has made.
const restoreBegun = "the cluster's metadata is being restored"

// newEra returns the number from which ids, epochs and generations continue after the restore. It must be
// above all that the cluster has used, even in changes that are lost, so it is the current time in
// microseconds. That leaves room for a million ids a second until the next restore, and is small enough to be
// exact as a JSON number.
func newEra(nodes records, present *participants) (uint64, error) {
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

// AwaitServing returns once the servers have started on restored metadata, and have put it in a new journal. At
// format 1, which has no journal, it returns at once. It fails if wait passes first.
func AwaitServing(ctx context.Context, store metadata.Store, wait time.Duration) error {
	deadline := time.Now().Add(wait)
	for {
		record, err := cluster.Read(ctx, store)
		if err == nil && !record.Restoring {
			return nil
		} else if time.Now().After(deadline) {
			const text = "the metadata is written, but the servers have not taken it up; see their logs, and run the restore again if one is gone"
			return errors.Join(errors.New(text), err)
		}
		if err := background.Pause(ctx, pollPause); err != nil {
			return err
		}
	}
}

// Confirm creates the permit that a restore has removed, so that the cluster frees deleted data again.
func Confirm(ctx context.Context, store metadata.Store, clusterID string) error {
	if _, err := readIntactCluster(ctx, store, clusterID); err != nil {
		return err
	}
	if _, err := store.Commit(ctx, metadata.Create(cluster.PermitPath(clusterID), nil)); !errors.Is(err, metadata.ErrExists) {
		return err
	}
	return nil
}
