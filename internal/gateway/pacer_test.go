package gateway

import (
	"cmp"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/priority"
)

const fastAppend, slowAppend = time.Millisecond, 15 * time.Millisecond

type pacedLoad struct {
	*Pacer
	clock time.Time
}

func newPacedLoad() *pacedLoad {
	l := &pacedLoad{clock: time.Now()}
	l.Pacer = newPacer(func() time.Time { return l.clock })
	return l
}

// run lets time pass with writes that want a rate and get what the pace allows, and with appends of a latency, if any.
func (l *pacedLoad) run(duration time.Duration, wanted float64, latency time.Duration) {
	const step = paceWindow / 10
	for range duration / step {
		l.clock = l.clock.Add(step)
		l.takeTurn(&l.writes, int(min(wanted, cmp.Or(l.writes.pace, wanted))*step.Seconds()))
		if latency > 0 {
			l.NoteAppend(latency, latency == slowAppend)
		}
	}
}

func TestBulkWorkGetsOverHalfOfItsRateWhileLogsSuffer(t *testing.T) {
	const own = 200 << 20
	l := newPacedLoad()
	l.run(5*time.Second, own, fastAppend)
	require.Zero(t, l.writes.pace, "while appends are fast")

	l.run(paceWindow/2, own, slowAppend)
	require.InEpsilon(t, leastShare*own, l.writes.pace, 0.02, "before the window has ended")
	l.run(10*time.Minute, own, slowAppend)
	require.Greater(t, l.writes.ownRate, 0.95*own, "pacing does not feed on itself")
	require.Zero(t, l.reads.pace, "reads have shown no rate")
}

func TestPacingEndsWhenLogsRecoverOrGoIdle(t *testing.T) {
	for latency, within := range map[time.Duration]time.Duration{fastAppend: 7 * time.Second, 0: 2 * time.Second} {
		l := newPacedLoad()
		l.run(time.Second, 200<<20, fastAppend)
		l.run(time.Second, 200<<20, slowAppend)
		require.InDelta(t, leastShare, l.Share(), 0)
		l.run(within, 200<<20, latency)
		require.InDelta(t, 1, l.Share(), 0)
		require.Zero(t, l.writes.pace)
	}
}

func TestWorkThatGrowsWhilePacedIsFoundByAProbe(t *testing.T) {
	l := newPacedLoad()
	l.run(time.Second, 40<<20, fastAppend)
	l.run(time.Second, 40<<20, slowAppend)
	l.run(probeInterval+time.Second, 400<<20, slowAppend)
	require.Greater(t, l.writes.pace, float64(190<<20))
}

func TestOneSlowAppendPacesNothing(t *testing.T) {
	l := newPacedLoad()
	l.run(time.Second, 200<<20, fastAppend)
	l.NoteAppend(time.Second, true)
	l.run(paceWindow, 200<<20, fastAppend)
	require.InDelta(t, 1, l.Share(), 0)
}

func TestOwnRateIsNotThatOfTheLastMoment(t *testing.T) {
	l := newPacedLoad()
	l.run(10*time.Second, 200<<20, fastAppend)
	l.run(2*paceWindow, 100<<20, fastAppend)
	l.run(paceWindow/2, 200<<20, slowAppend)
	require.Greater(t, l.writes.pace, float64(100<<20))
}

func TestNewWorkIsNotHeldToTheRateOfOldWork(t *testing.T) {
	l := newPacedLoad()
	l.run(10*time.Second, 40<<20, fastAppend)
	l.clock = l.clock.Add(probeInterval)
	l.NoteAppend(fastAppend, false)
	l.clock = l.clock.Add(paceWindow / 2)
	l.run(time.Second, 400<<20, slowAppend)
	require.InEpsilon(t, leastShare*(400<<20), l.writes.pace, 0.02)
}

func TestPacingLastsWhileAFewAppendsInAHundredAreSlow(t *testing.T) {
	l := newPacedLoad()
	for range 200 {
		l.NoteAppend(fastAppend, false)
	}
	for range slowAppends {
		l.NoteAppend(6*fastAppend, true)
	}
	l.clock = l.clock.Add(paceWindow)
	require.InDelta(t, leastShare, l.Share(), 0)
}

const transferBytes = 1 << 20

// pacedTo returns a Pacer that keeps reads to one transfer in each interval, whatever its appends take.
func pacedTo(interval time.Duration) *Pacer {
	p := NewPacer()
	p.windowStart = time.Now().Add(time.Hour)
	p.reads = flow{pace: transferBytes / interval.Seconds(), nextTurn: time.Now(), lastTransfer: time.Now()}
	return p
}

func timeOfRead(t *testing.T, p *Pacer, bytes int) time.Duration {
	began := time.Now()
	p.AwaitRead(t.Context(), bytes)
	return time.Since(began)
}

func TestOnlyLargeTransfersWaitAndNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval = 10 * time.Millisecond
		p := pacedTo(interval)
		require.Zero(t, timeOfRead(t, p, transferBytes))
		require.Zero(t, timeOfRead(t, p, priority.BulkBytes-1))
		require.InDelta(t, interval, timeOfRead(t, p, transferBytes), float64(time.Microsecond))
		turn := time.Now().Add(time.Minute)
		p.reads.nextTurn = turn
		require.Equal(t, longestWait, timeOfRead(t, p, transferBytes))
		require.Equal(t, turn, p.reads.nextTurn, "it has given up its turn")
	})
}

func TestManyWritersKeepToThePace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pace, span = 200 << 20, 4 * time.Second
		l := newPacedLoad()
		l.run(5*time.Second, pace/leastShare, fastAppend)
		l.run(paceWindow, pace/leastShare, slowAppend)
		require.EqualValues(t, largestPart, l.AwaitWrite(t.Context(), 1<<30))
		require.EqualValues(t, 7, l.AwaitWrite(t.Context(), 7))

		p, start := l.Pacer, time.Now()
		p.now = func() time.Time { return l.clock.Add(time.Since(start)) }
		var written atomic.Int64
		var writers sync.WaitGroup
		for range 60 {
			writers.Go(func() {
				for time.Since(start) < span {
					written.Add(p.AwaitWrite(t.Context(), 1<<30))
					p.NoteAppend(slowAppend, true)
				}
			})
		}
		writers.Wait()
		require.InEpsilon(t, pace, float64(written.Load())/time.Since(start).Seconds(), 0.1)
	})
}

func TestBulkWorkIsNotStoppedWhileItsOwnRateIsLearnt(t *testing.T) {
	const own = 200 << 20
	l := newPacedLoad()
	l.run(5*time.Second, own, fastAppend)
	require.False(t, l.MayStopBulkWork(), "while appends are fast")
	l.run(time.Second, own, slowAppend)
	require.True(t, l.MayStopBulkWork())

	l.takeTurn(&l.reads, smallestPart)
	require.False(t, l.MayStopBulkWork(), "while new work runs freely")
	for !l.isProbing {
		l.run(paceWindow/10, own, slowAppend)
	}
	require.False(t, l.MayStopBulkWork(), "during a probe")
	l.run(time.Second, own, slowAppend)
	l.clock = l.clock.Add(paceWindow)
	require.False(t, l.MayStopBulkWork(), "without paced work")
}

func TestPauseEarnsNoBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval = 8 * time.Millisecond
		p := pacedTo(interval)
		<-time.After(10 * longestLag)
		require.Zero(t, timeOfRead(t, p, transferBytes))
		for range 8 {
			require.InDelta(t, interval/catchUpFactor, timeOfRead(t, p, transferBytes), float64(time.Microsecond))
		}
		require.WithinDuration(t, time.Now().Add(-longestLag), p.reads.nextTurn, 8*interval)
	})
}

func TestUnevenWorkKeepsItsPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval, transfers = 5 * time.Millisecond, 1000
		p, began := pacedTo(interval), time.Now()
		for i := range transfers {
			p.AwaitRead(t.Context(), transferBytes)
			if i%100 == 50 {
				<-time.After(10 * interval)
			}
		}
		require.InDelta(t, transfers*interval, time.Since(began), float64(2*interval))
	})
}
