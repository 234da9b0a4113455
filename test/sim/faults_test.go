package sim

import (
	"errors"
	"time"
)

// weather is the rates of faults. Each seed has its own, with some at zero, so
// that rare faults are not always drowned by common ones. The zero value is calm.
type weather struct {
	drop, duplicate, slow, garble, staleRead, doubtfulCommit float64
	// longest bounds a delay.
	longest time.Duration
}

func (w *world) calm() bool { return w.weather == weather{} }

// storm has faults happen for a while, at most maxWipes of which empty a disk.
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

// latency reorders messages, since each has its own.
func (w *world) latency() time.Duration {
	if w.chance(w.weather.slow) {
		return w.upTo(w.weather.longest)
	}
	return w.upTo(time.Millisecond)
}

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

// call answers exactly once, unless the caller dies. serve may run twice, late, or never.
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
