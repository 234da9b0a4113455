package sim

import (
	"slices"

	"google.golang.org/protobuf/proto"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

// repair takes one random step that repair could take: it sends a rollover request, fills a gap, or replaces
// a member. It does so whether or not the step is needed. The copying is a model, but the writer's reaction
// and the changes to the record are the real code.
func (p *process) repair(owner *writer) {
	w, id := p.world, owner.ledger.ID
	p.readRecord(id, func(record *recordsv1.Ledger, _ int64, err error) {
		if err != nil {
			return
		}
		share := oneOf(w.random, protocol.Shares(record)...)
		gap, hasGap := protocol.GapOf(record, share.Member)
		switch to := oneOf(w.random, w.bookies...).member(); {
		case w.chance(0.25):
			leave := []protocol.Member{share.Member}[:w.random.IntN(2)]
			w.send(0, func() {
				if !owner.dead {
					w.log("%s is asked to leave %v", owner.name, leave)
					owner.state.RequestRollover(record.Answered+1, leave)
					owner.poke()
				}
			})
		case hasGap && w.chance(0.8):
			var parts []protocol.Share
			for _, s := range protocol.Shares(record) {
				parts = append(parts, s.InGap(gap))
			}
			p.copyShares(id, parts, gap.Member, func(latest *recordsv1.Ledger) {
				if gap.CanBeFilled(record) {
					protocol.ClearGap(latest, gap)
					w.reach("a gap that is filled, in " + latest.State.String())
				}
			})
		default:
			p.copyShares(id, []protocol.Share{share}, to, func(latest *recordsv1.Ledger) {
				if protocol.Replace(latest, share, to) {
					w.reach("a member that repair replaces, in " + latest.State.String())
				}
			})
		}
	})
}

// copyShares copies the entries of shares to a member, from whichever bookies have them, and then commits
// change to the ledger's record. It gives up if no running bookie has one of the entries. Of a share that is
// still growing, it copies only the entries promised so far.
func (p *process) copyShares(id uint64, shares []protocol.Share, to protocol.Member, change func(*recordsv1.Ledger)) {
	w, ref := p.world, p.world.ledgers[id].ref()
	add := &bookiev1.Add{LedgerId: id, LedgerIdentity: ref.Identity, Incarnation: to.Incarnation, Repair: true}
	for _, s := range shares {
		if s.Growing && s.Last == engine.MaxEntry {
			s.Last = w.ledgers[id].promised
		}
		for next := w.quorum.NextEntry(s.Slot, s.First); next <= s.Last; next = w.quorum.NextEntry(s.Slot, next+1) {
			holder := slices.IndexFunc(w.bookies, func(b *bookie) bool { return !b.down && b.durable.entries(ref)[next].Raw != nil })
			if holder < 0 {
				return
			}
			add.Entries = append(add.Entries, w.bookies[holder].durable.entries(ref)[next].Raw)
		}
	}
	b := w.bookie(to)
	w.log("%s copies %v to %v", p.name, shares, to)
	call(p, b, func(reply func(bookiev1.AddResult, error)) { b.add(add, reply) }, func(result bookiev1.AddResult, err error) {
		if err != nil || protocol.AddError(result) != nil {
			return
		}
		p.readRecord(id, func(latest *recordsv1.Ledger, version int64, err error) {
			if err == nil {
				latest = proto.CloneOf(latest)
				change(latest)
				p.commit([]metadata.Op{metadata.Set(w.ledgers[id].path, cluster.Encode(latest), version)}, func(error) {})
			}
		})
	})
}
