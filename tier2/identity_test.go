package tier2_test

import (
	"testing"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

// reuseIDs writes a segment through the first node, and takes the metadata back to before it. Then it writes another
// through the second, which gets the same ids. Their ledgers lie on different bookies, so that both can be written.
func reuseIDs(t *testing.T, finish func(fixture, int, tier2.Handle)) (fixture, tier2.Handle) {
	t.Parallel()
	c, pools := inproc.Start(t, 0), []string{"a", "b"}
	for _, pool := range pools {
		n := c.Add()
		n.Config.Pool = pool
		n.Start()
	}
	f, rollBack := newFixture(t, c), c.SaveRecords()
	var handle tier2.Handle
	var ledgers []uint64
	for client, data := range []string{"old data", "the new data"} {
		rollBack()
		var err error
		handle, err = f.clients[client].Create(f.ctx, data, tier2.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}, Pool: pools[client]})
		f.NoError(err)
		f.append(client, handle, data)
		finish(f, client, handle)
		f.holds(client, handle, data)
		ledgers = append(ledgers, f.IDs(cluster.Ledgers)...)
	}
	f.Equal([]uint64{ledgers[0], ledgers[0]}, ledgers)
	return f, handle
}

func TestCachedReaderIsNotUsedForAnotherLedgerWithItsID(t *testing.T) {
	f, handle := reuseIDs(t, func(f fixture, client int, handle tier2.Handle) { f.NoError(f.clients[client].Seal(f.ctx, handle)) })
	f.holds(0, handle, "the new data")
}

func TestHeldTailDoesNotSpeakForAnotherLedgerWithItsID(t *testing.T) {
	f, handle := reuseIDs(t, func(fixture, int, tier2.Handle) {})
	f.holds(0, handle, "the new data")
	f.NotNil(f.head(handle).Tail, "its real holder has answered")
}

func TestHeadHasFormat2OnceItNamesAnIdentity(t *testing.T) {
	t.Parallel()
	f := newFixture(t, inproc.StartAtFormat1(t, 3))
	target := f.create("target", tier2.CreateOptions{RolloverBytes: 1}, "a", "b")
	f.EqualValues(cluster.Format1, f.head(target).FormatVersion)
	f.MoveToLatestFormat()
	source := f.create("source", tier2.CreateOptions{}, "c")
	f.EqualValues(cluster.Format2, f.head(source).FormatVersion)
	f.NoError(f.clients[0].Seal(f.ctx, source))
	f.NoError(f.clients[0].Concat(f.ctx, target, source))
	f.EqualValues(cluster.Format2, f.head(target).FormatVersion)
	f.holds(1, target, "abc")
	f.NoError(f.clients[0].Delete(f.ctx, target))
	f.Audit()
}
