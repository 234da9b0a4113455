package tables

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/test/harness"
)

func TestPebbleReadsAndCompactsAFinishedTable(t *testing.T) {
	s, random := open(t, vfs.Default, t.TempDir(), new(File)), rand.New(rand.NewPCG(1, 1))
	w, err := s.Create(7)
	require.NoError(t, err)
	var added []byte
	// The sizes need varints of every length.
	for _, size := range []int{0, 200, valueBytes - 20, valueBytes, 64 << 10, entry.MaxPayload, 1} {
		for id := range 1 + random.Int64N(3) {
			e := entry.Entry{Ledger: 1, ID: id, LAC: -1, End: int64(size), Payload: harness.RandomBytes(byte(id), size)}
			raw := e.AppendTo(nil)
			w.Add(raw, raw)
			w.Lend(raw, crc32.Checksum(raw, castagnoli))
			added = append(added, bytes.Repeat(raw, 3)...)
		}
		require.NoError(t, w.Sync())
	}
	_, err = s.Ingest(w)
	require.NoError(t, err)

	check := func() {
		require.NoError(t, s.dir.DB.CheckLevels(nil))
		values, err := s.dir.DB.NewIter(nil)
		require.NoError(t, err)
		var stored []byte
		require.True(t, values.First() && len(values.Value()) == 0, "the first value is empty")
		for values.Next() && len(values.Value()) > 0 {
			stored = append(stored, values.Value()...)
			require.Equal(t, key(7, uint32(len(stored))), values.Key())
		}
		require.Equal(t, key(7, uint32(len(stored)+1)), values.Key(), "so is the last")
		require.False(t, values.Next())
		require.NoError(t, values.Close())
		require.True(t, bytes.Equal(added, stored))
	}
	check()
	half, err := s.dir.DB.EstimateDiskUsage(key(7, 0), key(7, uint32(len(added)/2)))
	require.NoError(t, err)
	require.True(t, half >= uint64(len(added)/2) && half <= uint64(w.Size()), "%d of %d bytes", half, w.Size())

	// A compaction reads the table as an upgrade of Pebble's format would.
	require.NoError(t, s.dir.DB.Delete(key(7, 1), pebble.NoSync))
	require.NoError(t, s.dir.DB.Delete(key(7, uint32(len(added)-1)), pebble.NoSync))
	require.NoError(t, s.dir.DB.Compact(t.Context(), keysOf(7).Start, keysOf(7).End, false))
	require.Positive(t, s.dir.DB.Metrics().Total().TableBytesCompacted)
	check()
}
