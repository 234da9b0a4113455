package logs

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/internal/gateway"
	"github.com/daybook-storage/daybook/test/harness"
)

func TestAppendIsJudgedByItsOwnStreamsRecentOnes(t *testing.T) {
	timer, start := &appendTimer{}, time.Now()
	for _, step := range []struct {
		second, milliseconds int
		isSlow               bool
	}{
		{0, 50, false}, {1, 1, false}, {2, 5, false}, {3, 6, true}, {61, 50, true}, {122, 50, false}, {123, 203, true},
	} {
		require.Equal(t, step.isSlow, timer.isSlow(time.Duration(step.milliseconds)*time.Millisecond, start.Add(time.Duration(step.second)*time.Second)), "%+v", step)
	}
}

func TestOnlyASmallAppendWithFewBeforeItIsTimed(t *testing.T) {
	timer := &appendTimer{pacer: gateway.NewPacer(), durable: 1}
	timer.noteRequest(&logv1.AppendRequest{FirstAddress: 1, Records: [][]byte{make([]byte, timedBytes+1)}})
	timer.noteRequest(&logv1.AppendRequest{FirstAddress: 1 + timedRecords, Records: [][]byte{{1}}})
	require.Zero(t, timer.began)
	timer.noteRequest(&logv1.AppendRequest{FirstAddress: 2, Records: [][]byte{{1}}})
	timer.noteDurable(2)
	require.NotZero(t, timer.began)
	timer.noteDurable(3)
	require.Zero(t, timer.began)
	require.Positive(t, timer.fastest[0])
}

func TestTimedAppendIsWatchedUntilItIsDurable(t *testing.T) {
	timer := &appendTimer{pacer: gateway.NewPacer(), fastest: [2]time.Duration{time.Hour, time.Hour}}
	for address := range int64(2) {
		// An append of another test may still be watched.
		harness.Await(t, "the append is watched", func() bool {
			timer.began = time.Time{}
			timer.noteRequest(&logv1.AppendRequest{FirstAddress: address, Records: [][]byte{{1}}})
			return timer.watched != nil
		})
		timer.noteDurable(address + 1)
	}
}
