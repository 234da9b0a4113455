package priority

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// longestStop is how long one late append stops bulk work. After that, something else must be delaying it.
	longestStop = 5 * time.Millisecond
	// longestExpected keeps one slow append from taking the watcher's one place for long.
	longestExpected = 50 * time.Millisecond
	// stopShare bounds the part of all time in which bulk work stops, and stopBurst what quiet times save up for that.
	stopShare = 0.4
	stopBurst = 100 * time.Millisecond
)

// watcher stops bulk work while an append is late. It watches one append at a time, and is safe for concurrent use.
type watcher struct {
	watched atomic.Pointer[Append]
	// credit has a token for each microsecond for which bulk work may be stopped.
	credit *rate.Limiter
}

func newWatcher() *watcher {
	return &watcher{credit: rate.NewLimiter(stopShare*rate.Limit(time.Second.Microseconds()), int(stopBurst.Microseconds()))}
}

// Append is a small append that is not answered yet.
type Append struct {
	watcher *watcher
	lateAt  time.Time
	ended   chan struct{}
}

// BeginAppend has this process's bulk work stop if an append has not ended within the time expected. Offering the core is
// not enough then, since the append waits behind every bulk thread in turn, and behind their transfers.
// It returns nil if another append is being watched, if this one is expected to be slow, or if bulk work has been stopped too much lately.
func BeginAppend(expected time.Duration) *Append { return process.late.begin(expected) }

func (w *watcher) begin(expected time.Duration) *Append {
	now := time.Now()
	if other := w.watched.Load(); other != nil {
		if now.Sub(other.lateAt) < longestStop {
			return nil
		}
		other.End()
	}
	if expected > longestExpected || w.credit.TokensAt(now) <= 0 {
		return nil
	}
	a := &Append{watcher: w, lateAt: now.Add(expected), ended: make(chan struct{})}
	if !w.watched.CompareAndSwap(nil, a) {
		return nil
	}
	return a
}

// End lets bulk work go on. It may be called on nil, and need not be called for an append that has failed.
func (a *Append) End() {
	if a == nil || !a.watcher.watched.CompareAndSwap(a, nil) {
		return
	}
	close(a.ended)
	now := time.Now()
	if stopped := min(now.Sub(a.lateAt), longestStop); stopped > 0 {
		a.watcher.credit.ReserveN(now, int(stopped.Microseconds()))
	}
}

// awaitLate waits for the watched append if that is late.
func (w *watcher) awaitLate() {
	a := w.watched.Load()
	if a == nil {
		return
	}
	if late := time.Since(a.lateAt); late > 0 && late < longestStop {
		select {
		case <-a.ended:
		case <-time.After(longestStop - late):
		}
	}
}
