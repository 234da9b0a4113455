package priority

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// worker does bulk work on a core where each offer costs a given wait.
type worker struct {
	*yielder
	steps  Steps
	wait   time.Duration
	offers int
}

func newWorker(wait time.Duration) *worker {
	w := &worker{wait: wait}
	w.yielder = &yielder{epoch: time.Now(), late: newWatcher(), yield: func() {
		w.offers++
		<-time.After(w.wait)
	}}
	return w
}

// work does that many steps, and returns how often it has offered its core.
func (w *worker) work(steps int, besideLog bool) int {
	before := w.offers
	for range 4 * steps {
		if besideLog {
			w.noteAppend()
		}
		w.check(&w.steps, BulkBytes)
		<-time.After(stepTime / 4)
	}
	return w.offers - before
}

func TestBulkWorkGivesWayAfterEachStepWhileALogIsActive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorker(stepAllowance / 2)
		require.Zero(t, w.work(100, false))
		require.Zero(t, w.work(1, true), "work of one step")
		require.Equal(t, 100, w.work(100, true))
		<-time.After(activeTime)
		require.False(t, w.isActive())
		require.Zero(t, w.work(100, false))
	})
}

func TestBulkWorkGoesOnGivingWayOnBusyCores(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorker(1500 * time.Microsecond)
		w.work(1, true)
		require.Equal(t, 1000, w.work(1000, true))
		w.wait = 0
		w.work(100, true)
		w.wait = 80 * time.Millisecond
		require.Equal(t, 2, w.work(2, true), "short waits have saved up for a long one")
	})
}

func TestLongStepsGiveWayLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorker(0)
		w.steps = LongSteps()
		w.work(1, true)
		require.Equal(t, 100, w.work(300, true))
	})
}

func TestLateAppendStopsBulkWorkButNotShortWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, began := newWorker(0), time.Now()
		w.late.begin(0)
		w.noteAppend()
		<-time.After(time.Millisecond)
		w.check(&w.steps, BulkBytes/2)
		w.check(&w.steps, BulkBytes/2)
		require.Equal(t, time.Millisecond, time.Since(began))
		w.check(&w.steps, 1)
		require.Equal(t, longestStop, time.Since(began))
	})
}

func TestBusyProgramDoesNotStarveBulkWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const steps = 1000
		w := newWorker(0)
		w.work(steps, true)
		w.wait = 10 * stepAllowance
		began := time.Now()
		require.Positive(t, w.work(steps, true))
		require.LessOrEqual(t, time.Since(began), 25*steps*stepTime, "it keeps about a twentieth of the time")
	})
}

func TestGivingWayResumesSoonAfterAPauseOfTheProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorker(time.Hour)
		require.Equal(t, 1, w.work(2, true))
		w.wait = 0
		require.Positive(t, w.work(int(maxAllowance/stepAllowance)+1, true))
	})
}
