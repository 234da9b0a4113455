package engine

import (
	"testing"

	"github.com/stretchr/testify/require"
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
	f.Add(appendRun(nil, run), int64(3), int64(7), run[2].End)
	f.Fuzz(func(t *testing.T, value []byte, first, last, end int64) {
		bounds := runBounds{first, last, end}
		require.Equal(t, bounds, boundsOf(bounds.key(1)))
		entries, err := decodeRun(nil, value, 1, bounds)
		if err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
			return
		}
		require.Equal(t, value, appendRun(nil, entries))
		require.Equal(t, last, entries[len(entries)-1].ID)
	})
}
