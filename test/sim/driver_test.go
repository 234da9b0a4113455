package sim

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/engine/admission"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// driver does the I/O that a writer's or a recovery's state machine asks for, on the simulated network. It
// takes the place of the driver in package ledger.
type driver struct {
	*process
	ledger         ledgerref.Ref
	machine        protocol.Machine
	drained        func(protocol.Actions)
	dirty, ticking bool
}

// poke schedules a drain of the machine's actions. It delays the drain a little, so that several events can
// gather first.
func (d *driver) poke() {
	if !d.dirty {
		d.dirty = true
		d.later(d.world.upTo(200*time.Microsecond), d.drain)
	}
}

func (d *driver) drain() {
	w, actions := d.world, d.machine.Drain()
	d.dirty = false
	for _, add := range actions.Adds {
		b, request := w.bookie(add.To), add.Request(d.ledger)
		// Copy the entries, as a network would. A duplicate can arrive after the writer has every answer and
		// has reused their memory.
		request.Entries = [][]byte{slices.Concat(add.Entries...)}
		w.log("%s sends entries %d to %d of ledger %d to %v", d.name, add.First, add.Last, d.ledger.ID, add.To)
		call(d.process, b, func(reply func(bookiev1.AddResult, error)) { b.add(request, reply) }, func(result bookiev1.AddResult, err error) {
			if err == nil {
				err = protocol.AddError(result)
			}
			w.log("%s hears from %s of entries %d to %d: %v", d.name, b.id, add.First, add.Last, err)
			d.machine.AddAnswered(add.AddRef, err)
			d.poke()
		})
	}
	for _, update := range actions.LACs {
		d.tell(w.bookie(update.To), engine.Op{Kind: engine.AdvanceLAC, Ledger: d.ledger.ID, Identity: d.ledger.Identity, LAC: update.LAC})
	}
	if pick := actions.Pick; pick != nil {
		d.later(w.latency(), func() { d.machine.Picked(w.offers(pick)); d.poke() })
	}
	if actions.Metadata != nil {
		d.writeMetadata(actions.Metadata)
	}
	if !d.ticking && d.machine.NeedsTick() {
		d.ticking = true
		d.later(protocol.TickInterval, func() { d.ticking = false; d.machine.Tick(); d.poke() })
	}
	d.drained(actions)
}

// tell sends an operation to a bookie, and waits for no answer.
func (p *process) tell(b *bookie, op engine.Op) {
	p.world.send(0, func() {
		if !b.down {
			b.submit(op, func(engine.State, error) {})
		}
	})
}

func (d *driver) writeMetadata(write *protocol.MetadataWrite) {
	seen := func(record *recordsv1.Ledger, version int64, err error) {
		if d.poke(); err != nil {
			d.machine.MetadataFailed(err)
		} else {
			d.machine.MetadataSeen(record, version)
		}
	}
	d.records.set(write.Record, write.Version, func(err error) {
		if err == nil {
			seen(write.Record, write.Version+1, nil)
		} else {
			d.records.readJournalled(d.ledger.ID, seen)
		}
	})
}

// offers models placement: it picks random bookies for the vacant slots. During faults it may pick one that
// is down.
func (w *world) offers(pick *protocol.Pick) map[int]protocol.Member {
	offers, taken := map[int]protocol.Member{}, slices.Clone(pick.Ensemble)
	for _, position := range pick.Vacant {
		for _, i := range w.random.Perm(len(w.bookies)) {
			b := w.bookies[i]
			holder := slices.IndexFunc(taken, func(m protocol.Member) bool { return m.ID == b.id })
			if (holder < 0 || holder == position && pick.MayReturn) && (!b.down && !b.readOnly) != w.chance(w.weather.drop) {
				offers[position], taken = b.member(), append(taken, b.member())
				break
			}
		}
	}
	return offers
}

// writer is the real writer's state machine with its driver.
type writer struct {
	driver
	state   *protocol.Writer
	history *history
	// callbacks belong to the appends that have no outcome yet. The first is that of entry reported+1.
	callbacks []func(int64, error)
	reported  int64
	closing   bool
	closers   []func(error)
}

func (p *process) create(alongside func(uint64) map[string][]byte, done func(*writer, error)) {
	w := p.world
	var ensemble []protocol.Member
	for _, i := range w.random.Perm(len(w.bookies))[:w.quorum.Ensemble] {
		ensemble = append(ensemble, w.bookies[i].member())
	}
	h := w.newHistory()
	record := &recordsv1.Ledger{
		FormatVersion: cluster.Format2, Id: h.id, Identity: h.identity, Quorum: cluster.QuorumRecord(w.quorum), State: protocol.Open,
		Fragments: []*recordsv1.Fragment{protocol.NewFragment(0, 0, ensemble)},
	}
	ops := []metadata.Op{metadata.Create(h.path, cluster.Encode(record))}
	if alongside != nil {
		for path, data := range alongside(h.id) {
			ops = append(ops, metadata.Create(path, data))
		}
	}
	p.records.create(ops, func(err error) {
		if err != nil {
			done(nil, fmt.Errorf("%w: %s", protocol.ErrUnavailable, err.Error()))
			return
		}
		created := &writer{state: protocol.NewWriter(record, 0), history: h, reported: -1}
		created.driver = driver{process: p, ledger: h.ref(), machine: created.state, drained: func(protocol.Actions) { created.report() }}
		p.writers = append(p.writers, created)
		done(created, nil)
	})
}

func (w *writer) refusal() error {
	if ended, cause := w.state.Done(); ended || w.closing {
		return cmp.Or(cause, ledger.ErrWriterClosed)
	}
	return nil
}

func (w *writer) append(header, payload []byte, done func(int64, error)) {
	if w.world.isCrowded && w.world.chance(holdChance) {
		w.hold()
	}
	w.state.Append(header, payload)
	w.history.payloads, w.callbacks = append(w.history.payloads, payload), append(w.callbacks, done)
	if w.state.BatchIsDue() {
		w.poke()
	}
}

// holdChance is how often an append finds its client's send line crowded.
const holdChance = 0.1

// hold keeps the writer waiting for its turn to send.
func (w *writer) hold() {
	w.state.Hold(true)
	w.later(w.world.upTo(5*protocol.TickInterval), func() {
		if w.state.IsHeldUp() {
			w.world.reach("a writer that has waited for its turn")
		}
		w.state.Hold(false)
		w.poke()
	})
}

func (w *writer) close(done func(error)) {
	w.closing, w.closers = true, append(w.closers, done)
	w.state.Close(w.world.milliseconds(10, 200, 2000))
	w.poke()
}

// checkFence runs a fence check, and requires that a positive one was right when it began.
func (w *writer) checkFence(done func(unfenced bool)) {
	world, h, check := w.world, w.history, w.state.CheckFence()
	if check == nil {
		done(false)
		return
	}
	wasOver, reported := h.fencedFrom != math.MaxInt64 || h.record.State == protocol.Closed, false
	for position, member := range check.Ensemble {
		b, question := world.bookie(member), check.Question(w.ledger, position)
		call(w.process, b, func(reply func(bool, error)) { reply(b.checkFence(question), nil) }, func(answer bool, err error) {
			world.log("%s hears from %s that ledger %d is unfenced: %t, %v", w.name, b.id, h.id, answer, err)
			check.Answered(position, answer)
			if over, unfenced := check.Done(); over && !reported {
				reported = true
				world.require(!unfenced || !wasOver, "ledger %d is shown to be unfenced after its fence or close", h.id)
				world.reach(fmt.Sprint("a fence check that answers ", unfenced))
				done(unfenced)
			}
		})
	}
}

func (w *writer) report() {
	confirmed, _ := w.state.Confirmed()
	ended, cause := w.state.Done()
	for len(w.callbacks) > 0 && (w.reported < confirmed || ended) {
		done, err := w.callbacks[0], cause
		if w.callbacks, w.reported = w.callbacks[1:], w.reported+1; w.reported <= confirmed {
			w.history.acknowledged(w.reported)
			err = nil
		}
		done(w.reported, err)
	}
	if ended && cause == nil {
		w.history.endsAt(confirmed)
	}
	for ; ended && len(w.closers) > 0; w.closers = w.closers[1:] {
		w.closers[0](cause)
	}
}

func (p *process) recover(id uint64, fenceOnly bool, done func(*recordsv1.Ledger, error)) {
	p.drive(id, func(record *recordsv1.Ledger, version int64) *protocol.Recovery {
		return protocol.NewRecovery(record, version, fenceOnly)
	}, done)
}

func (p *process) salvage(id uint64, gone []string, done func(*recordsv1.Ledger, error)) {
	p.drive(id, func(record *recordsv1.Ledger, version int64) *protocol.Recovery {
		return protocol.NewSalvage(record, version, gone)
	}, done)
}

// readToRecover waits for the journal unless the ledger is open, as package ledger does.
func (p *process) readToRecover(id uint64, done recordReply) {
	p.records.read(id, func(record *recordsv1.Ledger, version int64, err error) {
		if err == nil && record.State == protocol.Open {
			done(record, version, nil)
		} else {
			p.records.readJournalled(id, done)
		}
	})
}

func (p *process) drive(id uint64, begin func(*recordsv1.Ledger, int64) *protocol.Recovery, done func(*recordsv1.Ledger, error)) {
	w := p.world
	p.readToRecover(id, func(record *recordsv1.Ledger, version int64, err error) {
		if err != nil {
			done(nil, err)
			return
		}
		state, reported := begin(record, version), false
		d := &driver{process: p, ledger: ledgerref.Of(record), machine: state}
		d.drained = func(actions protocol.Actions) {
			d.startRecoveryCalls(state, actions)
			if ended, record, err := state.Done(); ended && !reported {
				reported = true
				w.log("%s has recovered ledger %d: %v", p.name, id, err)
				w.ledgers[id].recovered(record, err)
				done(record, err)
			}
		}
		d.poke()
	})
}

func (d *driver) startRecoveryCalls(state *protocol.Recovery, actions protocol.Actions) {
	w := d.world
	for _, fence := range actions.Fences {
		b := w.bookie(fence.To)
		call(d.process, b, func(reply func(*bookiev1.FenceResponse, error)) { b.fence(fence.Request(d.ledger), reply) }, func(r *bookiev1.FenceResponse, err error) {
			w.log("%s hears from %s of its fence: %v", d.name, b.id, err)
			if errors.Is(err, admission.ErrLostState) {
				err = protocol.ErrLostState
			}
			state.FenceAnswered(fence, r.GetLac(), r.GetLastEntry(), err)
			d.poke()
		})
	}
	for _, read := range actions.Reads {
		b, request := w.bookie(read.To), read.Request(d.ledger, oneOf[uint32](w.random, 1, 3, 100))
		call(d.process, b, func(reply func(*bookiev1.ReadResponse, error)) { b.read(request, reply) }, func(r *bookiev1.ReadResponse, err error) {
			w.log("%s reads %s from entry %d: %d bytes, no others before %d: %v", d.name, b.id, read.First, len(r.GetEntries()), r.GetAbsentBefore(), err)
			state.ReadAnswered(read, r.GetEntries(), r.GetAbsentBefore(), err)
			d.poke()
		})
	}
}

func (p *process) delete(id uint64, done func(error)) {
	p.recover(id, true, func(_ *recordsv1.Ledger, err error) {
		if err != nil {
			done(err)
			return
		}
		p.records.remove(id, func(err error) {
			for i := 0; err == nil && i < len(p.world.bookies); i++ {
				p.tell(p.world.bookies[i], engine.Op{Kind: engine.Delete, Ledger: id, Identity: p.world.ledgers[id].identity})
			}
			done(err)
		})
	})
}
