package journal

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// markersPath has a directory for each generation, since ZooKeeper numbers the nodes of one directory with 31 bits.
const markersPath = "/journal"

// marker names the node that holds a transaction until the bookies do. The name has the transaction's token,
// so a late deletion cannot take a marker that has the same position after a rollback.
type marker struct {
	Position
	token uint64
	// previous is the token of the marker before it, or 0 if that is not known.
	previous uint64
}

// isLinked reports whether the marker is known to follow a certain transaction, or needs to follow none.
func (m marker) isLinked() bool { return m.Index == 0 || m.previous != 0 }

func directoryOf(generation uint64) string { return fmt.Sprintf("%s/%d", markersPath, generation) }

func (m marker) path() string {
	return fmt.Sprintf("%s/%016x-%010d", directoryOf(m.Generation), m.token, m.Index)
}

func parseMarker(generation uint64, name string) (m marker, ok bool) {
	const tokenDigits = 16
	if len(name) <= tokenDigits {
		return m, false
	}
	token, tokenErr := strconv.ParseUint(name[:tokenDigits], 16, 64)
	index, indexErr := strconv.ParseInt(name[tokenDigits+1:], 10, 64)
	return marker{Position: Position{generation, index}, token: token}, tokenErr == nil && indexErr == nil
}

// markerOf reads the result of the operation that createMarker returned.
func markerOf(generation uint64, result metadata.Result) marker {
	m, _ := parseMarker(generation, path.Base(result.Path))
	return m
}

// newEntry records what ops do to journalled records.
func newEntry(ops []metadata.Op) *recordsv1.JournalEntry {
	entry := &recordsv1.JournalEntry{FormatVersion: cluster.Format2, Token: rand.Uint64() | 1, UnixMs: time.Now().UnixMilli()}
	for _, op := range ops {
		if op.Kind != metadata.OpCheck && IsJournalled(op.Path) {
			entry.Nodes = append(entry.Nodes, &recordsv1.NodeImage{Path: op.Path, Data: op.Data, Absent: op.Kind == metadata.OpDelete})
		}
	}
	return entry
}

func createMarker(generation uint64, entry *recordsv1.JournalEntry) metadata.Op {
	op := metadata.Create(fmt.Sprintf("%s/%016x-", directoryOf(generation), entry.Token), cluster.Encode(entry))
	op.Sequential = true
	return op
}

// listGenerations returns those that have a directory, in order.
func listGenerations(ctx context.Context, store metadata.Store) (generations []uint64, _ error) {
	names, err := store.Children(ctx, markersPath)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil, nil
	}
	for _, name := range names {
		if generation, err := strconv.ParseUint(name, 10, 64); err == nil {
			generations = append(generations, generation)
		}
	}
	slices.Sort(generations)
	return generations, err
}

func listMarkersOf(ctx context.Context, store metadata.Store, generation uint64) (markers []marker, _ error) {
	names, err := store.Children(ctx, directoryOf(generation))
	if errors.Is(err, metadata.ErrNotFound) {
		return nil, nil
	}
	for _, name := range names {
		if m, ok := parseMarker(generation, name); ok {
			markers = append(markers, m)
		}
	}
	slices.SortFunc(markers, func(a, b marker) int { return a.Compare(b.Position) })
	for i := 1; i < len(markers); i++ {
		markers[i].previous = markers[i-1].token
	}
	return markers, err
}

// listMarkers returns the markers of an era, in order. Those that are not listed are on the bookies:
// markers are deleted oldest first, and the newest that is on the bookies is always left.
func listMarkers(ctx context.Context, store metadata.Store, era uint64) (markers []marker, _ error) {
	const attempts = 3
	var empty []uint64
	for range attempts {
		generations, err := listGenerations(ctx, store)
		if err != nil {
			return nil, err
		}
		generations = slices.DeleteFunc(generations, func(generation uint64) bool { return generation < era })
		var listed []marker
		for _, generation := range generations {
			if listed, err = listMarkersOf(ctx, store, generation); err != nil {
				return nil, err
			}
			// A deletion between two listings would leave a gap, which looks like a rollback. It has taken the earlier markers too.
			if len(listed) > 0 && listed[0].Index > 0 {
				markers = nil
			}
			markers = append(markers, listed...)
		}
		// The last directory is empty only if a later generation has begun since the directories were listed.
		if len(generations) == 0 || len(listed) > 0 {
			return markers, nil
		}
		markers, empty = nil, append(empty, generations[len(generations)-1])
	}
	// If it is the same one each time, its markers were removed by hand.
	if len(slices.Compact(empty)) == 1 {
		return nil, nil
	}
	return nil, errOvertaken
}

// deleteMarkers deletes those before a position, and the directories that this empties. If it meets
// another client's deletions it leaves the rest to the next call.
func deleteMarkers(ctx context.Context, store metadata.Store, before Position) error {
	const deletionsInCommit = 512
	generations, err := listGenerations(ctx, store)
	if err != nil {
		return err
	}
	var ops []metadata.Op
	for _, generation := range generations {
		markers, err := listMarkersOf(ctx, store, generation)
		if err != nil {
			return err
		}
		for _, m := range markers {
			if m.Before(before) {
				ops = append(ops, metadata.Delete(m.path(), metadata.AnyVersion))
			}
		}
		if generation < before.Generation {
			ops = append(ops, metadata.Delete(directoryOf(generation), metadata.AnyVersion))
		}
	}
	for part := range slices.Chunk(ops, deletionsInCommit) {
		if _, err := store.Commit(ctx, part...); errors.Is(err, metadata.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}
