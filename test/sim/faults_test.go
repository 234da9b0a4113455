package sim

import (
	"errors"
	"time"
)

// weather is the probability of each kind of random fault. Each seed draws its own, with some at zero, so
// that common faults do not always drown rare ones. The zero value means no faults.
type weather struct {
	// A message is dropped, duplicated or slow. A bookie garbles the entries that it reads. A metadata read
	// is stale. A commit is reported as failed or unknown although it may be applied.
	drop, duplicate, slow, garble, staleRead, misreportedCommit float64
	// longest bounds the delay of a slow or duplicated message.
	longest time.Duration
}

// calm reports whether the faults have ended, or not yet begun.
func (w *world) calm() bool { return w.weather == weather{} }

// storm injects faults for the given length of time, and then brings every bookie back. At most maxWipes of
// the faults destroy a disk. crash is how the scenario kills a client process.
func (w *world) storm(length time.Duration, maxWipes int, crash func(*process)) {
	rate := func() float64 { return oneOf(w.random, 0, 0, 0.01, 0.05, 0.2) }
	w.weather = weather{rate(), rate(), 2 * rate(), rate(), 4 * rate(), rate(), w.milliseconds(5, 30, 200)}
	w.log("faults begin: %+v", w.weather)
	for range w.random.IntN(9) {
		w.after(w.upTo(length), func() { w.strike(w.upTo(length/2), maxWipes, crash) })
	}
	w.after(length+1, func() {
		w.log("faults end")
		w.weather = weather{}
		for _, b := range w.bookies {
			b.down, b.readOnly = false, false
		}
	})
}

// strike injects one fault that lasts for length, into a random bookie or client process.
func (w *world) strike(length time.Duration, maxWipes int, crash func(*process)) {
	b, p := oneOf(w.random, w.bookies...), oneOf(w.random, w.processes...)
	switch choice := w.random.IntN(12); {
	case choice < 5:
		b.crash(choice < 2 && w.wipes < maxWipes)
		w.after(oneOf(w.random, 0, length), func() { b.down = false; w.log("%s is back", b.id) })
	case choice < 6:
		w.log("%s is read-only", b.id)
		b.readOnly = true
		w.after(length, func() { b.readOnly = false })
	case choice < 9:
		w.log("messages from %s to %s are held up for %v", p.name, b.id, length)
		p.heldUntil[b.index] = w.now + length
	case choice < 11:
		w.log("the session of %s expires, and it has no other for %v", p.name, length)
		p.disconnect(length)
	case !p.dead:
		w.log("%s crashes", p.name)
		crash(p)
	}
}

// latency draws the delay of one message. Each message has its own, so messages are reordered.
func (w *world) latency() time.Duration {
	if w.chance(w.weather.slow) {
		return w.upTo(w.weather.longest)
	}
	return w.upTo(time.Millisecond)
}

// send calls deliver once, twice or never, as the network would. held is an extra delay.
func (w *world) send(held time.Duration, deliver func()) {
	if !w.chance(w.weather.drop) {
		w.after(max(0, held)+w.latency(), deliver)
	}
	if w.chance(w.weather.duplicate) {
		w.after(max(0, held)+w.upTo(w.weather.longest), deliver)
	}
}

var (
	errTimeout = errors.New("no answer")
	errRefused = errors.New("connection refused")
)

// call simulates an RPC from p to b. serve runs at the bookie: once, twice, late or never. done is called
// exactly once, with a reply or a timeout, unless p dies first.
func call[Reply any](p *process, b *bookie, serve func(reply func(Reply, error)), done func(Reply, error)) {
	var none Reply
	w, answered := p.world, false
	answer := func(reply Reply, err error) {
		if !answered && !p.dead {
			answered = true
			done(reply, err)
		}
	}
	w.send(p.heldUntil[b.index]-w.now, func() {
		reply := func(reply Reply, err error) { w.send(0, func() { answer(reply, err) }) }
		if b.down {
			reply(none, errRefused)
		} else {
			serve(reply)
		}
	})
	w.after(20*time.Millisecond+w.upTo(3*w.weather.longest), func() { answer(none, errTimeout) })
}
