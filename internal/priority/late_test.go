package priority

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// stopOf returns how long bulk work that comes now is stopped.
func stopOf(w *watcher) time.Duration {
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
		require.Zero(t, stopOf(w))

		<-time.After(2 * time.Millisecond)
		w.begin(0).End()
		require.Equal(t, time.Millisecond, stopOf(w), "a later append changes nothing")
		require.Zero(t, stopOf(w))
	})
}

func TestAppendThatNeverEndsStopsBulkWorkOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatcher()
		lost := w.begin(0)
		<-time.After(time.Millisecond)
		require.Equal(t, longestStop-time.Millisecond, stopOf(w))
		require.Zero(t, stopOf(w))

		require.NotNil(t, w.begin(0))
		lost.End()
		<-time.After(time.Millisecond)
		require.Positive(t, stopOf(w), "the next append is still watched")
	})
}

func TestAppendsThatAreAlwaysLateLeaveBulkWorkMostOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const span = 10 * time.Second
		w, began := newWatcher(), time.Now()
		var stopped time.Duration
		for time.Since(began) < span {
			w.begin(0)
			<-time.After(50 * time.Microsecond)
			stopped += stopOf(w)
		}
		require.InDelta(t, stopShare, float64(stopped)/float64(span), 0.02)
	})
}
