package tier1_test

import (
	"testing"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
)

func TestHeadHasFormat2OnceItNamesAnIdentity(t *testing.T) {
	t.Parallel()
	f := newFixture(t, inproc.StartAtFormat1(t, 3))
	log := f.open(0, tier1.OpenOptions{RolloverBytes: 1}, "a", "b")
	f.EqualValues(cluster.Format1, f.head().FormatVersion)
	f.MoveToLatestFormat()
	_, err := log.Append(f.ctx, []byte("c"))
	f.NoError(err)
	f.EqualValues(cluster.Format2, f.head().FormatVersion)
	f.holds(1, 1, "a", "b", "c")
}
