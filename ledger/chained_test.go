package ledger_test

import (
	"testing"

	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

func inBothFormats(t *testing.T, test func(fixture)) {
	for name, start := range map[string]func(testing.TB, int) *inproc.Cluster{"Format1": inproc.StartAtFormat1, "Format2": inproc.Start} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(fixtureOn(t, start(t, 3)))
		})
	}
}

func TestLedgersOfChainsAreNeitherDeletedNorTrimmed(t *testing.T) {
	inBothFormats(t, func(f fixture) {
		addresses := []string{f.Nodes[0].Config.Address}
		segments, err := tier2.Dial(f.ctx, addresses, tier2.Options{})
		f.NoError(err)
		defer segments.Close()
		handles := map[string]tier2.Handle{}
		for _, name := range []string{"target", "source", "open"} {
			handles[name], err = segments.Create(f.ctx, name, tier2.CreateOptions{})
			f.NoError(err)
			_, err = segments.Append(f.ctx, handles[name], []byte(name))
			f.NoError(err)
		}
		f.NoError(segments.Seal(f.ctx, handles["source"]))
		f.NoError(segments.Concat(f.ctx, handles["target"], handles["source"]))
		logs, err := tier1.Dial(f.ctx, addresses, tier1.Options{})
		f.NoError(err)
		defer logs.Close()
		log, err := logs.Open(f.ctx, "log", tier1.OpenOptions{RolloverBytes: 1})
		f.NoError(err)
		for range 2 {
			_, err = log.Append(f.ctx, []byte("record"))
			f.NoError(err)
		}
		_, err = intents.CreateLedger(f.ctx, ledgerapi.Of(f.client), ledger.CreateOptions{}, ledgerref.SegmentTag, "not linked yet")
		f.NoError(err)

		ids := f.IDs(cluster.Ledgers)
		f.Len(ids, 6)
		for _, id := range ids {
			f.ErrorIs(f.other.Delete(f.ctx, id), ledger.ErrChained)
			f.ErrorIs(f.other.Trim(f.ctx, id, 1), ledger.ErrChained)
		}
		f.NoError(segments.Delete(f.ctx, handles["target"]))
		f.Audit()
		f.Len(f.IDs(cluster.Ledgers), 3)
	})
}

func TestProgramsLedgerWithAChainsTagIsItsOwn(t *testing.T) {
	inBothFormats(t, func(f fixture) {
		for _, tag := range []string{"segment", "log"} {
			writer, err := f.client.Create(f.ctx, ledger.CreateOptions{Custom: map[string][]byte{tag: []byte("mine")}})
			f.NoError(err)
			f.write(writer, 0, 3)
			f.NoError(writer.Close(f.ctx))
			f.NoError(f.other.Trim(f.ctx, writer.ID(), 2))
			f.NoError(f.other.Delete(f.ctx, writer.ID()))
		}
		f.Empty(f.IDs(cluster.Ledgers))
	})
}
