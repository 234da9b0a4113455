package logs

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/internal/gateway"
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

func TestTimedAppendIsWatchedWhileBulkWorkIsPaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timer := &appendTimer{pacer: gateway.NewPacer(), fastest: [2]time.Duration{time.Millisecond, time.Millisecond}}
		appendOne := func() (isWatched bool) {
			timer.noteRequest(&logv1.AppendRequest{FirstAddress: timer.durable, Records: [][]byte{{1}}})
			isWatched = timer.watched != nil
			<-time.After(time.Millisecond)
			timer.noteDurable(timer.durable + 1)
			return isWatched
		}
		require.False(t, appendOne())
		for !timer.pacer.MayStopBulkWork() {
			<-time.After(time.Millisecond)
			timer.pacer.AwaitWrite(t.Context(), 1<<20)
			timer.pacer.NoteAppend(time.Second, true)
		}
		require.True(t, appendOne())
		require.True(t, appendOne(), "the one before has made room")
	})
}
