package gateway

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/daybook-storage/daybook/test/harness"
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

// run lets time pass with writes that want a rate and get what the limit allows, and with appends of a latency, if any.
func (l *pacedLoad) run(duration time.Duration, wanted rate.Limit, latency time.Duration) {
	const step = paceWindow / 10
	for range duration / step {
		l.clock = l.clock.Add(step)
		l.count(&l.writes, int(float64(min(wanted, l.writes.limiter.Limit()))*step.Seconds()))
		if latency > 0 {
			l.NoteAppend(latency, latency == slowAppend)
		}
	}
}

func TestBulkWorkGetsOverHalfOfItsRateWhileLogsSuffer(t *testing.T) {
	const own = 200 << 20
	l := newPacedLoad()
	l.run(5*time.Second, own, fastAppend)
	require.Equal(t, rate.Inf, l.writes.limiter.Limit(), "while appends are fast")

	l.run(paceWindow/2, own, slowAppend)
	require.InEpsilon(t, leastShare*own, float64(l.writes.limiter.Limit()), 0.02, "before the window has ended")
	l.run(10*time.Minute, own, slowAppend)
	require.Greater(t, l.writes.ownRate, 0.95*own, "pacing does not feed on itself")
	require.Equal(t, rate.Inf, l.reads.limiter.Limit(), "reads have shown no rate")
}

func TestPacingEndsWhenLogsRecoverOrGoIdle(t *testing.T) {
	for latency, within := range map[time.Duration]time.Duration{fastAppend: 7 * time.Second, 0: 2 * time.Second} {
		l := newPacedLoad()
		l.run(time.Second, 200<<20, fastAppend)
		l.run(time.Second, 200<<20, slowAppend)
		require.InDelta(t, leastShare, l.Share(), 0)
		l.run(within, 200<<20, latency)
		require.InDelta(t, 1, l.Share(), 0)
		require.Equal(t, rate.Inf, l.writes.limiter.Limit())
	}
}

func TestWorkThatGrowsWhilePacedIsFoundByAProbe(t *testing.T) {
	l := newPacedLoad()
	l.run(time.Second, 40<<20, fastAppend)
	l.run(time.Second, 40<<20, slowAppend)
	l.run(probeInterval+time.Second, 400<<20, slowAppend)
	require.Greater(t, float64(l.writes.limiter.Limit()), float64(190<<20))
}

func TestOneSlowAppendPacesNothing(t *testing.T) {
	l := newPacedLoad()
	l.run(time.Second, 200<<20, fastAppend)
	l.NoteAppend(time.Second, true)
	l.run(paceWindow, 200<<20, fastAppend)
	require.InDelta(t, 1, l.Share(), 0)
}

func TestOnlyLargeTransfersWaitAndNotForLong(t *testing.T) {
	p := NewPacer()
	p.windowStart = time.Now().Add(time.Hour)
	p.reads.limiter.SetLimit(1)
	p.AwaitRead(t.Context(), bulkBytes-1)
	require.InDelta(t, paceBytes, p.reads.limiter.Tokens(), 0)
	p.AwaitRead(t.Context(), paceBytes)
	require.Less(t, p.reads.limiter.Tokens(), float64(bulkBytes))

	// At this rate its turn would come in two weeks.
	ctx := harness.Context(t)
	p.AwaitRead(ctx, paceBytes)
	require.NoError(t, ctx.Err())
	require.GreaterOrEqual(t, p.reads.limiter.Tokens(), 0.0, "it has given up its turn")
}
