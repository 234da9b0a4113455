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
	markBytes = 40
	// blockMarks is where a search stops halving, and reads what is left.
	blockMarks = 1024
)

// mark is a place between two batches. Each field ascends along a partition.
type mark struct {
	Offset, Position int64
	// No record before it has a later timestamp than MaxTimestamp, or arrived after ArrivedMs.
	MaxTimestamp, ArrivedMs int64
}

// after returns the place after b, which begins at m.
func (m mark) after(b batch.Batch) mark {
	return mark{Offset: b.Offset() + b.Count(), Position: m.Position + int64(len(b)), MaxTimestamp: max(m.MaxTimestamp, b.MaxTimestamp())}
}

type storedMark struct {
	FormatVersion int64
	Mark          mark
}

// index is a segment of marks, as it was at some moment. A mark is a fact about durable batches, whichever leader stored it.
type index struct {
	segment segment.Segment
	// It has the marks from first up to end, numbered by their place in the segment.
	first, end int64
	last       mark
}

func openIndex(ctx context.Context, s segment.Segment) (index, error) {
	x := index{segment: s, first: s.Info.StartOffset / markBytes, end: s.Info.Length / markBytes}
	if x.first == x.end {
		return x, nil
	}
	marks, err := x.read(ctx, x.end-1, x.end)
	if err == nil {
		x.last = marks[0]
	}
	return x, err
}

// observeIndex takes a missing segment for an empty one: a small partition has none.
func observeIndex(ctx context.Context, store *storageledger.Store, name string) (index, error) {
	s, err := segment.Observe(ctx, store, name)
	if errors.Is(err, tier2.ErrNotFound) {
		return index{}, nil
	} else if err != nil {
		return index{}, err
	}
	return openIndex(ctx, s)
}

func (x index) read(ctx context.Context, from, to int64) ([]mark, error) {
	data, err := x.segment.Read(ctx, from*markBytes, to*markBytes)
	if err != nil {
		return nil, err
	}
	stored, marks := make([]storedMark, to-from), make([]mark, to-from)
	_, _ = binary.Decode(data, binary.BigEndian, stored) // the lengths match
	for i, s := range stored {
		if marks[i] = s.Mark; s.FormatVersion != segment.FormatVersion {
			return nil, x.segment.Corrupt("a mark has format %d", s.FormatVersion)
		}
	}
	return marks, nil
}

// with stores those of marks that lie past its last.
func (x index) with(ctx context.Context, marks []mark) (index, error) {
	next := x
	var data []byte
	for _, m := range marks {
		if m.Position > next.last.Position {
			m.ArrivedMs = max(m.ArrivedMs, next.last.ArrivedMs)
			data, _ = binary.Append(data, binary.BigEndian, storedMark{segment.FormatVersion, m}) // its size is fixed
			next.last, next.end = m, next.end+1
		}
	}
	if len(data) == 0 {
		return x, nil
	}
	return next, x.segment.Write(ctx, x.end*markBytes, data)
}

// search returns how many marks are before, which holds for the first ones only, and the marks on either side of that place.
// A side that has none gets the zero mark, and so do both once an operator has deleted the index.
func (x index) search(ctx context.Context, before func(mark) bool) (place int64, below, above mark, _ error) {
	if x.first == x.end || before(x.last) {
		return x.end, x.last, mark{}, nil
	}
	low, high, above := x.first, x.end-1, x.last
	for low < high {
		from, to := low, high
		if high-low > blockMarks {
			from = (low + high) / 2
			to = from + 1
		}
		marks, err := x.read(ctx, from, to)
		if errors.Is(err, tier2.ErrNotFound) {
			return 0, mark{}, mark{}, nil
		} else if err != nil {
			return 0, mark{}, mark{}, err
		}
		n := sort.Search(len(marks), func(i int) bool { return !before(marks[i]) })
		if n > 0 {
			low, below = from+int64(n), marks[n-1]
		}
		if n < len(marks) {
			high, above = from+int64(n), marks[n]
		}
	}
	return low, below, above, nil
}

// hints are the latest places at which batches were stored and reads ended. They have only an offset and a position.
type hints struct{ ring []mark }

const maxHints = 32

func (h *hints) add(m mark) {
	if len(h.ring) == maxHints {
		h.ring = slices.Delete(h.ring, 0, 1)
	}
	h.ring = append(h.ring, m)
}
