// Package format1 restores a backup of a cluster that never reached format 2, and so has no journal. It finds what
// was written after the backup by the labels on the ledgers' entries. It need not learn anything of later formats.
package format1

import (
	"cmp"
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

// ErrOccupied refuses to restore over anything but an unfinished restore.
var ErrOccupied = errors.New("the metadata path is in use")

// Options tune Restore.
type Options struct {
	// Credentials need the right `bookie`.
	Credentials auth.Credentials
	// Without are the ids of bookies that are gone for good, and are not asked.
	Without []string
	// Bookies is the fewest to wait for, which covers those that joined after the backup.
	Bookies int
	// Wait bounds the wait for bookies, and Settle is how long no further one must have joined.
	Wait, Settle time.Duration
	// Progress is told of each step.
	Progress func(string)
}

// restore is one run of Restore.
type restore struct {
	*saved
	Options
	store metadata.Store
	hold  *coord.Hold
	// era is above every id, epoch and tail number of the cluster's past.
	era uint64
}

// eraAt leaves room for a million ids a second until the next restore, and is exact as a JSON number.
func eraAt(now time.Time) uint64 { return uint64(now.UnixMilli()) * 1000 }

// Restore first writes only what bookies need to start, and servers refuse clients from then
// on. It adds the rest once it has asked the bookies what they hold. It can be run again after a failure.
func Restore(ctx context.Context, store metadata.Store, f *File, options Options) (*Report, error) {
	r := &restore{saved: decode(f), Options: options, store: store, era: eraAt(time.Now())}
	var err error
	for _, id := range r.Without {
		if _, err := store.Get(ctx, cluster.BookiePath(id)); r.bookies[id] == nil && err != nil {
			return nil, fmt.Errorf("the backup has no bookie %q, only %q", id, slices.Sorted(maps.Keys(r.bookies)))
		}
	}
	if err := r.checkVacant(ctx); err != nil {
		return nil, err
	}
	if r.hold, err = (coord.Lock{Store: store, Path: "/restore-lock"}).TryLock(ctx); err != nil {
		return nil, fmt.Errorf("the lock on restoring: %w", err)
	}
	defer r.hold.Abandon()
	var report *Report
	err = r.hold.During(ctx, func(ctx context.Context) (err error) {
		if err := cmp.Or(r.checkVacant(ctx), r.checkEra(max(r.nextID, eraAt(f.Taken)))); err != nil {
			return err
		}
		if err := r.begin(ctx); err != nil {
			return err
		}
		if report, err = r.reconcile(ctx); err != nil {
			return fmt.Errorf("%w\nThe restore is not finished, and servers refuse clients until it is; run it again", err)
		}
		return nil
	})
	return report, err
}

func (r *restore) checkEra(used uint64) error {
	if used >= r.era {
		return errors.New("this machine's clock is behind the cluster's past, so ids could be used twice; set it right")
	}
	return nil
}

// rebuilt is what a restore writes in its second part.
func rebuilt() []string {
	paths := []string{cluster.SegmentNames, cluster.LogNames, cluster.EpochFloorPath, cluster.SettingsPath}
	for _, tree := range cluster.Trees {
		paths = append(paths, string(tree))
	}
	return paths
}

func (r *restore) checkVacant(ctx context.Context) error {
	found, err := cluster.Read(ctx, r.store)
	switch {
	case err == nil && found.Restoring && found.Id == r.ClusterID:
		return r.checkEra(found.Era)
	case err == nil && found.Id == r.ClusterID:
		return fmt.Errorf("%w by this very cluster, whose metadata is newer than any backup; to replace it all the same, delete the path in ZooKeeper", ErrOccupied)
	case err == nil:
		return fmt.Errorf("%w by cluster %s, and the backup is of %s; if a bookie with an empty directory has just made that, stop it and delete the path",
			ErrOccupied, found.Id, r.ClusterID)
	case !errors.Is(err, cluster.ErrNoCluster):
		return err
	}
	names, err := r.store.Children(ctx, "/")
	for _, name := range names {
		if slices.Contains(rebuilt(), "/"+name) {
			return fmt.Errorf("%w: it has no cluster, but a node %q; choose an empty one", ErrOccupied, name)
		}
	}
	return err
}

func (r *restore) identity(restoring bool, consulted []string) []byte {
	return cluster.Encode(&recordsv1.Cluster{
		FormatVersion: cluster.FormatVersion, Id: r.ClusterID, Era: r.era, Restoring: restoring, ConsultedBookieIds: consulted,
	})
}

// begin leaves out the permit to collect, which Confirm gives.
func (r *restore) begin(ctx context.Context) error {
	ops := []metadata.Op{r.hold.Check()}
	wanted := []metadata.Op{
		metadata.Create(cluster.IdentityPath, r.identity(true, nil)),
		metadata.Create(cluster.CounterPath, cluster.Encode(&recordsv1.IdCounter{FormatVersion: cluster.FormatVersion, Next: r.era})),
		cluster.CreateCutMarker(cluster.FormatVersion), metadata.Create(cluster.BookiesPath, nil),
	}
	for id, record := range r.bookies {
		wanted = append(wanted, metadata.Create(cluster.BookiePath(id), cluster.Encode(record)))
	}
	for _, op := range wanted {
		switch node, err := r.store.Get(ctx, op.Path); {
		case errors.Is(err, metadata.ErrNotFound):
			ops = append(ops, op)
		case err != nil:
			return err
		case op.Path == cluster.IdentityPath || op.Path == cluster.CounterPath:
			ops = append(ops, metadata.Set(op.Path, op.Data, node.Version))
		}
	}
	// An interrupted restore may have left a halt, and the permit. The bookies must run to be asked, and free nothing.
	for _, path := range []string{journal.HaltPath, cluster.PermitPath(r.ClusterID)} {
		if _, err := r.store.Get(ctx, path); err == nil {
			ops = append(ops, metadata.Delete(path, metadata.AnyVersion))
		} else if !errors.Is(err, metadata.ErrNotFound) {
			return err
		}
	}
	_, err := r.store.Commit(ctx, ops...)
	for _, path := range rebuilt() {
		if err == nil {
			err = bulk.NewWriter(r.store, r.hold.Check()).RemoveTree(ctx, path)
		}
	}
	return err
}

func (r *restore) reconcile(ctx context.Context) (*Report, error) {
	pool := rpc.NewPool(r.ClusterID, r.Credentials)
	defer pool.Close()
	witnesses, err := r.awaitBookies(ctx, pool)
	if err != nil {
		return nil, err
	}
	r.Progress(fmt.Sprintf("asking %d bookies what they hold", len(witnesses)))
	found, err := r.takeCensus(ctx, witnesses)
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
	report.Bookies = slices.Sorted(maps.Keys(witnesses))
	out.Add(ctx, metadata.Set(cluster.IdentityPath, r.identity(false, report.Bookies), metadata.AnyVersion))
	return report, out.Flush(ctx)
}
