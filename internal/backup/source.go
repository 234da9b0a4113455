package backup

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/journal"
)

// source is where the restored records come from.
type source struct {
	// name is for the report.
	name  string
	nodes records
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
	stored, err := r.readStore(ctx, present)
	switch {
	case err != nil || stored.inPlace:
		return stored, err
	case present.replayed != nil && (r.File == nil || r.File.Taken.Before(present.replayed.Ended)):
		return source{name: "journal", nodes: present.replayed.Nodes}, nil
	case r.File != nil:
		return source{name: "backup", nodes: maps.Clone(r.File.nodes), format: r.File.format}, nil
	case stored.nodes != nil:
		return stored, nil
	}
	return source{}, errors.New("the bookies hold no whole copy of the metadata, as in a cluster that is still at format 1; give a backup file")
}

// readStore returns no nodes for a store that is empty, or that an earlier restore has left half written.
func (r *restore) readStore(ctx context.Context, present *attendance) (source, error) {
	if r.found == nil || r.found.Rewriting {
		return source{}, nil
	}
	stored := source{name: "store", nodes: records{}}
	_, err := r.found.Compare(ctx, r.store, slices.Collect(maps.Values(present.holdings))...)
	if stored.inPlace = err == nil; err != nil && !errors.Is(err, journal.ErrHalted) {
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
