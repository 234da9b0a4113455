package sim

import (
	"cmp"
	"errors"
	"maps"
	"math"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/engine/admission"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// holding is what one bookie holds of one ledger.
type holding struct {
	engine.State
	entries map[int64]entry.Entry
}

// disk is a bookie's ledgers, by id. A holding's entries are copied before each change, so a shallow copy of
// a disk is independent of the original.
type disk map[uint64]holding

func (d disk) get(ledger uint64) holding {
	if held, ok := d[ledger]; ok {
		return held
	}
	return holding{State: engine.State{LAC: -1, LastEntry: -1}}
}

// entries returns a ledger's entries, or nil if the disk has another ledger under that id.
func (d disk) entries(ledger ledgerref.Ref) map[int64]entry.Entry {
	if held := d[ledger.ID]; held.Identity == ledger.Identity {
		return held.entries
	}
	return nil
}

type queued struct {
	op   engine.Op
	done func(engine.State, error)
}

// bookie models a bookie's storage. Like the real engine it commits in groups: a group's changes are visible
// at once, and become durable and are answered later. What it accepts and answers is decided by the real
// code, admission.Gate and engine.State.
type bookie struct {
	world          *world
	index          int
	id             string
	gate           admission.Gate
	down, readOnly bool
	// record is the bookie's record in the metadata store.
	record *recordsv1.Bookie
	// replaced and commits are stored on its disk: the incarnation that this one replaced, and the number of
	// the latest sync.
	replaced, commits uint64

	// visible is what reads see, and durable is what survives a crash.
	visible, durable disk
	// unsynced has the ids of the ledgers in which visible and durable differ.
	unsynced   []uint64
	queue      []queued
	committing bool
	crashes    int

	journal replica
}

func newBookie(w *world, index int) *bookie {
	b := &bookie{world: w, index: index, id: string(rune('A' + index)), record: &recordsv1.Bookie{}}
	b.startOn(directory{})
	return b
}

func (w *world) bookieNamed(id string) *bookie         { return w.bookies[id[0]-'A'] }
func (w *world) bookie(member protocol.Member) *bookie { return w.bookieNamed(member.ID) }
func (b *bookie) member() protocol.Member {
	return protocol.Member{ID: b.id, Incarnation: b.gate.Incarnation}
}

func (b *bookie) crash(wipe bool) {
	w := b.world
	switch {
	case wipe:
		w.log("%s loses its disk", b.id)
		w.reach("a wiped disk")
		w.wipes++
		b.startOn(directory{})
		b.journal = replica{era: b.journal.era}
	case w.chance(0.3):
		w.log("%s crashes, and keeps its unsynced state", b.id)
		b.sync()
	default:
		w.log("%s crashes, and loses its unsynced state", b.id)
		if b.committing {
			w.reach("a crash before a sync")
		}
	}
	b.visible, b.unsynced, b.queue, b.committing, b.down = maps.Clone(b.durable), nil, nil, false, true
	b.journal.progress = journal.Progress{}
	b.crashes++
}

func (b *bookie) sync() {
	for _, ledger := range b.unsynced {
		b.durable[ledger] = b.visible[ledger]
	}
	b.unsynced, b.commits = b.unsynced[:0], b.commits+1
}

func (b *bookie) submit(op engine.Op, done func(engine.State, error)) {
	if b.queue = append(b.queue, queued{op, done}); !b.committing {
		b.commit()
	}
}

func (b *bookie) commit() {
	group, crashes, sync := b.queue, b.crashes, false
	b.queue, b.committing = nil, true
	for i := range group {
		op := &group[i].op
		if op.Err = b.apply(op); op.Err == nil {
			sync = sync || op.NeedsSync(b.durable.get(op.Ledger).State)
		}
	}
	b.world.after(b.world.latency(), func() {
		if b.crashes != crashes {
			return
		}
		if sync {
			b.sync()
		}
		for _, q := range group {
			q.done(q.op.State, q.op.Err)
		}
		if b.committing = false; len(b.queue) > 0 {
			b.commit()
		}
	})
}

func (b *bookie) apply(op *engine.Op) error {
	held := b.visible.get(op.Ledger)
	if err := held.Apply(op); err != nil {
		return err
	}
	if op.Kind == engine.Delete {
		held.entries = nil
	} else if len(op.Entries) > 0 {
		before := held.entries
		held.entries = make(map[int64]entry.Entry, len(before)+len(op.Entries))
		maps.Copy(held.entries, before)
		for _, e := range op.Entries {
			if _, repeated := held.entries[e.ID]; !repeated {
				held.entries[e.ID] = e
			}
		}
	}
	op.State, b.visible[op.Ledger], b.unsynced = held.State, held, append(b.unsynced, op.Ledger)
	return nil
}

func (b *bookie) add(request *bookiev1.Add, reply func(bookiev1.AddResult, error)) {
	op, result := b.gate.Screen(request, map[bool]admission.Room{true: admission.ReadOnly}[b.readOnly])
	if result != admission.Admitted {
		reply(result, nil)
		return
	}
	b.submit(op, func(_ engine.State, err error) {
		result := admission.ResultOf(err)
		if n := len(op.Entries); n > 0 {
			b.world.log("%s answers entries %d to %d of ledger %d: %v", b.id, op.Entries[0].ID, op.Entries[n-1].ID, op.Ledger, result)
		}
		if errors.Is(err, engine.ErrDeleted) {
			b.world.reach("an add to a deleted ledger")
		}
		if errors.Is(err, engine.ErrOtherLedger) {
			b.world.reach("an add that meets another ledger")
		}
		reply(result, nil)
	})
}

func (b *bookie) fence(request *bookiev1.FenceRequest, reply func(*bookiev1.FenceResponse, error)) {
	b.submit(engine.Op{Kind: engine.Fence, Ledger: request.LedgerId, Identity: request.LedgerIdentity}, func(state engine.State, err error) {
		b.world.log("%s has fenced ledger %d at LAC %d", b.id, request.LedgerId, state.LAC)
		if err != nil {
			reply(nil, err)
		} else {
			reply(b.gate.FenceResponse(request, state))
		}
	})
}

// checkFence goes by the durable state, which is the least that the engine's committed state has.
func (b *bookie) checkFence(question *bookiev1.FenceQuestion) bool {
	held := b.durable.get(question.LedgerId)
	return held.CheckRead(question.LedgerIdentity) == nil && b.gate.IsUnfenced(question, held.State)
}

// read serves a read, and may flip a bit in the reply. It takes MaxBytes as a count of entries.
func (b *bookie) read(request *bookiev1.ReadRequest, reply func(*bookiev1.ReadResponse, error)) {
	scan := func(_ engine.State, err error) {
		held, result := b.visible.get(request.LedgerId), engine.Result{Next: math.MaxInt64}
		if err := cmp.Or(err, held.CheckRead(request.LedgerIdentity)); err != nil {
			reply(nil, err)
			return
		}
		for id, room := request.FirstEntry, request.MaxBytes; id <= held.LastEntry && room > 0; id++ {
			if e, ok := held.entries[id]; ok {
				if result.Entries, room = append(result.Entries, e.Raw...), room-1; room == 0 {
					result.Next = id + 1
				}
			}
		}
		if w := b.world; len(result.Entries) > 0 && w.chance(w.weather.garble) {
			result.Entries[w.random.IntN(len(result.Entries))] ^= 1
		}
		reply(b.gate.ReadResponse(request, result), nil)
	}
	if fence, needed := admission.BeforeRead(request); needed {
		b.submit(fence, scan)
	} else {
		scan(engine.State{}, nil)
	}
}
