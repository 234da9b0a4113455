package tier2

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/test/harness"
)

// timedSource gives each piece after its pause, on synctest's clock.
type timedSource struct {
	pieces [][]byte
	pause  time.Duration
}

func (s *timedSource) Read(p []byte) (int, error) {
	if <-time.After(s.pause); len(s.pieces) == 0 {
		return 0, io.EOF
	}
	n := copy(p, s.pieces[0])
	s.pieces = s.pieces[1:]
	return n, nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func unacknowledged() int64 { return 0 }

func TestGatherMakesLargeWritesOnlyWhileTheyAreQuick(t *testing.T) {
	const mib = 1 << 20
	for perMiB, wantLargest := range map[time.Duration]int{time.Millisecond: gatherBytes, 125 * time.Millisecond: 2 * mib, time.Minute: mib} {
		synctest.Test(t, func(t *testing.T) {
			var written, largest int
			_, err := gather(writerFunc(func(p []byte) (int, error) {
				written, largest = written+len(p), max(largest, len(p))
				return len(p), nil
			}), &timedSource{slices.Repeat([][]byte{make([]byte, mib)}, 400), time.Millisecond}, func() int64 {
				return mib * int64(time.Since(time.Unix(0, 0))/perMiB)
			})
			require.NoError(t, err)
			require.Equal(t, []int{400 * mib, wantLargest}, []int{written, largest}, "at %v a MiB", perMiB)
		})
	}
}

func TestGatherJoinsWholeReadsAndHoldsNoneForLong(t *testing.T) {
	const pipeBytes, reads = 60_000, 400
	input := harness.RandomBytes(1, pipeBytes*reads)
	for pause, wantWrites := range map[time.Duration]int{0: reads/18 + 1, 11 * time.Millisecond: reads / 5, time.Hour: reads} {
		synctest.Test(t, func(t *testing.T) {
			var output []byte
			began, writes := time.Now(), 0
			n, err := gather(writerFunc(func(p []byte) (int, error) {
				oldestRead := began.Add(pause * time.Duration(1+len(output)/pipeBytes))
				if held := time.Since(oldestRead); held > gatherTime || len(p)%pipeBytes != 0 {
					t.Errorf("%d bytes were written after %v", len(p), held)
				}
				output, writes = append(output, p...), writes+1
				return len(p), nil
			}), &timedSource{slices.Collect(slices.Chunk(input, pipeBytes)), pause}, unacknowledged)
			require.NoError(t, err)
			require.EqualValues(t, len(input), n)
			require.True(t, bytes.Equal(input, output))
			require.Equal(t, wantWrites, writes, "with reads %v apart", pause)
		})
	}
}

func TestGatherWritesWhatPrecedesAFailedRead(t *testing.T) {
	var output bytes.Buffer
	n, err := gather(&output, io.MultiReader(bytes.NewBufferString("kept"), iotest.ErrReader(io.ErrUnexpectedEOF)), unacknowledged)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.EqualValues(t, 4, n)
	require.Equal(t, "kept", output.String())
}

func TestGatherWritesNothingAfterAFailedWrite(t *testing.T) {
	refusal := errors.New("refused")
	for _, pause := range []time.Duration{0, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			writes := 0
			n, err := gather(writerFunc(func([]byte) (int, error) {
				writes++
				return 0, refusal
			}), &timedSource{slices.Repeat([][]byte{make([]byte, rpc.FrameBytes)}, 20), pause}, unacknowledged)
			<-time.After(2 * gatherTime)
			require.ErrorIs(t, err, refusal)
			require.Zero(t, n)
			require.Equal(t, 1, writes)
		})
	}
}
