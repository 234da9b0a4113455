package sim

import (
	"maps"
	"testing"

	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/entry"
)

// reusedID is the scenario oneLedger after an unnoticed rollback of the metadata. Some bookies hold an
// earlier ledger with the same id, whose clients still send requests. The new ledger need not make progress,
// but neither ledger may harm the other.
func reusedID(_ *testing.T, w *world) {
	owner := w.newWriter()
	earlier := ledgerref.Ref{ID: owner.ledger.ID, Identity: oneOf[uint64](w.random, 0, 7)}
	kept := map[*bookie]holding{}
	for _, b := range w.bookies {
		if !w.chance(0.3) {
			continue
		}
		for range 1 + w.random.IntN(3) {
			b.submit(w.anyOp(earlier), func(engine.State, error) {})
		}
		w.run()
		b.sync()
		kept[b] = b.durable[earlier.ID]
	}
	length, stranger := w.milliseconds(5, 20, 100), w.spawn("stranger")
	for range w.random.IntN(6) {
		b := oneOf(w.random, w.bookies...)
		delete(kept, b)
		stranger.later(w.upTo(length*2), func() { stranger.tell(b, w.anyOp(earlier)) })
	}
	w.contest(owner, length, w.someWipes())
	for _, b := range w.bookies {
		if before, held := kept[b]; held && b.gate.Incarnation == 1 {
			now := b.visible[earlier.ID]
			same := maps.EqualFunc(now.entries, before.entries, func(x, y entry.Entry) bool { return string(x.Raw) == string(y.Raw) })
			w.require(same && now.State == before.State, "the earlier ledger has changed on %s", b.id)
		}
	}
	for id := range owner.history.promised + 1 {
		owner.history.isDurable(id)
	}
}

// anyOp is a request that a client of a ledger could send.
func (w *world) anyOp(ledger ledgerref.Ref) engine.Op {
	op := engine.Op{Ledger: ledger.ID, Identity: ledger.Identity}
	switch op.Kind = oneOf(w.random, engine.Add, engine.Add, engine.WriteBack, engine.AdvanceLAC, engine.Fence, engine.Trim, engine.Delete); op.Kind {
	case engine.Add, engine.WriteBack:
		payload := []byte("of the earlier ledger")
		for id := range 1 + w.random.Int64N(8) {
			e := entry.Entry{Ledger: ledger.ID, ID: id, LAC: id - 1, End: (id + 1) * int64(len(payload)), Payload: payload}
			e.Raw = e.AppendTo(nil)
			op.Entries = append(op.Entries, e)
		}
	case engine.AdvanceLAC:
		op.LAC = w.random.Int64N(8)
	case engine.Trim:
		op.Before = 1 + w.random.Int64N(8)
	}
	return op
}

func TestReusedID(t *testing.T) {
	scenario(reusedID).explore(t, *ledgerSeeds/4, "an add that meets another ledger", "an unacknowledged entry that recovery keeps",
		"an ensemble change, published in LEDGER_STATE_OPEN")
}
