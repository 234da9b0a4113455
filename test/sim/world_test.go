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

type event struct {
	at    time.Duration
	order int
	do    func()
}

type agenda []event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].order < a[j].order
}
func (a *agenda) Push(any) { *a = (*a)[:len(*a)+1] }
func (a *agenda) Pop() any { *a = (*a)[:len(*a)-1]; return nil }

// world is one run. Only the goroutine that calls run touches it.
type world struct {
	random    *rand.Rand
	now       time.Duration
	agenda    agenda
	scheduled int
	// afterEvent is set where blocking code takes part.
	afterEvent func()

	quorum    fencing.Quorum
	weather   weather
	bookies   []*bookie
	processes []*process
	store     store
	ledgers   map[uint64]*history
	lastID    uint64
	wipes     int
	// rollbacks counts the times that the metadata has gone back in time, or was wiped.
	rollbacks int
	// outOfDate is set while the store lacks an acknowledged change. The ledgers' histories do not follow it then.
	outOfDate bool

	// trace is nil except in a replay. reached counts the situations that runs have met.
	trace     *strings.Builder
	reached   map[string]int
	violation string
}

func newWorld(seed uint64, reached map[string]int, trace *strings.Builder) *world {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)), quorum: quorums[seed%uint64(len(quorums))], afterEvent: func() {},
		store: store{nodes: map[string][]node{}}, ledgers: map[uint64]*history{}, reached: reached, trace: trace,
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

func (w *world) require(holds bool, format string, args ...any) {
	if !holds && w.violation == "" {
		w.violation = fmt.Sprintf(format, args...)
		w.log("VIOLATION: %s", w.violation)
	}
}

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

// after and run move events in and out themselves, which spares container/heap an allocation for each.
func (w *world) after(d time.Duration, do func()) {
	w.scheduled++
	w.agenda = append(w.agenda, event{w.now + d, w.scheduled, do})[:len(w.agenda)]
	heap.Push(&w.agenda, nil)
}

// run returns when nothing is left to happen.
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
