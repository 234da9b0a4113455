package sim

import (
	"encoding/binary"
	"slices"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// oneLedger is the basic scenario: one ledger is written, recovered and repaired under faults.
func oneLedger(w *world) {
	owner := w.newWriter()
	w.contest(owner, w.milliseconds(5, 20, 100, 500), w.someWipes())
	w.requireProgress(owner)
}

// someWipes draws how many disks may be lost. It is sometimes more than the quorum tolerates: progress may
// then stop, but the checks of safety must still hold.
func (w *world) someWipes() int { return oneOf(w.random, w.quorum.Ack-1, w.quorum.Ack-1, 9) }

// contest lets a writer race with random recoverers, readers, repairers and deleters, under faults that last
// for length.
func (w *world) contest(owner *writer, length time.Duration, maxWipes int) {
	w.storm(length, maxWipes, func(p *process) { p.dead = true })
	for range 1 + w.random.IntN(24) {
		owner.later(w.upTo(length*3/2), func() { owner.appendRandom(func(int64, error) {}) })
	}
	for range w.random.IntN(6) {
		owner.later(w.upTo(length*2), func() { owner.checkFence(func(bool) {}) })
	}
	for range oneOf(w.random, 0, 0, 1, 3) {
		owner.later(w.upTo(length), func() {
			owner.state.Skip(oneOf(w.random, w.bookies...).id, errTimeout)
			owner.poke()
		})
	}
	if w.chance(0.3) {
		owner.later(w.upTo(length*2), func() { owner.close(func(error) {}) })
	}
	for range w.random.IntN(4) {
		switch other, start := w.spawn("other"), w.upTo(length); w.random.IntN(8) {
		case 0:
			other.later(start, func() { other.delete(owner.ledger.ID, func(error) {}) })
		case 1, 2:
			other.later(start, func() { other.readConfirmed(owner.history) })
		default:
			other.later(start, func() { other.recover(owner.ledger.ID, false, func(*recordsv1.Ledger, error) {}) })
		}
	}
	for range oneOf(w.random, 0, 0, 2, 8) {
		repairer := w.spawn("repairer")
		repairer.later(w.upTo(length*2), func() { repairer.repair(owner) })
	}
	w.run()
}

func (w *world) newWriter() (created *writer) {
	w.spawn("writer").create(nil, func(result *writer, _ error) { created = result })
	w.run()
	return created
}

// fullBatch is a payload so large that the writer sends it at once, however many batches are in flight.
var fullBatch = make([]byte, protocol.BatchBytes)

func (w *writer) appendRandom(done func(int64, error)) {
	if err := w.refusal(); err != nil {
		done(-1, err)
	} else if w.world.random.IntN(2000) == 0 {
		w.append(nil, fullBatch, done)
	} else {
		w.append(nil, binary.LittleEndian.AppendUint64(nil, w.world.random.Uint64())[:w.world.random.IntN(9)], done)
	}
}

// readConfirmed reads each bookie's LAC without fencing. The entries up to any such LAC must stay in the
// ledger.
func (p *process) readConfirmed(h *history) {
	for _, b := range p.world.bookies {
		readLAC := func(reply func(int64, error)) {
			held := b.visible.get(h.id)
			reply(held.LAC, held.CheckRead(h.identity))
		}
		call(p, b, readLAC, func(lac int64, err error) {
			if err == nil && lac >= 0 {
				p.world.log("%s reads up to the LAC of %s, %d", p.name, b.id, lac)
				h.promise(lac)
				h.isDurable(lac)
			}
		})
	}
}

// requireProgress is called once the faults have ended. A writer that is still open must be able to append,
// and the ledger must be recoverable unless too many disks were lost.
func (w *world) requireProgress(owner *writer) {
	h, outcome := owner.history, errTimeout
	if !owner.dead {
		w.require(len(owner.callbacks) == 0 && len(owner.closers) == 0, "the writer still waits")
	}
	if !owner.dead && owner.refusal() == nil && h.record.State == protocol.Open && w.violation == "" {
		w.now = max(w.now, owner.offlineUntil, slices.Max(owner.heldUntil))
		owner.appendRandom(func(_ int64, err error) { outcome = err })
		w.run()
		w.require(outcome == nil, "the writer cannot go on: %v", outcome)
		w.reach("a writer that outlives the faults")
	}
	outcome = errTimeout
	w.spawn("successor").recover(h.id, false, func(_ *recordsv1.Ledger, err error) { outcome = err })
	w.run()
	w.require(outcome == nil || h.deleted || w.wipes >= w.quorum.Ack, "the ledger cannot be recovered: %v", outcome)
	if !owner.dead && w.violation == "" {
		owner.appendRandom(func(int64, error) {})
		w.run()
	}
}
