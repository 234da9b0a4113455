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

// markersPath is the parent of the markers. Each generation has its own directory below it, because
// ZooKeeper's sequence numbers within a directory have only 31 bits.
const markersPath = "/journal"

// marker identifies the node that holds a transaction until the bookies do. The node's name includes the
// transaction's token, so a delayed deletion cannot remove another marker that took the same position after a
// rollback.
type marker struct {
	Position
	// token is a random, non-zero number that tells the transaction from any other at the same position.
	token uint64
	// previous is the token of the preceding marker in the generation, or 0 if that token is not known.
	previous uint64
}

// isLinked reports whether the marker's predecessor is known. The first marker of a generation needs none.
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

// markerOf returns the marker that a createMarker operation made, given that operation's result.
func markerOf(generation uint64, result metadata.Result) marker {
	m, _ := parseMarker(generation, path.Base(result.Path))
	return m
}

// newEntry returns a journal entry with a fresh token, and with what ops write to or delete from journalled
// records.
func newEntry(ops []metadata.Op) *recordsv1.JournalEntry {
	entry := &recordsv1.JournalEntry{FormatVersion: cluster.Format2, Token: rand.Uint64() | 1, UnixMs: time.Now().UnixMilli()}
	for _, op := range ops {
		if changesJournalled(op) {
			entry.Nodes = append(entry.Nodes, &recordsv1.NodeImage{Path: op.Path, Data: op.Data, Absent: op.Kind == metadata.OpDelete})
		}
	}
	return entry
}

// createMarker returns the operation that appends entry to a generation. The metadata store assigns its
// index.
func createMarker(generation uint64, entry *recordsv1.JournalEntry) metadata.Op {
	op := metadata.Create(fmt.Sprintf("%s/%016x-", directoryOf(generation), entry.Token), cluster.Encode(entry))
	op.Sequential = true
	return op
}

// listGenerations returns the generations that have a directory of markers, in ascending order.
func listGenerations(ctx context.Context, store metadata.Store) ([]uint64, error) {
	names, err := store.Children(ctx, markersPath)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil, nil
	}
	var generations []uint64
	for _, name := range names {
		if generation, err := strconv.ParseUint(name, 10, 64); err == nil {
			generations = append(generations, generation)
		}
	}
	slices.Sort(generations)
	return generations, err
}

// listMarkersOf returns one generation's markers in order, each but the first linked to its predecessor.
func listMarkersOf(ctx context.Context, store metadata.Store, generation uint64) ([]marker, error) {
	names, err := store.Children(ctx, directoryOf(generation))
	if errors.Is(err, metadata.ErrNotFound) {
		return nil, nil
	}
	var markers []marker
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

// listMarkers returns the markers of an era, in order. Every transaction before the first of them is already
// on the bookies: markers are deleted oldest first, and only those before a transaction that is stored.
func listMarkers(ctx context.Context, store metadata.Store, era uint64) ([]marker, error) {
	const attempts = 3
	var foundEmpty []uint64
	for range attempts {
		generations, err := listGenerations(ctx, store)
		if err != nil {
			return nil, err
		}
		generations = slices.DeleteFunc(generations, func(generation uint64) bool { return generation < era })

		var markers, listed []marker
		for _, generation := range generations {
			listed, err = listMarkersOf(ctx, store, generation)
			if err != nil {
				return nil, err
			}
			// If this generation's first markers are deleted, so are those of all earlier generations,
			// perhaps since they were listed. Keeping them would leave a hole in the list, which looks like a
			// rollback.
			if len(listed) > 0 && listed[0].Index > 0 {
				markers = nil
			}
			markers = append(markers, listed...)
		}
		if len(generations) == 0 || len(listed) > 0 {
			return markers, nil
		}
		// The newest directory was empty, so a later generation has begun since the directories were listed.
		foundEmpty = append(foundEmpty, generations[len(generations)-1])
	}

	// If the same directory was the newest and empty every time, someone has removed its markers by hand.
	if len(slices.Compact(foundEmpty)) == 1 {
		return nil, nil
	}
	return nil, errStateKeepsChanging
}

// deleteMarkers deletes the markers before a position, and the directories of earlier generations. If another
// client has deleted one of them first, it stops without an error and leaves the rest to a later call.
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

	for batch := range slices.Chunk(ops, deletionsInCommit) {
		if _, err := store.Commit(ctx, batch...); errors.Is(err, metadata.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}
