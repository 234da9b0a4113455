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

// source is where the restored records come from.
type source struct {
	// name is for the report.
	name  string
	nodes records
	// end is the last change that it has, and ended when that was made. A backup has neither.
	end   journal.Position
	ended time.Time
	// format is set for a backup, which lacks the cluster's record.
	format uint32
	// exact is set if it is known to have every acknowledged change.
	exact bool
	// inPlace is set for the records in the store if no bookie knows of anything later. They are left as they are.
	inPlace bool
}

// chooseSource takes the journal if it is whole, and otherwise the newest records that there are.
func (r *restore) chooseSource(ctx context.Context, present *attendance) (source, error) {
	if present.hasEveryChange() {
		return source{name: "journal", nodes: present.replayed.Nodes, exact: true}, nil
	}
	newest, err := r.readStore(ctx, present)
	// With no journal, a store that was rolled back looks up to date.
	if err == nil && newest.inPlace && r.File != nil && r.found.FormatVersion < cluster.Format2 {
		return source{}, fmt.Errorf("%w, and at format 1 a backup is restored only into an empty one: stop the servers, delete the path and run this again. "+
			"To keep the metadata that is there, run this again with no file", ErrOccupied)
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

// saveStore comes before the store is rewritten from its own records, which are the only copy.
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

// readStore returns no nodes for a store that is empty, or that an earlier restore has left half written.
func (r *restore) readStore(ctx context.Context, present *attendance) (source, error) {
	if r.found == nil || r.found.Rewriting || r.found.Restoring && r.found.FormatVersion < cluster.Format2 {
		return source{}, nil
	}
	stored := source{name: "store", nodes: records{}}
	_, err := r.found.Compare(ctx, r.store, slices.Collect(maps.Values(present.descriptions))...)
	if stored.inPlace = err == nil; err != nil && !errors.Is(err, journal.ErrHalted) {
		return source{}, err
	}
	if stored.end, stored.ended, err = r.found.LastChange(ctx, r.store); err != nil {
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
