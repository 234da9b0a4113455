package repair_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/rollover"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

// drop makes a node acknowledge the entries from first to last without storing them.
func drop(n *inproc.Node, first, last int64) {
	n.SetHook(inproc.On(func(_ context.Context, request *bookiev1.AddRequest) error {
		for _, add := range request.Adds {
			entries, _ := entry.DecodeAll(nil, bytes.Join(add.Entries, nil), add.LedgerId)
			add.Entries = nil
			for _, e := range entries {
				if e.ID < first || e.ID > last || add.Repair {
					add.Entries = append(add.Entries, e.Raw)
				}
			}
		}
		return nil
	}))
}

func TestAllThatCanBeReadIsCopiedPastALoss(t *testing.T) {
	f := start(t, "a")
	old, backup := f.Nodes[0], filepath.Join(t.TempDir(), "backup")
	drop(old, 10, 79)
	w := f.closed("1/1/1", 100, 200)
	old.Stop()
	f.NoError(os.CopyFS(backup, os.DirFS(old.Config.Dir)))
	old.Start()
	old.Stop()
	old.Config.Dir, old.Config.Tier1Reserve = backup, 1<<60
	old.Start()
	spare := f.add("a")
	harness.Await(t, "it has moved", func() bool { return f.member(w, 0) == spare })
	f.Len(f.copiesOn(spare, w), 130)
	f.True(f.health(w).Unrecoverable)
}

func TestEarlierFragmentsAreRepairedThoughRecoveryCannotEnd(t *testing.T) {
	f := start(t, "aaa")
	f.set("repair", "off")
	f.restart()
	w := f.create("3/3/3", 100, 10)
	f.Nodes[0].Wipe()
	f.append(w, 10)
	f.NoError(f.client.Fence(f.ctx, w.ID()))
	f.set("repair", "on")
	harness.Await(t, "the first fragment is refilled", func() bool { return len(f.copiesOn(f.Nodes[0], w)) == 20 })
	f.Equal(protocol.InRecovery, f.record(w).State)
}

func TestLedgerWhoseOnlyCopyIsDownStopsADecommission(t *testing.T) {
	f := start(t, "aa")
	f.set("repair", "off")
	f.restart()
	// The journal of the metadata needs two bookies that run.
	elsewhere := f.Add()
	elsewhere.Config.Pool = "elsewhere"
	elsewhere.Start()
	f.Nodes[0].Stop()
	w := f.closed("2/2/1", 100, 10)
	f.Nodes[1].Stop()
	f.Nodes[0].Start()
	f.add("a")
	f.add("a")
	f.set("repair", "on")
	f.True(f.health(w).Unrecoverable)
	left, err := f.operator.Decommission(f.ctx, f.Nodes[0].Config.Address, false)
	f.NoError(err)
	f.Contains(left.Obstacle, "start the bookies that are down")
}

func TestRolloverRequestReachesAWriterThatIsStillBeingCreated(t *testing.T) {
	f := start(t, "aaa")
	f.set("repair", "off")
	f.restart()
	client, store := f.Ledgers(ledger.Options{})
	f.client = client
	witness := f.create("3/3/2", 100, 1)
	store.Once(metadata.OpCreate, string(cluster.Ledgers), func(apply func() error) error {
		f.NoError(apply())
		list, _ := rollover.Encode([]rollover.Request{{Ledger: witness.ID(), Number: 100}, {Ledger: witness.ID() + 1, Number: 100}})
		f.NoError(rollover.Requests(f.Metadata).Set(f.ctx, list))
		harness.Await(t, "the client has seen the list", func() bool { return f.record(witness).Answered == 100 })
		return nil
	})
	late := f.create("3/3/2", 100, 0)
	harness.Await(t, "the writer answers", func() bool { return f.record(late).Answered == 100 })
}

func TestAllThatCanBeReadIsCopiedPastEntriesOnABookieThatIsDown(t *testing.T) {
	f := start(t, "aaa")
	f.set("repair", "off")
	f.restart()
	holed, down, wiped := f.Nodes[0], f.Nodes[1], f.Nodes[2]
	drop(holed, 10, 79)
	w := f.closed("3/3/3", 100, 200)
	down.Stop()
	wiped.Wipe()
	f.set("repair", "on")
	harness.Await(t, "the rest is copied", func() bool { return len(f.copiesOn(wiped, w)) == 130 })
	f.False(f.record(w).HasLostEntries)
	down.Start()
	harness.Await(t, "all is copied", func() bool { return len(f.copiesOn(wiped, w)) == 200 })
}
