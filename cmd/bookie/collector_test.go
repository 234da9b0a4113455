package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestGCPercentFollowsWhatTheHeapHolds(t *testing.T) {
	const mib = 1 << 20
	require.Equal(t, 35, gcPercent(400*mib, 0, false))
	require.Equal(t, 100, gcPercent(400*mib, 400*mib, false))
	require.Equal(t, 100, gcPercent(400*mib, 900*mib, false))
	require.Equal(t, 50, gcPercent(32*mib, 0, false))
	require.Equal(t, maxGCPercent, gcPercent(0, 0, false))
}

func TestSmallHeapIsCollectedLessOftenWhileALogIsActive(t *testing.T) {
	const mib = 1 << 20
	require.Equal(t, 150, gcPercent(32*mib, 0, true))
	require.Equal(t, 35, gcPercent(400*mib, 0, true), "a large heap gets no more room")
}

func TestCollectorIsPacedAgainAfterEachCollection(t *testing.T) {
	paceCollector()
	for range 2 {
		debug.SetGCPercent(maxGCPercent + 1)
		harness.Await(t, "GOGC is set again", func() bool {
			runtime.GC()
			gogc := []metrics.Sample{{Name: "/gc/gogc:percent"}}
			metrics.Read(gogc)
			return gogc[0].Value.Uint64() <= maxGCPercent
		})
	}
}
