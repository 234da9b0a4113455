package protocol

import (
	"testing"
	"time"
)

func TestLACOfAnEntryThatIsHeldIsAnnouncedByItself(t *testing.T) {
	s := startWriter(t, "1/1/1")
	s.write(1 + openBatches)
	s.answerAdds(s.take("a")[:1], nil)
	s.Append(nil, nil)
	s.drain()
	s.Empty(s.Adds)
	s.tick(2)
	s.Equal([]LACUpdate{{To: members("a")[0], LAC: 0}}, s.LACs)
}

func TestEntriesGatherBehindOpenBatches(t *testing.T) {
	s := startWriter(t, "1/1/1")
	appendEach := func(sizes ...int) {
		for _, size := range sizes {
			s.Append(nil, make([]byte, size))
			s.drain()
		}
	}
	appendEach(1, 1, 1, 1)
	s.Equal([]int64{0, 1}, s.sentIDs("a"))
	s.answerAdds(s.take("a")[:1], nil)
	s.Equal([]int64{2, 3}, s.sentIDs("a"))
	s.Len(s.take("a"), 1)

	appendEach(1, BatchBytes, 1)
	s.Equal([]int64{4, 5}, s.sentIDs("a"), "a full batch does not wait")
	s.Close(time.Second)
	s.drain()
	s.Equal([]int64{4, 5, 6}, s.sentIDs("a"))
}
