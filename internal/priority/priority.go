// Package priority lets the small appends of logs go before the bulk work on the same cores.
//
// An append passes some twenty threads in four processes, and on busy cores each of them waits until a bulk thread has
// used up its turn. Threads of low priority would not help: Go runs any goroutine on any thread, and one that is starved
// while it holds a lock of the runtime stops the whole process. So bulk work gives way: after each short step it offers
// its core to any thread that waits. That costs next to nothing if none does. If an append is late all the same,
// bulk work stops for a moment (late.go).
package priority

import (
	"sync/atomic"
	"time"
)

// SmallAppendBytes is the size up to which an append counts as small. A larger one is bulk work itself.
const SmallAppendBytes = 64 << 10

// BulkBytes is how much a piece of work must move to be paced, or stopped for a late append. Less may itself be urgent.
const BulkBytes = 128 << 10

const (
	// activeTime is how long after an append bulk work goes on giving way.
	activeTime = 100 * time.Millisecond
	// stepTime is how long bulk work runs between two offers of its core.
	stepTime = 100 * time.Microsecond
	// longStepTime replaces stepTime for LongSteps.
	longStepTime = 300 * time.Microsecond
	// stepAllowance is how long a step may wait for its core, on average. The thread that gets the core need not be a
	// log's, and may keep it for milliseconds. Without this limit, any busy program on the host would starve bulk work.
	// With a log and paced bulk work on two cores, a step waits 1 to 1.3 ms on average. The limit must be well above that,
	// or bulk work stops giving way when the cores are busiest.
	stepAllowance = 2 * time.Millisecond
	// maxAllowance bounds what short waits save up for long ones.
	maxAllowance = 100 * time.Millisecond
)

// process is what all bulk work of this process shares.
var process = &yielder{epoch: time.Now(), yield: yieldCore, late: newWatcher()}

// yielder decides when to give way. It is safe for concurrent use.
type yielder struct {
	epoch time.Time
	yield func()
	late  *watcher
	// activeUntil is in nanoseconds since epoch. It is 0 until the first append.
	activeUntil atomic.Int64
	// allowance is how many nanoseconds bulk work may still wait.
	allowance atomic.Int64
}

// NoteAppend says that a log is taking small appends, so that this process's bulk work gives way for a while.
func NoteAppend() { process.noteAppend() }

func (y *yielder) noteAppend() { y.activeUntil.Store(int64(time.Since(y.epoch) + activeTime)) }

// IsActive reports whether bulk work gives way now. Work that is cheaper in large steps asks before it takes small ones.
func IsActive() bool { return process.isActive() }

func (y *yielder) isActive() bool {
	until := y.activeUntil.Load()
	return until != 0 && int64(time.Since(y.epoch)) < until
}

// Steps divides one goroutine's bulk work into steps. The zero value is ready for use.
type Steps struct {
	// began is when the present step began, or zero before the first.
	began time.Time
	// bytes totals what Check has been told of.
	bytes int64
	// isLong is set by LongSteps.
	isLong bool
}

// LongSteps returns Steps that give way less often. They are for a goroutine that handles every byte of a write in sequence,
// where a wait after each short step would hold the write below its paced rate. Work shorter than a step never gives way.
func LongSteps() Steps { return Steps{isLong: true} }

func (s *Steps) isOver() bool {
	if s.isLong {
		return time.Since(s.began) >= longStepTime
	}
	return time.Since(s.began) >= stepTime
}

// Check waits for a late append, and gives way if the present step is over. Bulk work calls it every few dozen
// microseconds with the bytes that it has moved meanwhile, while it holds no lock that an append needs.
func (s *Steps) Check(bytes int) { process.check(s, bytes) }

func (y *yielder) check(s *Steps, bytes int) {
	if !y.isActive() {
		return
	}
	if s.began.IsZero() {
		s.began = time.Now()
	}
	if s.bytes += int64(bytes); s.bytes > BulkBytes {
		y.late.awaitLate()
	}
	if s.isOver() {
		y.giveWay()
		s.began = time.Now()
	}
}

func (y *yielder) giveWay() {
	if y.allowance.Load() < int64(maxAllowance) && y.allowance.Add(int64(stepAllowance)) <= 0 {
		return
	}
	began := time.Now()
	y.yield()
	// One long wait, as when the process was stopped, must not end all giving way for long.
	y.allowance.Add(-int64(min(time.Since(began), maxAllowance)))
}
