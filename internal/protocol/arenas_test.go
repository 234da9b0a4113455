package protocol

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/entry"
)

func TestArenaIsBoundedHoweverLargeTheBacklog(t *testing.T) {
	for payload, limit := range map[int]int{100: arenaBytes, 200 << 10: largeArenaBytes} {
		var as arenas
		as.encode(&entry.Entry{LAC: -1, Payload: make([]byte, payload)}, 1<<30, 0)
		size := cap(*as[0].buffer)
		require.True(t, size > limit/2 && size <= limit, "%d bytes for a payload of %d", size, payload)
	}
}

func TestAnUnansweredAddKeepsItsBytes(t *testing.T) {
	s := startWriter(t, "3/3/2")
	s.write(1)
	late := s.take("c")
	s.ack("ab")
	s.answerAdds(late, errTimeout)
	s.pick(nil)
	for range 100 {
		s.write(1)
		s.ack("ab")
	}
	s.Empty(s.arenas)
	s.Adds = late
	s.Equal([]int64{0}, s.sentIDs("c"))
}

// Under the race detector a sync.Pool drops buffers at random, so the test tries several times.
func TestMemoryIsUsedAgainOnceEveryBookieHasAnswered(t *testing.T) {
	s, seen := startWriter(t, "3/3/2"), map[*byte]bool{}
	for range 100 {
		s.write(1)
		seen[&s.Adds[0].Entries[0][0]] = true
		s.ack("ab")
		s.Len(s.arenas, 1)
		s.ack("c")
	}
	s.Less(len(seen), 100)
}
