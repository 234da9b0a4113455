package priority

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// holdOf returns how long bulk work that comes now is stopped.
func holdOf(w *watcher) time.Duration {
	began := time.Now()
	w.awaitLate()
	return time.Since(began)
}

func TestBulkWorkStopsOnlyWhileAnAppendIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatcher()
		require.Nil(t, w.begin(longestExpected+1))
		a := w.begin(time.Millisecond)
		time.AfterFunc(3*time.Millisecond, a.End)
		require.Zero(t, holdOf(w))

		<-time.After(2 * time.Millisecond)
		w.begin(0).End()
		require.Equal(t, time.Millisecond, holdOf(w), "a later append changes nothing")
		require.Zero(t, holdOf(w))
	})
}

func TestAppendThatNeverEndsStopsBulkWorkOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatcher()
		lost := w.begin(0)
		<-time.After(time.Millisecond)
		require.Equal(t, longestHold-time.Millisecond, holdOf(w))
		require.Zero(t, holdOf(w))

		require.NotNil(t, w.begin(0))
		lost.End()
		<-time.After(time.Millisecond)
		require.Positive(t, holdOf(w), "the next append is still watched")
	})
}

func TestAppendsThatAreAlwaysLateLeaveBulkWorkMostOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const span = 10 * time.Second
		w, began := newWatcher(), time.Now()
		var held time.Duration
		for time.Since(began) < span {
			w.begin(0)
			<-time.After(50 * time.Microsecond)
			held += holdOf(w)
		}
		require.InDelta(t, holdShare, float64(held)/float64(span), 0.02)
	})
}
