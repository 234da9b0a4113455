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

// partBytes is where a part of a snapshot stops growing.
const partBytes = 512 << 10

// Scan visits the cluster's record and every journalled one, each as it is when its turn comes. It calls visit concurrently.
func Scan(ctx context.Context, store metadata.Store, visit cluster.Visit) error {
	for _, path := range append([]string{cluster.IdentityPath}, singles...) {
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

// snapshot is one that is being written. Only the server that began a generation writes its snapshot.
type snapshot struct {
	store *Store
	state State

	mu          sync.Mutex
	nodes       []*recordsv1.NodeImage
	nodeBytes   int
	parts       int64
	storedBytes int64
}

// takeSnapshot stops nothing. A record that changes during the scan is also in the generation's transactions,
// which hold whole records, so applying those to the snapshot makes it exact.
func (s *Store) takeSnapshot(ctx context.Context, state State) error {
	checked, err := s.Checked(ctx)
	if err != nil {
		return err
	}
	// This comes first, so that snapshots that keep failing leave no trail of generations.
	if err := s.flushAndDeleteMarkers(ctx); err != nil {
		return err
	}
	out := &snapshot{store: s, state: state}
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
	if err := out.storePart(ctx, end.Record()); err != nil {
		return err
	}
	return s.completeSnapshot(ctx, state, out.storedBytes)
}

func (out *snapshot) add(ctx context.Context, image *recordsv1.NodeImage) error {
	out.mu.Lock()
	defer out.mu.Unlock()
	out.nodes = append(out.nodes, image)
	if out.nodeBytes += proto.Size(image); out.nodeBytes < partBytes {
		return nil
	}
	return out.storePart(ctx, nil)
}

// storePart stores the nodes gathered so far. end is nil except for the last part.
func (out *snapshot) storePart(ctx context.Context, end *recordsv1.JournalPosition) error {
	data := cluster.Encode(&recordsv1.JournalEntry{FormatVersion: cluster.Format2, Nodes: out.nodes, SnapshotEnd: end})
	request := &bookiev1.StoreJournalRequest{
		Generation: out.state.Journal.Generation, Snapshot: true, Entries: []*bookiev1.IndexedEntry{{Index: out.parts, Data: data}},
	}
	out.nodes, out.nodeBytes = nil, 0
	out.parts++
	out.storedBytes += int64(len(data))
	_, err := out.store.storeOn(ctx, ensemble{members: ensembleOf(out.state.Journal).members}, request)
	return err
}

// completeSnapshot lets the bookies drop the earlier generations, and ends a restore. It fails if a later
// generation has begun, since the bookies may have dropped this snapshot as one that was given up.
func (s *Store) completeSnapshot(ctx context.Context, state State, bytes int64) error {
	next := proto.CloneOf(state.Cluster)
	next.Journal.SnapshotGeneration, next.Journal.SnapshotBytes = next.Journal.Generation, bytes
	next.Restoring, next.AbsentBookieIds = false, nil
	// The marker makes a rollback of this very change show.
	_, err := s.Store.Commit(ctx, metadata.Set(cluster.IdentityPath, cluster.Encode(next), state.version), createMarker(next.Journal.Generation, newEntry(nil)))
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

// Part is what a bookie holds of one generation: its transactions, or its snapshot.
type Part struct {
	Generation uint64
	Snapshot   bool
}

// Needless returns those of parts that no restore will need.
func (s *Store) Needless(ctx context.Context, parts []Part) (needless []Part, _ error) {
	reads := cluster.BeginReads(ctx, s)
	// A stale record only makes less needless, so this spares the metadata store a Sync.
	record := &recordsv1.Cluster{}
	if _, err := cluster.Get(ctx, s.Store, cluster.IdentityPath, record); err != nil && !errors.Is(err, metadata.ErrNotFound) {
		return nil, err
	}
	journal := record.Journal
	if journal == nil || record.Id != s.config.ClusterID {
		return nil, nil
	}
	for _, part := range parts {
		givenUp := part.Snapshot && part.Generation > journal.SnapshotGeneration && part.Generation >= record.Era && part.Generation < journal.Generation
		if part.Generation < journal.SnapshotGeneration || givenUp {
			needless = append(needless, part)
		}
	}
	if needless == nil {
		return nil, nil
	}
	if err := reads.AwaitJournal(ctx); err != nil {
		return nil, err
	}
	return needless, nil
}
