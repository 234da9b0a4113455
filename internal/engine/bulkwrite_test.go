package engine

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/entry"
)

// countingFS counts the bytes that pass through the Write method of tables' files.
type countingFS struct {
	vfs.FS
	written *atomic.Int64
}

func (c countingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := c.FS.Create(name, category)
	if err == nil && filepath.Base(filepath.Dir(name)) == "open" {
		file = countingFile{file, c}
	}
	return file, err
}

type countingFile struct {
	vfs.File
	files countingFS
}

func (c countingFile) Write(p []byte) (int, error) {
	c.files.written.Add(int64(len(p)))
	return c.File.Write(p)
}

// sideBySide returns entries of ledger 1 that share their memory, and its size.
func sideBySide(t *testing.T, size int, ids []int64) ([]entry.Entry, int64) {
	memory := []byte{0}
	for _, e := range sized(size, ids...) {
		memory = append(memory, e.Raw...)
	}
	entries, err := entry.DecodeAll(nil, memory[1:], 1)
	require.NoError(t, err)
	return entries, int64(len(memory))
}

func TestEntriesThatLieSideBySideAreNotCopied(t *testing.T) {
	var written atomic.Int64
	f := startOnDisk(t, countingFS{FS: vfs.Default, written: &written}, t.TempDir(), nil)
	entries, size := sideBySide(t, 1000, idsBelow(1000))
	f.do(Op{Kind: Add, Ledger: 1, Entries: entries})
	f.holds(idsBelow(1000)...)
	f.NoError(f.Close())
	f.Positive(written.Load(), "the table's index")
	f.Less(written.Load(), size/5, "the span's ends")
}

func TestRunsReadBackHoweverTheirEntriesLieInMemory(t *testing.T) {
	s, random := newScript(t, 0, vfs.Default, t.TempDir()), rand.New(rand.NewPCG(1, 1))
	require.NoError(t, s.run("V0 a1 a2 a3", func() {}))
	for range 20 {
		var ops []Op
		memory := make([]byte, 0, 16<<20)
		for range 1 + random.IntN(5) {
			op := Op{Kind: Add, Ledger: 1 + random.Uint64N(3)}
			size, gaps := oneOf(random, 1000, 20<<10, 64<<10), oneOf(random, 1, 10, 1000)
			for range 1 + random.IntN(oneOf(random, 40<<10, 2*spanBytes))/size {
				if random.IntN(gaps) == 0 {
					memory = append(memory, 0)
				}
				e, start := s.newEntry(op.Ledger, size), len(memory)
				memory = append(memory, e.Raw...)
				var err error
				op.Entries, err = entry.DecodeAll(op.Entries, memory[start:], op.Ledger)
				require.NoError(t, err)
			}
			ops = append(ops, op)
		}
		request, err := s.engine.SubmitBorrowed(t.Context(), slices.Clone(ops), func() { clear(memory) })
		require.NoError(t, err)
		for i, op := range ops {
			require.NoError(t, s.await(request, i, op))
		}
	}
	require.NoError(t, s.checkOpen(s.engine, "while it runs"))
	require.NoError(t, s.engine.Close())
	require.NoError(t, s.check(vfs.Default, s.dir, "after a restart"))
	checkTablesIn(t, s.dir)
}

// checkTablesIn has Pebble check the checksum of each block of a stopped store's tables.
func checkTablesIn(t *testing.T, dir string) {
	count, err := checkIngestedTables(vfs.Default, dir)
	require.NoError(t, err)
	require.Positive(t, count)
}

func TestLargeAddSharesNoRunWithSmallOnes(t *testing.T) {
	f := start(t)
	large, _ := sideBySide(t, 1000, idsBelow(301)[1:])
	ops := []Op{add(0), {Kind: Add, Ledger: 1, Entries: large}, add(301)}
	request := f.submit(ops...)
	f.NoError(request.Wait(t.Context()))
	runs := f.newCursor(1)
	for _, first := range []int64{0, 1, 301} {
		f.True(runs.seek(first))
		f.Equal(first, runs.bounds().first)
	}
	f.NoError(runs.close())
}

// A duplicate or a refused add can leave a span that begins like a known one, and ends elsewhere.
func TestPartOfAnAddDoesNotGetTheChecksumOfTheWhole(t *testing.T) {
	dir := t.TempDir()
	f := startOnDisk(t, vfs.Default, dir, nil)
	entries, _ := sideBySide(t, 1000, idsBelow(400))
	last := sized(1000, 399)
	f.NoError(f.submit(Op{Kind: Add, Ledger: 1, Entries: last}, Op{Kind: Add, Ledger: 1, Entries: entries}).Wait(t.Context()))
	f.holds(idsBelow(400)...)
	f.NoError(f.Close())
	checkTablesIn(t, dir)
}
