package partition

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sort"

	"github.com/daybook-storage/daybook/internal/kafka/batch"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/tier2"
)

const (
	// indexEntryBytes is the encoded size of an indexEntry.
	indexEntryBytes = 40
	// searchBlockEntries is the number of index entries at which a binary search stops halving, and reads
	// them all at once.
	searchBlockEntries = 1024
	// maxPendingEntries bounds the index entries that wait in memory to be stored.
	maxPendingEntries = 4 * searchBlockEntries
)

// boundary is a point between two batches of a partition. The index stores some boundaries as its entries,
// and from one entry to the next the fields ascend, so the index can be searched by any of them.
type boundary struct {
	// Offset and Position are those of the batch that follows the boundary.
	Offset, Position int64
	// MaxTimestamp is the latest timestamp of any record before the boundary.
	MaxTimestamp int64
	// ArrivedMs is a Unix time by which all those records had arrived. Only index entries have it.
	ArrivedMs int64
}

// after returns the boundary at the end of b, a batch that begins at start.
func (start boundary) after(b batch.Batch) boundary {
	return boundary{
		Offset:       b.Offset() + b.Count(),
		Position:     start.Position + int64(len(b)),
		MaxTimestamp: max(start.MaxTimestamp, b.MaxTimestamp()),
	}
}

// indexEntry is the stored form of a boundary: five big-endian 8-byte numbers.
type indexEntry struct {
	FormatVersion int64
	Boundary      boundary
}

// index describes the index segment as it was at one moment. It is a value, so a reader can search a copy
// without a lock. An entry describes only durable batches, and so stays true whichever leader stored it.
type index struct {
	segment segment.Segment
	// The segment holds the entries numbered from first up to, but not including, end. Entry n is at position
	// n*indexEntryBytes.
	first, end int64
	// last is the entry numbered end-1, or zero if the index is empty.
	last boundary
}

func openIndex(ctx context.Context, s segment.Segment) (index, error) {
	x := index{segment: s, first: s.Info.StartOffset / indexEntryBytes, end: s.Info.Length / indexEntryBytes}
	if x.first == x.end {
		return x, nil
	}
	entries, err := x.read(ctx, x.end-1, x.end)
	if err == nil {
		x.last = entries[0]
	}
	return x, err
}

// observeIndex opens the index without taking it over. A missing segment counts as an empty index, since a
// small partition has none.
func observeIndex(ctx context.Context, store *storageledger.Store, name string) (index, error) {
	s, err := segment.Observe(ctx, store, name)
	if errors.Is(err, tier2.ErrNotFound) {
		return index{}, nil
	} else if err != nil {
		return index{}, err
	}
	return openIndex(ctx, s)
}

// read returns the entries numbered from from up to, but not including, to.
func (x index) read(ctx context.Context, from, to int64) ([]boundary, error) {
	data, err := x.segment.Read(ctx, from*indexEntryBytes, to*indexEntryBytes)
	if err != nil {
		return nil, err
	}
	stored := make([]indexEntry, to-from)
	_, _ = binary.Decode(data, binary.BigEndian, stored) // cannot fail: the lengths match

	entries := make([]boundary, to-from)
	for i, s := range stored {
		if s.FormatVersion != segment.FormatVersion {
			return nil, x.segment.Corrupt("an index entry has format %d", s.FormatVersion)
		}
		entries[i] = s.Boundary
	}
	return entries, nil
}

// appendEntries stores those of the entries that lie past the index's last entry, and returns the extended
// index.
func (x index) appendEntries(ctx context.Context, entries []boundary) (index, error) {
	next := x
	var data []byte
	for _, entry := range entries {
		if entry.Position <= next.last.Position {
			continue
		}
		// Arrival times must ascend, even if this leader's clock is behind the previous leader's.
		entry.ArrivedMs = max(entry.ArrivedMs, next.last.ArrivedMs)
		data, _ = binary.Append(data, binary.BigEndian, indexEntry{segment.FormatVersion, entry}) // cannot fail: its size is fixed
		next.last = entry
		next.end++
	}
	if len(data) == 0 {
		return x, nil
	}
	return next, x.segment.Write(ctx, x.end*indexEntryBytes, data)
}

// search does a binary search of the index. The function before must return true for the entries up to some
// point, and false for the rest. search returns the entries on either side of that point: below is the last for
// which it is true, and above the first for which it is false. number is above's number in the index.
//
// below or above is zero if there is no such entry. Both are zero if an operator has deleted the index.
func (x index) search(ctx context.Context, before func(boundary) bool) (number int64, below, above boundary, err error) {
	if x.first == x.end || before(x.last) {
		return x.end, x.last, boundary{}, nil
	}

	low, high := x.first, x.end-1
	above = x.last
	for low < high {
		from, to := low, high
		if high-low > searchBlockEntries {
			from = (low + high) / 2
			to = from + 1
		}
		entries, err := x.read(ctx, from, to)
		if errors.Is(err, tier2.ErrNotFound) {
			return 0, boundary{}, boundary{}, nil
		} else if err != nil {
			return 0, boundary{}, boundary{}, err
		}
		n := sort.Search(len(entries), func(i int) bool { return !before(entries[i]) })
		if n > 0 {
			low = from + int64(n)
			below = entries[n-1]
		}
		if n < len(entries) {
			high = from + int64(n)
			above = entries[n]
		}
	}
	return low, below, above, nil
}

// hints remembers the latest maxHints boundaries at which a consumer is likely to fetch next, so that such a
// fetch needs no index search. Only their Offset and Position are reliable.
type hints struct{ ring []boundary }

const maxHints = 32

func (h *hints) add(at boundary) {
	if len(h.ring) == maxHints {
		h.ring = slices.Delete(h.ring, 0, 1)
	}
	h.ring = append(h.ring, at)
}
