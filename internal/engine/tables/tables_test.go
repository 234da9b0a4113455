package tables

import (
	"bytes"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/engine/directio"
	"github.com/daybook-storage/daybook/test/harness"
)

func open(t *testing.T, files vfs.FS, path string, file *File) *Store {
	s, err := Open(Config{Path: path, FS: files, FileOf: func(ID) (File, error) { return *file, nil }, Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// writeGroup adds values in one or two pieces, or lends them, and syncs them.
func writeGroup(t *testing.T, w *Writer, values ...[]byte) (places []Place) {
	for i, value := range values {
		if i%3 == 2 {
			places = append(places, w.Lend(value, crc32.Checksum(value, castagnoli)))
		} else {
			places = append(places, w.Add(slices.Collect(slices.Chunk(value, len(value)/(1+i%3)+1))...))
		}
	}
	require.NoError(t, w.Sync())
	return places
}

func upcoming(places []Place) func(int) Place {
	return func(n int) Place {
		if n < len(places) {
			return places[n]
		}
		return Place{}
	}
}

func TestPlacesHoldTheirBytesInEveryStateOfATable(t *testing.T) {
	var file File
	s, random := open(t, vfs.Default, t.TempDir(), &file), rand.New(rand.NewPCG(1, 1))
	w, err := s.Create(7)
	require.NoError(t, err)
	var values [][]byte
	var places []Place
	for range 40 {
		group := make([][]byte, 1+random.IntN(8))
		for i := range group {
			start := random.IntN(directio.SectorBytes)
			group[i] = harness.RandomBytes(byte(i), start+1+random.IntN(1<<random.IntN(22)))[start:]
		}
		values, places = append(values, group...), append(places, writeGroup(t, w, group...)...)
	}
	check := func(state string) {
		reader := s.NewReader()
		defer reader.Close()
		for i, place := range places {
			got, err := reader.Read(place, upcoming(places[i:]))
			require.True(t, err == nil && bytes.Equal(values[i], got), "%s, place %d: %v", state, i, err)

			_, end := place.Cut(place.Size / 3)
			got, err = reader.Read(end, upcoming(nil))
			require.True(t, err == nil && bytes.Equal(values[i][place.Size/3:], got), "%s, end of place %d: %v", state, i, err)
		}
	}
	check("open")
	ingested, err := s.Ingest(w)
	require.NoError(t, err)
	check("by key")
	file = ingested
	require.FileExists(t, s.path(7, file))
	check("by file")

	require.NoError(t, s.Drop(7))
	require.Zero(t, s.Ingested())
	require.NoError(t, s.Drop(7))
}

func TestValueThatIsReadByKeyIsLoadedOnceForAllItsRuns(t *testing.T) {
	var reads atomic.Int64
	s := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileReadAt {
			reads.Add(1)
		}
		return nil
	})), "/tables", new(File))
	ingest := func(id ID, value []byte) Place {
		w, err := s.Create(id)
		require.NoError(t, err)
		place := w.Lend(value, crc32.Checksum(value, castagnoli))
		require.NoError(t, w.Sync())
		_, err = s.Ingest(w)
		require.NoError(t, err)
		return place
	}
	value := harness.RandomBytes(1, 2<<20)
	rest, other := ingest(7, value), ingest(8, []byte("other"))

	reader := s.NewReader()
	defer reader.Close()
	reads.Store(0)
	for want := range slices.Chunk(value, 32<<10) {
		var place Place
		place, rest = rest.Cut(uint32(len(want)))
		got, err := reader.Read(place, upcoming(nil))
		require.True(t, err == nil && bytes.Equal(want, got), "%v", err)
	}
	require.Less(t, reads.Load(), int64(10))

	got, err := reader.Read(other, upcoming(nil))
	require.NoError(t, err)
	require.Equal(t, "other", string(got), "the same position in another table")
	rest.Size = 1
	_, err = reader.Read(rest, upcoming(nil))
	require.ErrorIs(t, err, fs.ErrNotExist, "past the table's end")
}

func TestNoSectorWithSyncedBytesIsWrittenAgain(t *testing.T) {
	memory := vfs.NewCrashableMem()
	w, err := open(t, memory, "/tables", new(File)).Create(7)
	require.NoError(t, err)
	defer w.Abandon()
	var end uint32
	for size := 3900; size < 4200; size += 7 {
		value := harness.RandomBytes(1, size+size%2*directio.LeastLoanBytes)
		place := w.Lend(value, crc32.Checksum(value, castagnoli))
		require.NoError(t, w.Sync())
		require.GreaterOrEqual(t, place.Offset, (end+directio.SectorBytes-1)/directio.SectorBytes*directio.SectorBytes)
		end = place.Offset + place.Size

		reader := open(t, memory.CrashClone(vfs.CrashCloneCfg{}), "/tables", new(File)).NewReader()
		got, err := reader.Read(place, upcoming(nil))
		require.True(t, err == nil && bytes.Equal(value, got), "%v", err)
		reader.Close()
	}
}

func TestNearPlacesShareATransferAndABadSectorHidesNoOther(t *testing.T) {
	reads, failNext := 0, false
	s := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileReadAt {
			if reads++; failNext {
				failNext = false
				return syscall.EIO
			}
		}
		return nil
	})), "/tables", new(File))
	w, err := s.Create(7)
	require.NoError(t, err)
	defer w.Abandon()
	value := harness.RandomBytes(1, valueBytes)
	places := slices.Concat(writeGroup(t, w, value, value), writeGroup(t, w, value, value, value))
	places = slices.Delete(places, 3, 4)

	for fails, want := range map[bool]int{false: 2, true: 4} {
		reader := s.NewReader()
		reads, failNext = 0, fails
		for i, place := range places {
			got, err := reader.Read(place, upcoming(places[i:]))
			require.True(t, err == nil && bytes.Equal(value, got), "%v", err)
		}
		reader.Close()
		require.Equal(t, want, reads)
	}
}
