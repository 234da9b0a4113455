package engine

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/pebbledir"
)

func TestIngestionReadsBackOnlyEntriesThatAreTooLargeToKeep(t *testing.T) {
	for size, wantReads := range map[int]bool{100: false, 64 << 10: false, 2 * endBytes: true} {
		var reads atomic.Int64
		e, err := openAndStart(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileReadAt && strings.Contains(op.Path, stagingName) {
				reads.Add(1)
			}
			return nil
		})), "/bookie")
		require.NoError(t, err)
		f, ids := fixture{Assertions: require.New(t), Engine: e, t: t}, make([]int64, 2*ingestBytes/size)
		for i := range ids {
			ids[i] = int64(i)
		}
		f.do(Op{Kind: Add, Ledger: 1, Entries: sized(size, ids...)})
		f.EqualValues(1, f.dir.DB.Metrics().Ingest.Count)
		f.Equal(wantReads, reads.Load() > 0, "entries of %d bytes", size)
		f.holds(ids...)
		for path := range f.staging.ends.Range {
			t.Errorf("the ends of %s are still held", path)
		}
		f.NoError(e.Close())
	}
}

// The footer of stagedFormat has no checksum of its own.
func TestDamagedFilesWithAFlipInAnIngestedFooter(t *testing.T) {
	t.Parallel()
	const footerBytes, versionFromEnd = 53, 11
	s, scratch := newScript(t, 0, vfs.Default, t.TempDir()), filepath.Join(t.TempDir(), "copy")
	require.NoError(t, errors.Join(s.run("I1", func() {}), s.engine.Close()))
	tables, err := filepath.Glob(filepath.Join(s.dir, pebbledir.StoreName, "*.sst"))
	require.NoError(t, err)
	require.Len(t, tables, 1)
	content, err := os.ReadFile(tables[0])
	require.NoError(t, err)
	noticed := 0
	for bit := range 8 * footerBytes {
		if bit/8 != versionFromEnd && bit%9 != 0 {
			continue
		}
		damaged := slices.Clone(content)
		damaged[len(damaged)-1-bit/8] ^= 1 << (bit % 8)
		require.NoError(t, errors.Join(os.RemoveAll(scratch), os.CopyFS(scratch, os.DirFS(s.dir))))
		require.NoError(t, os.WriteFile(scratch+strings.TrimPrefix(tables[0], s.dir), damaged, 0o600))
		if s.judge(vfs.Default, scratch, "a footer") != nil {
			noticed++
		}
	}
	require.Greater(t, noticed, 8, "the version's low byte alone has that many bits")
}
