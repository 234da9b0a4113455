// Package format1 restores a backup of a cluster that never reached format 2, and so has no journal. Package
// backup hands such restores over to it. It deals with format 1 only, and need not change for later formats.
//
// It finds what was written after the backup from the labels in the ledgers' entries. A label names the
// segment or log that its ledger was made for, and the offset at which the ledger starts there. The code
// calls a segment or log an object (object.go).
//
// Start with restore.go. Its steps are:
//   - saved.go decodes the backup;
//   - inventory.go waits for the bookies, and lists their ledgers;
//   - examine.go and entries.go find each ledger's label, start and end;
//   - layout.go works out which ledger has each range of an object;
//   - rebuild.go and record.go write the heads, chains and ledger records.
package format1

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/backup/bulk"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/metadata"
)

// File is a backup's content.
type File struct {
	ClusterID string
	Taken     time.Time
	// Nodes has the data of each node by its path.
	Nodes map[string][]byte
}

// ErrOccupied means that the metadata store is neither empty nor holds an unfinished restore of the same
// cluster.
var ErrOccupied = errors.New("the metadata path is in use")

// Options tune Restore.
type Options struct {
	// Credentials are used to call the bookies, and must have the access right `bookie`.
	Credentials auth.Credentials
	// Without has the ids of bookies that are gone for good, and are not asked.
	Without []string
	// Bookies is the minimum number of bookies to wait for. Set it if some have joined since the backup.
	Bookies int
	// Wait limits the wait for bookies. Settle is how long Restore keeps waiting after each bookie that
	// appears, so that one which joined after the backup has time to appear too.
	Wait, Settle time.Duration
	// Progress is called with a message for the operator at each step. It must be set.
	Progress func(string)
}

// restore is the state of one call of Restore.
type restore struct {
	*saved
	Options
	store metadata.Store
	// hold is the lock that keeps other restores out.
	hold *coord.Hold
	// era is the number from which ids, epochs and tail numbers continue. It is above all that the cluster
	// has used.
	era uint64
}

// eraAt returns the era of a restore at a given time, which is that time in microseconds. This leaves room
// for a million ids a second until the next restore, and is small enough to be exact as a JSON number.
func eraAt(now time.Time) uint64 { return uint64(now.UnixMilli()) * 1000 }

// Restore restores a backup into an empty metadata store, in two phases. First it writes only what bookies
// need in order to start; servers refuse clients from then until the end. Then it asks the bookies what they
// hold, and writes the other records. It can be run again after a failure.
func Restore(ctx context.Context, store metadata.Store, f *File, options Options) (*Report, error) {
	r := &restore{saved: decode(f), Options: options, store: store, era: eraAt(time.Now())}
	for _, id := range r.Without {
		if _, err := store.Get(ctx, cluster.BookiePath(id)); r.bookies[id] == nil && err != nil {
			return nil, fmt.Errorf("the backup has no bookie %q, only %q", id, slices.Sorted(maps.Keys(r.bookies)))
		}
	}
	if err := r.checkVacant(ctx); err != nil {
		return nil, err
	}

	hold, err := coord.Lock{Store: store, Path: "/restore-lock"}.TryLock(ctx)
	if err != nil {
		return nil, fmt.Errorf("the lock on restoring: %w", err)
	}
	defer hold.Abandon()
	r.hold = hold
	var report *Report
	err = r.hold.During(ctx, func(ctx context.Context) (err error) {
		// Another restore may have finished before this one got the lock.
		if err := r.checkVacant(ctx); err != nil {
			return err
		}
		if err := r.checkEra(max(r.nextID, eraAt(f.Taken))); err != nil {
			return err
		}
		if err := r.begin(ctx); err != nil {
			return err
		}
		report, err = r.reconcile(ctx)
		if err != nil {
			return fmt.Errorf("%w\nThe restore is not finished, and servers refuse clients until it is; run it again", err)
		}
		return nil
	})
	return report, err
}

// checkEra fails unless the new era is above used, a number that the cluster has already used.
func (r *restore) checkEra(used uint64) error {
	if used >= r.era {
		return errors.New("this machine's clock is behind the cluster's past, so ids could be used twice; set it right")
	}
	return nil
}

// rebuiltPaths returns the roots of what a restore writes in its second phase.
func rebuiltPaths() []string {
	paths := []string{cluster.SegmentNames, cluster.LogNames, cluster.EpochFloorPath, cluster.SettingsPath}
	for _, tree := range cluster.Trees {
		paths = append(paths, string(tree))
	}
	return paths
}

// checkVacant fails with ErrOccupied unless the store is empty, or holds an unfinished restore of this
// cluster.
func (r *restore) checkVacant(ctx context.Context) error {
	found, err := cluster.Read(ctx, r.store)
	switch {
	case err == nil && found.Restoring && found.Id == r.ClusterID:
		return r.checkEra(found.Era)
	case err == nil && found.Id == r.ClusterID:
		return fmt.Errorf("%w by this very cluster, whose metadata is newer than any backup; "+
			"to replace it all the same, delete the path in ZooKeeper", ErrOccupied)
	case err == nil:
		return fmt.Errorf("%w by cluster %s, and the backup is of %s; "+
			"if a bookie with an empty directory has just made that, stop it and delete the path", ErrOccupied, found.Id, r.ClusterID)
	case !errors.Is(err, cluster.ErrNoCluster):
		return err
	}
	names, err := r.store.Children(ctx, "/")
	for _, name := range names {
		if slices.Contains(rebuiltPaths(), "/"+name) {
			return fmt.Errorf("%w: it has no cluster, but a node %q; choose an empty one", ErrOccupied, name)
		}
	}
	return err
}

// clusterRecord returns the encoded record of the restored cluster. consulted has the ids of the bookies
// whose ledgers the restore has accounted for.
func (r *restore) clusterRecord(restoring bool, consulted []string) []byte {
	return cluster.Encode(&recordsv1.Cluster{
		FormatVersion: cluster.Format1, Id: r.ClusterID, Era: r.era, Restoring: restoring, ConsultedBookieIds: consulted,
	})
}

// begin is the first phase. It writes the records that bookies need in order to start, and removes whatever
// an interrupted restore has written in its second phase. It leaves out the permit to collect, which
// backup.Confirm creates.
func (r *restore) begin(ctx context.Context) error {
	ops := []metadata.Op{r.hold.Check()}
	wanted := []metadata.Op{
		metadata.Create(cluster.RecordPath, r.clusterRecord(true, nil)),
		metadata.Create(cluster.CounterPath, cluster.Encode(&recordsv1.IdCounter{FormatVersion: cluster.Format1, Next: r.era})),
		cluster.CreateSnapshotFlag(cluster.Format1),
		metadata.Create(cluster.BookiesPath, nil),
	}
	for id, record := range r.bookies {
		wanted = append(wanted, metadata.Create(cluster.BookiePath(id), cluster.Encode(record)))
	}
	for _, op := range wanted {
		node, err := r.store.Get(ctx, op.Path)
		switch {
		case errors.Is(err, metadata.ErrNotFound):
			ops = append(ops, op)
		case err != nil:
			return err
		case op.Path == cluster.RecordPath || op.Path == cluster.CounterPath:
			ops = append(ops, metadata.Set(op.Path, op.Data, node.Version))
		}
	}

	// An interrupted restore may have left the halt node and the permit. Remove both: the bookies must run so
	// that they can be asked, and must free nothing.
	for _, path := range []string{journal.HaltPath, cluster.PermitPath(r.ClusterID)} {
		if _, err := r.store.Get(ctx, path); err == nil {
			ops = append(ops, metadata.Delete(path, metadata.AnyVersion))
		} else if !errors.Is(err, metadata.ErrNotFound) {
			return err
		}
	}
	if _, err := r.store.Commit(ctx, ops...); err != nil {
		return err
	}

	for _, path := range rebuiltPaths() {
		if err := bulk.NewWriter(r.store, r.hold.Check()).RemoveTree(ctx, path); err != nil {
			return err
		}
	}
	return nil
}

// reconcile is the second phase. It asks the bookies what they hold, writes the records that follow from
// their answers and the backup, and lets clients in again.
func (r *restore) reconcile(ctx context.Context) (*Report, error) {
	pool := rpc.NewPool(r.ClusterID, r.Credentials)
	defer pool.Close()
	participants, err := r.awaitBookies(ctx, pool)
	if err != nil {
		return nil, err
	}
	r.Progress(fmt.Sprintf("asking %d bookies what they hold", len(participants)))
	found, err := r.takeInventory(ctx, participants)
	if err != nil {
		return nil, err
	}
	ledgers, err := found.examineAll(ctx, r.ledgers, r.linked())
	if err != nil {
		return nil, err
	}

	r.Progress("writing the metadata")
	out := bulk.NewWriter(r.store, r.hold.Check())
	report, err := r.rebuild(ctx, out, found, ledgers)
	if err != nil {
		return nil, err
	}
	report.Bookies = slices.Sorted(maps.Keys(participants))
	out.Add(ctx, metadata.Set(cluster.RecordPath, r.clusterRecord(false, report.Bookies), metadata.AnyVersion))
	return report, out.Flush(ctx)
}
