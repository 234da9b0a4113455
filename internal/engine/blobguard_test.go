package engine

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/test/harness"
)

func TestOnlyAnIntactBlobFileIsRewritten(t *testing.T) {
	t.Parallel()
	for _, damaged := range []bool{false, true} {
		t.Run(fmt.Sprint("damaged=", damaged), func(t *testing.T) {
			t.Parallel()
			dir, logged := t.TempDir(), &harness.Process{}
			e, err := Open(dir, vfs.Default, 0, slog.New(slog.NewTextHandler(logged, nil)))
			require.NoError(t, err)
			defer func() { require.NoError(t, e.Close()) }()
			f := fixture{Assertions: require.New(t), Engine: e, t: t}
			f.NoError(e.Start(&recordsv1.DirectoryIdentity{FormatVersion: 1, Incarnation: 1}))
			f.do(Op{Kind: Add, Ledger: 1, Entries: sized(runBytes, 0, 1, 2, 3, 4, 5, 6, 7)})
			f.NoError(e.dir.DB.Flush())
			blobs := func() []string {
				names, _ := filepath.Glob(filepath.Join(dir, pebbledir.StoreName, "*"+blobSuffix))
				return names
			}
			original := blobs()[0]
			if damaged {
				content, err := os.ReadFile(original)
				f.NoError(err)
				content[len(content)-runBytes/2]++
				f.NoError(os.WriteFile(original, content, 0o600))
			}
			f.do(Op{Kind: Trim, Ledger: 1, Before: 4})
			f.NoError(e.dir.DB.Compact(t.Context(), []byte{runPrefix}, []byte{runPrefix + 1}, false))

			harness.Await(t, "the rewrite has ended", func() bool {
				// Pebble looks for work after a flush.
				f.do(Op{Kind: AdvanceLAC, Ledger: 2, LAC: time.Now().Unix()})
				f.NoError(e.dir.DB.Flush())
				return strings.Contains(logged.Output(), ErrCorrupt.Error()) || !slices.Contains(blobs(), original)
			})
			if damaged {
				f.Equal(1, strings.Count(logged.Output(), "cannot free the space of deleted entries that share"))
				f.holds(4, 5, 6)
			} else {
				f.holds(4, 5, 6, 7)
			}
		})
	}
}
