package fencing

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func allQuorums() (quorums []Quorum) {
	for e := 1; e <= 6; e++ {
		for w := 1; w <= e; w++ {
			for a := 1; a <= w; a++ {
				quorums = append(quorums, Quorum{e, w, a})
			}
		}
	}
	return quorums
}

func TestQuorumOrdering(t *testing.T) {
	for _, q := range append(allQuorums(), Quorum{32, 32, 32}) {
		parsed, err := ParseQuorum(q.String())
		require.NoError(t, err)
		require.Equal(t, q, parsed)
	}
	for _, text := range []string{"2/3/2", "3/2/3", "3/3/0", "0/0/0", "-1/-1/-1", "33/3/2", "3/3", "3/3/2/1", "a/b/c", ""} {
		_, err := ParseQuorum(text)
		require.ErrorIs(t, err, ErrInvalidQuorum, text)
	}
}

func TestWriteSetIsRoundRobin(t *testing.T) {
	for _, q := range append(allQuorums(), Quorum{32, 32, 1}, Quorum{32, 5, 1}) {
		for _, entry := range []int64{0, 1, 2, 5, 31, 1 << 40} {
			var want Slots
			for i := range int64(q.Write) {
				want |= Slot(int((entry + i) % int64(q.Ensemble)))
			}
			require.Equal(t, want, q.WriteSet(entry), "%v entry %d", q, entry)
		}
	}
}

// Covered must be exact: accepting fewer fenced slots would be unsafe, and demanding more would wait needlessly.
func TestCoveredExactlyWhenNoAckQuorumIsLeft(t *testing.T) {
	for _, q := range allQuorums() {
		for fenced := range q.All() + 1 {
			canAck := false
			for entry := range int64(q.Ensemble) {
				canAck = canAck || (q.WriteSet(entry)&^fenced).Len() >= q.Ack
			}
			require.Equal(t, !canAck, q.Covered(fenced), "%v fenced %b", q, fenced)
		}
	}
}

func TestDecide(t *testing.T) {
	q := Quorum{5, 3, 2} // entry 4 is on slots 4, 0 and 1
	require.Equal(t, Present, q.Decide(4, true, 0b00011, 0))
	require.Equal(t, Absent, q.Decide(4, false, 0b10001, 0))
	require.Equal(t, Undecided, q.Decide(4, false, 0b01101, 0), "only the write set's denials count")
	require.Equal(t, Undecided, q.Decide(4, false, 0b00001, 0b00010))
	require.Equal(t, Unknown, q.Decide(4, false, 0b00001, 0b10010))
	require.Equal(t, Unknown, q.Decide(4, false, 0, 0b10011))
}

func TestEpochs(t *testing.T) {
	ascending := []Epoch{{}, {1, true}, {1, false}, {2, true}, {2, false}}
	for i, a := range ascending {
		for j, b := range ascending {
			require.Equal(t, max(-1, min(1, i-j)), a.Compare(b), "%v against %v", a, b)
		}
	}
	next, err := Epoch{Number: 7}.Claim(0)
	require.NoError(t, err)
	require.Equal(t, Epoch{8, true}, next)
	_, err = Epoch{Number: math.MaxInt64}.Claim(0)
	require.ErrorIs(t, err, ErrInvalidEpoch)
	_, err = Epoch{}.Claim(-1)
	require.ErrorIs(t, err, ErrInvalidEpoch)
}
