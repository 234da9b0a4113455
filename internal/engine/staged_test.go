package engine

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"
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
		for path := range f.staging.tables.Range {
			t.Errorf("the ends of %s are still held", path)
		}
		f.NoError(e.Close())
	}
}
