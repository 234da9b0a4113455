package sim

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/daybook-storage/daybook/fencing"
)

// patience is the simulated time in which work must end once the faults have.
const patience = 2 * time.Minute

var quorums = []fencing.Quorum{
	{Ensemble: 1, Write: 1, Ack: 1},
	{Ensemble: 2, Write: 2, Ack: 2},
	{Ensemble: 3, Write: 3, Ack: 2},
	{Ensemble: 3, Write: 2, Ack: 2},
	{Ensemble: 4, Write: 2, Ack: 2},
	{Ensemble: 5, Write: 3, Ack: 2},
	{Ensemble: 2, Write: 2, Ack: 1},
	{Ensemble: 4, Write: 4, Ack: 3},
}

// event is something that happens at a simulated time. Events at the same time happen in the order in which
// they were scheduled.
type event struct {
	at    time.Duration
	order int
	do    func()
}

// agenda is a heap of the pending events, the earliest first.
type agenda []event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].order < a[j].order
}
func (a *agenda) Push(any) { *a = (*a)[:len(*a)+1] }
func (a *agenda) Pop() any { *a = (*a)[:len(*a)-1]; return nil }

// world is the whole state of one run: its clock, its source of randomness, the simulated servers and the
// checkers. Only the goroutine that calls run touches it.
type world struct {
	random    *rand.Rand
	now       time.Duration
	agenda    agenda
	scheduled int
	// isCrowded is set in the worlds where writers must sometimes wait for their turn to send.
	isCrowded bool
	// afterEvent is called after each event. Scenarios with segments and logs set it, to serve the calls that
	// their goroutines have made meanwhile.
	afterEvent func()

	quorum    fencing.Quorum
	weather   weather
	bookies   []*bookie
	processes []*process
	store     store
	// ledgers has the checker of each ledger, by id.
	ledgers map[uint64]*history
	lastID  uint64
	// wipes counts the bookies' disks that were lost. From an ack quorum of them on, data may rightly be
	// gone.
	wipes int
	// rollbacks counts the times that the metadata has gone back in time, or was wiped.
	rollbacks int
	// outOfDate is set while a rollback has left the store without an acknowledged change. The ledgers'
	// histories ignore the store's changes meanwhile.
	outOfDate bool

	// trace is nil except when a seed is played again to show its events.
	trace *strings.Builder
	// reached counts how often each situation was met, over all seeds of a test.
	reached map[string]int
	// violation describes the first check that failed. It ends the run.
	violation string
}

func newWorld(seed uint64, reached map[string]int, trace *strings.Builder) *world {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)), quorum: quorums[seed%uint64(len(quorums))], afterEvent: func() {},
		store: store{nodes: map[string][]node{}}, ledgers: map[uint64]*history{}, reached: reached, trace: trace,
		isCrowded: seed%13 == 7,
	}
	for i := range w.quorum.Ensemble + w.random.IntN(3) {
		w.bookies = append(w.bookies, newBookie(w, i))
	}
	w.log("quorum %v on %d bookies", w.quorum, len(w.bookies))
	return w
}

func (w *world) log(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%10.3f ms  %s\n", w.now.Seconds()*1000, maskTokens(fmt.Sprintf(format, args...)))
	}
}

// require records a violation unless holds is true. It does not stop its caller.
func (w *world) require(holds bool, format string, args ...any) {
	if !holds && w.violation == "" {
		w.violation = fmt.Sprintf(format, args...)
		w.log("VIOLATION: %s", w.violation)
	}
}

// reach notes that the run has met a situation which a test may insist on.
func (w *world) reach(situation string) { w.reached[situation]++ }

func (w *world) chance(probability float64) bool {
	return probability > 0 && w.random.Float64() < probability
}

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(d) + 1))
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (w *world) milliseconds(choices ...int) time.Duration {
	return time.Duration(oneOf(w.random, choices...)) * time.Millisecond
}

// after schedules do for d from now. The event is put into the slice here and read from it in run, and does
// not pass through Push and Pop, whose interface argument would cost an allocation for each event.
func (w *world) after(d time.Duration, do func()) {
	w.scheduled++
	w.agenda = append(w.agenda, event{w.now + d, w.scheduled, do})[:len(w.agenda)]
	heap.Push(&w.agenda, nil)
}

// run plays events until none is left or a check fails.
func (w *world) run() {
	for deadline := w.now + patience; len(w.agenda) > 0 && w.violation == ""; w.afterEvent() {
		next := w.agenda[0]
		heap.Pop(&w.agenda)
		if w.now = next.at; w.now > deadline {
			w.require(false, "work goes on without end")
		}
		next.do()
	}
}
