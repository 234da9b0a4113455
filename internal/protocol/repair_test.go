package protocol

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
)

// withGap returns a writer whose member c has missed entries 0 and 1, with no spare.
func withGap(t *testing.T) writerScript {
	s := startWriter(t, "3/3/2")
	s.write(2)
	s.fail("c")
	s.pick(nil)
	s.ack("ab")
	s.Equal("0:abc c<0", layout(s.land()))
	return s
}

func TestRolloverRequestMakesAnIdleWriterEndTheGapOfAMemberThatIsBack(t *testing.T) {
	s := withGap(t)
	s.RequestRollover(1, nil)
	s.drain()
	s.EqualValues(1, s.land().Answered)
	s.True(s.Pick.MayReturn)
	s.pick(offer(2, "c"))
	filled := s.land()
	s.Equal("0:abc c<0-2", layout(filled))

	s.RequestRollover(1, members("a"))
	s.drain()
	s.Nil(s.Pick, "a rollover request is answered once")

	filled = proto.CloneOf(filled)
	ClearGap(filled, Gap{members("c")[0], 0, 2})
	s.Close(time.Second)
	s.drain()
	s.see(filled, 1)
	s.Equal("0:abc", layout(s.land()), "a gap that repair has filled stays away")
}

func TestGapThatGrowsAgainIsNotCleared(t *testing.T) {
	s := withGap(t)
	open, _ := GapOf(s.updater.record, members("c")[0])
	record := proto.CloneOf(s.updater.record)
	ClearGap(record, open)
	NoteGap(record, Gap{open.Member, 1, 2})
	s.Equal("0:abc c<0", layout(record), "only the writer ends a gap")

	s.RequestRollover(1, nil)
	s.drain()
	s.land()
	s.pick(offer(2, "c"))
	ended, _ := GapOf(s.land(), open.Member)
	s.write(1)
	s.fail("c")
	s.pick(nil)
	s.ack("ab")
	record = proto.CloneOf(s.land())
	ClearGap(record, ended)
	s.Equal("0:abc c<0", layout(record))
}

func TestRolloverRequestMakesAWriterLeaveAMemberThatItHasNotSeenFail(t *testing.T) {
	s := startWriter(t, "3/3/2")
	s.write(2)
	s.ack("abc")
	s.RequestRollover(1, members("bz"))
	s.drain()
	s.land()
	s.Equal([]int{1}, s.Pick.Vacant)
	s.pick(offer(1, "d"))
	s.Equal("0:abc 2:adc", layout(s.land()))
}

func TestReplace(t *testing.T) {
	record := newRecord("3/3/2")
	addFragment(record, NewFragment(5, 50, members("abd")))
	shares, e := Shares(record), members("e")[0]
	require.False(t, Replace(record, shares[3], e), "the last fragment of an open ledger")
	require.False(t, Replace(record, shares[0], members("b")[0]), "a bookie that has another slot")
	require.False(t, Replace(record, shares[0].Within(0, 3), e), "a copy of less than the share")
	require.True(t, Replace(record, shares[0], e))
	require.False(t, Replace(record, shares[0], members("f")[0]), "a member that is replaced already")

	record.State, record.LastEntry = Closed, 4
	empty := Shares(record)[5]
	require.True(t, empty.IsEmpty() && Replace(record, empty, e))
	require.Equal(t, "0:ebc 5:abe", layout(record))
}
