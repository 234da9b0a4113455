package engine

import (
	"log/slog"
	"math"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

func TestALackOfDescriptorsIsNoDamage(t *testing.T) {
	for _, pattern := range []string{"/bookie/store/*.sst", "/bookie/store/*.blob", "/bookie/tables/store/*.sst"} {
		var exhausted atomic.Bool
		files := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if matches, _ := filepath.Match(pattern, op.Path); matches && exhausted.Load() && op.Kind == errorfs.OpOpen {
				return syscall.EMFILE
			}
			return nil
		}))
		e, err := Open("/bookie", files, 0, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		require.NoError(t, e.Start(&recordsv1.DirectoryIdentity{FormatVersion: 1, Incarnation: 1}))
		inTable := strings.Contains(pattern, TablesName)
		if inTable {
			_, err = e.Do(t.Context(), toFormat2)
			require.NoError(t, err)
		}
		encoded := (&entry.Entry{Ledger: 1, LAC: -1, End: 2000, Payload: make([]byte, 2000)}).AppendTo(nil)
		entries, err := entry.DecodeAll(nil, encoded, 1)
		require.NoError(t, err)
		_, err = e.Do(t.Context(), Op{Kind: Add, Ledger: 1, Entries: entries})
		require.NoError(t, err)
		require.NoError(t, e.doUpkeep(e.finishTables))
		exhausted.Store(true)
		require.NoError(t, e.dir.DB.Flush())

		query := Query{Ledger: 1, Last: math.MaxInt64, MaxBytes: 1 << 20}
		_, err = e.Read(query)
		require.True(t, pebbledir.IsEnvironmental(err), "%s: %v", pattern, err)
		found, err := e.Inspect(t.Context(), 1, 0, 0, 0, func(from int64) int64 { return from })
		require.True(t, pebbledir.IsEnvironmental(err), "%s: %v", pattern, err)
		require.Empty(t, found.Faults)
		exhausted.Store(false)
		result, err := e.Read(query)
		require.NoError(t, err)
		require.Equal(t, encoded, result.Entries)
		require.NoError(t, e.Close())
	}
}
