package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/journal"
)

// source is a set of records from which the metadata can be restored.
type source struct {
	// name is "journal", "store" or "backup". The report shows it.
	name  string
	nodes records
	// end is the position of the last change in nodes, and ended is when that change was made. Both are zero
	// for a backup file, and for an exact source.
	end   journal.Position
	ended time.Time
	// format is the cluster's format version. It is set only for a backup file, whose nodes lack the
	// cluster's record.
	format uint32
	// exact is set if nodes is known to have every acknowledged change.
	exact bool
	// inPlace is set if nodes came from the store and no bookie knows of a later change. The restore then
	// leaves the store's journalled records as they are, except for the id counter.
	inPlace bool
}

// chooseSource returns the journal if it is whole. Otherwise it returns the newest of the store's records,
// what is left of the journal, and the backup file.
func (r *restore) chooseSource(ctx context.Context, present *participants) (source, error) {
	if present.hasEveryChange() {
		return source{name: "journal", nodes: present.replayed.Nodes, exact: true}, nil
	}

	newest, err := r.readStore(ctx, present)
	// Format 1 has no journal, so even a store that was rolled back looks up to date. Keeping that store
	// would silently ignore the operator's file.
	if err == nil && newest.inPlace && r.File != nil && r.found.FormatVersion < cluster.Format2 {
		return source{}, fmt.Errorf("%w, and at format 1 a backup is restored only into an empty one: "+
			"stop the servers, delete the path and run this again. To keep the metadata that is there, run this again with no file", ErrOccupied)
	}
	if err != nil || newest.inPlace {
		return newest, err
	}

	if replayed := present.replayed; replayed != nil && (newest.nodes == nil || newest.end.Before(replayed.End)) {
		newest = source{name: "journal", nodes: replayed.Nodes, end: replayed.End, ended: replayed.Ended}
	}
	if r.File != nil && !r.File.Taken.Before(newest.ended) {
		newest = source{name: "backup", nodes: maps.Clone(r.File.nodes), format: r.File.format}
	}
	if newest.nodes == nil {
		return newest, errors.New("the bookies hold no whole copy of the metadata, as in a cluster that is still at format 1; give a backup file")
	}
	return newest, nil
}

// saveStore writes the store's records to a backup file, when a rolled-back store is the source. The restore is
// about to replace them with the records that reconcile has edited, and if it were interrupted there would be
// no other copy.
func (r *restore) saveStore(ctx context.Context) error {
	file, err := os.CreateTemp(r.SaveDir, "daybook-*.backup")
	if err != nil {
		return err
	}
	if err := errors.Join(Write(ctx, r.store, r.clusterID, file), file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("save the metadata in %s: %w", file.Name(), err)
	}
	r.Progress("saved the metadata in " + file.Name() + "; if the restore is interrupted, give it that file")
	return nil
}

// readStore returns the records in the metadata store as a source. The source has no nodes if the store is
// empty, or if an earlier restore has left it half written.
func (r *restore) readStore(ctx context.Context, present *participants) (source, error) {
	if r.found == nil || r.found.Rewriting || r.found.Restoring && r.found.FormatVersion < cluster.Format2 {
		return source{}, nil
	}
	stored := source{name: "store", nodes: records{}}
	_, err := r.found.Compare(ctx, r.store, slices.Collect(maps.Values(present.descriptions))...)
	if err != nil && !errors.Is(err, journal.ErrHalted) {
		return source{}, err
	}
	stored.inPlace = err == nil
	stored.end, stored.ended, err = r.found.LastChange(ctx, r.store)
	if err != nil {
		return source{}, err
	}
	var mu sync.Mutex
	err = journal.Scan(ctx, r.store, func(image *recordsv1.NodeImage) error {
		mu.Lock()
		defer mu.Unlock()
		stored.nodes[image.Path] = image.Data
		return nil
	})
	return stored, err
}
