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
		file = countingFile{file, c.written}
	}
	return file, err
}

type countingFile struct {
	vfs.File
	written *atomic.Int64
}

func (c countingFile) Write(p []byte) (int, error) {
	c.written.Add(int64(len(p)))
	return c.File.Write(p)
}

func TestEntriesThatLieSideBySideAreNotCopied(t *testing.T) {
	var written atomic.Int64
	f := startOnDisk(t, countingFS{vfs.Default, &written}, t.TempDir(), nil)
	memory := []byte{0}
	for _, e := range sized(1000, idsBelow(500)...) {
		memory = append(memory, e.Raw...)
	}
	entries, err := entry.DecodeAll(nil, memory[1:], 1)
	f.NoError(err)
	f.do(Op{Kind: Add, Ledger: 1, Entries: entries})
	f.holds(idsBelow(500)...)
	f.NoError(f.Close())
	f.Positive(written.Load(), "the table's index")
	f.Less(written.Load(), int64(len(memory)/10))
}

func TestRunsReadBackHoweverTheirEntriesLieInMemory(t *testing.T) {
	s, random := newScript(t, 0, vfs.Default, t.TempDir()), rand.New(rand.NewPCG(1, 1))
	require.NoError(t, s.run("V0 a1 a2 a3", func() {}))
	for range 12 {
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
}
