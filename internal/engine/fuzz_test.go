package engine

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/engine/tables"
)

func FuzzStoredValues(f *testing.F) {
	for _, value := range [][]byte{
		nil, State{Fenced: true, LAC: 300}.encode(), State{Fenced: true, TrimmedBefore: 7}.encode(),
		State{Deleted: true}.encode(), State{Identity: 5, LAC: 3}.encode(), State{Identity: 5, Deleted: true}.encode(), progress{format: 2, commit: 9}.encode(),
	} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		var state, again State
		if state.decode(value) == nil {
			require.NoError(t, again.decode(state.encode()))
			require.Equal(t, state, again)
		}
		if p := (progress{}); p.decode(value) == nil {
			require.Equal(t, value, p.encode())
		}
	})
}

func FuzzRun(f *testing.F) {
	run := sized(10, 3, 4, 7)
	f.Add(encoded(run), int64(3), int64(7), run[2].End)
	f.Fuzz(func(t *testing.T, value []byte, first, last, end int64) {
		bounds := runBounds{first, last, end}
		require.Equal(t, bounds, boundsOf(bounds.key(runPrefix, 1)))
		entries, err := decodeRun(nil, value, 1, bounds)
		if err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
			return
		}
		require.Equal(t, value, encoded(entries))
		require.Equal(t, last, entries[len(entries)-1].ID)
	})
}

var placedRuns = []run{
	{runBounds: runBounds{0, 3, 400}, place: tables.Place{Table: 9, Position: 10, Offset: 50, Size: 460}},
	{runBounds: runBounds{6, 6, 700}, place: tables.Place{Table: 9, Position: 5, Offset: 20, Size: 115}},
}

func FuzzIndexRow(f *testing.F) {
	f.Add(encodeRow(placedRuns), int64(0), int64(6), int64(700))
	f.Fuzz(func(t *testing.T, value []byte, first, last, end int64) {
		row, err := decodeRow(nil, value, runBounds{first, last, end})
		if err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
			return
		}
		again, err := decodeRow(nil, encodeRow(row), runBounds{first, last, end})
		require.NoError(t, err)
		require.Equal(t, row, again)
	})
}

func FuzzPendingRecord(f *testing.F) {
	var b batch
	b.notePending(1<<63, 5, append(heldRuns(sized(10, 0, 1)), placedRuns[1]))
	b.noteSettled(1<<63, 1)
	f.Add(b.record)
	f.Fuzz(func(t *testing.T, record []byte) {
		pending := pendingRuns{ledgers: map[uint64]*pendingLedger{}}
		if err := pending.replay(record); err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
		}
		count := 0
		for _, l := range pending.ledgers {
			require.NotEmpty(t, l.runs)
			count += len(l.runs)
		}
		require.EqualValues(t, count, pending.runs.Load())
	})
}
