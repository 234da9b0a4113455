package journal

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// snapshotEntryBytes is the size at which a journal entry of a snapshot is stored, and the next one begun.
const snapshotEntryBytes = 512 << 10

// Scan visits the cluster's record and every journalled record. Each is read at a different moment, so
// together they need not be consistent. It calls visit concurrently.
func Scan(ctx context.Context, store metadata.Store, visit cluster.Visit) error {
	for _, path := range append([]string{cluster.RecordPath}, singleNodes...) {
		if err := cluster.VisitNode(ctx, store, path, visit); err != nil {
			return err
		}
	}
	for _, directory := range directories {
		if err := cluster.VisitChildren(ctx, store, directory, visit); err != nil {
			return err
		}
	}
	for _, tree := range trees {
		if err := tree.Scan(ctx, store, visit); err != nil {
			return err
		}
	}
	return nil
}

// snapshotWriter gathers records into journal entries, and stores them on the members. Only the server that
// began a generation writes its snapshot, so all copies of an entry are the same.
type snapshotWriter struct {
	store *Store
	state State

	mu sync.Mutex
	// nodes are the records gathered for the next entry, and nodeBytes is their size.
	nodes     []*recordsv1.NodeImage
	nodeBytes int
	// nextIndex is the index of the next entry, and storedBytes the size of all entries before it.
	nextIndex   int64
	storedBytes int64
}

// takeSnapshot copies every journalled record to the members of state's generation, while changes go on. A
// record that changes during the scan is also in the generation's transactions. Those hold whole records, so
// applying them to the snapshot gives a consistent result.
func (s *Store) takeSnapshot(ctx context.Context, state State) error {
	checked, err := s.Checked(ctx)
	if err != nil {
		return err
	}
	// Delete old markers before the scan, so that snapshots that keep failing do not each leave a
	// generation's directory behind.
	if err := s.flushAndDeleteMarkers(ctx); err != nil {
		return err
	}

	out := &snapshotWriter{store: s, state: state}
	if err := Scan(ctx, s, func(image *recordsv1.NodeImage) error { return out.add(ctx, image) }); err != nil {
		return err
	}
	end, err := s.flushListed(ctx)
	if err != nil {
		return err
	}
	// The scan may have seen a change that had not reached the bookies, and that a rollback has since undone.
	if isClosed(checked) {
		return fmt.Errorf("take a snapshot: %w", errReconnected)
	}
	if err := out.storeEntry(ctx, end.Record()); err != nil {
		return err
	}
	return s.completeSnapshot(ctx, state, out.storedBytes)
}

func (out *snapshotWriter) add(ctx context.Context, image *recordsv1.NodeImage) error {
	out.mu.Lock()
	defer out.mu.Unlock()
	out.nodes = append(out.nodes, image)
	out.nodeBytes += proto.Size(image)
	if out.nodeBytes < snapshotEntryBytes {
		return nil
	}
	return out.storeEntry(ctx, nil)
}

// storeEntry stores the gathered records as one entry, on the members and never on the standbys. end is nil
// except in the last entry, where it is the position up to which a replay must go to make the snapshot
// consistent.
func (out *snapshotWriter) storeEntry(ctx context.Context, end *recordsv1.JournalPosition) error {
	data := cluster.Encode(&recordsv1.JournalEntry{FormatVersion: cluster.Format2, Nodes: out.nodes, SnapshotEnd: end})
	request := &bookiev1.StoreJournalRequest{
		Generation: out.state.Journal.Generation,
		Snapshot:   true,
		Entries:    []*bookiev1.IndexedEntry{{Index: out.nextIndex, Data: data}},
	}
	out.nodes, out.nodeBytes = nil, 0
	out.nextIndex++
	out.storedBytes += int64(len(data))
	_, err := out.store.storeOn(ctx, ensemble{members: ensembleOf(out.state.Journal).members}, request)
	return err
}

// completeSnapshot notes in the cluster's record that the snapshot is complete. That lets the bookies drop
// the earlier generations, and ends a restore that is in progress. It fails if a later generation has begun,
// since the bookies may then have dropped this snapshot as abandoned.
func (s *Store) completeSnapshot(ctx context.Context, state State, bytes int64) error {
	next := proto.CloneOf(state.Cluster)
	next.Journal.SnapshotGeneration = next.Journal.Generation
	next.Journal.SnapshotBytes = bytes
	next.Restoring = false
	next.AbsentBookieIds = nil
	// The empty marker gives this change a position in the journal, so that a rollback of it is noticed.
	_, err := s.Store.Commit(ctx,
		metadata.Set(cluster.RecordPath, cluster.Encode(next), state.version),
		createMarker(next.Journal.Generation, newEntry(nil)))
	if err != nil {
		return err
	}
	s.state.Store(&State{next, state.version + 1})
	return s.flushAndDeleteMarkers(ctx)
}

func (s *Store) flushAndDeleteMarkers(ctx context.Context) error {
	last, err := s.flushListed(ctx)
	if err != nil {
		return err
	}
	return deleteMarkers(ctx, s.Store, last)
}

// Part names one of the two things that a bookie stores for a generation: its snapshot if Snapshot is set,
// and otherwise its transactions.
type Part struct {
	Generation uint64
	Snapshot   bool
}

// ObsoleteParts returns the parts that a bookie may drop because no restore will need them: everything from before
// the latest complete snapshot, and snapshots of this era that were abandoned unfinished.
func (s *Store) ObsoleteParts(ctx context.Context, parts []Part) ([]Part, error) {
	reads := cluster.BeginReads(ctx, s)
	// A stale record can only make the result smaller, so the read needs no Sync.
	record := &recordsv1.Cluster{}
	if _, err := cluster.Get(ctx, s.Store, cluster.RecordPath, record); err != nil && !errors.Is(err, metadata.ErrNotFound) {
		return nil, err
	}
	journal := record.Journal
	if journal == nil || record.Id != s.config.ClusterID {
		return nil, nil
	}

	var obsolete []Part
	for _, part := range parts {
		abandoned := part.Snapshot && part.Generation > journal.SnapshotGeneration &&
			part.Generation >= record.Era && part.Generation < journal.Generation
		if part.Generation < journal.SnapshotGeneration || abandoned {
			obsolete = append(obsolete, part)
		}
	}
	if obsolete == nil {
		return nil, nil
	}
	if err := reads.AwaitJournal(ctx); err != nil {
		return nil, err
	}
	return obsolete, nil
}
