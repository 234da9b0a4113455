package protocol

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/entry"
)

var errTimeout = errors.New("timeout")

// members returns one member for each letter.
func members(letters string) (ensemble []Member) {
	for _, letter := range letters {
		ensemble = append(ensemble, Member{ID: string(letter), Incarnation: 1})
	}
	return ensemble
}

func offer(slot int, letter string) map[int]Member { return map[int]Member{slot: members(letter)[0]} }

func newRecord(quorum string) *recordsv1.Ledger {
	q, _ := fencing.ParseQuorum(quorum)
	return &recordsv1.Ledger{
		Id: 1, Quorum: cluster.QuorumRecord(q), State: Open,
		Fragments: []*recordsv1.Fragment{NewFragment(0, 0, members("abcdefg"[:q.Ensemble]))},
	}
}

// layout prints fragments as "0:abc 2:abd", then gaps as "c<1", or "c<1-3" with an end.
func layout(record *recordsv1.Ledger) (text string) {
	for _, fragment := range record.Fragments {
		text += fmt.Sprintf(" %d:", fragment.FirstEntry)
		for _, member := range fragment.Ensemble {
			text += member.BookieId
		}
	}
	for _, gap := range record.Gaps {
		text += fmt.Sprintf(" %s<%d", gap.Member.BookieId, gap.FirstEntry)
		if gap.EndEntry != 0 {
			text += fmt.Sprint("-", gap.EndEntry)
		}
	}
	return text[1:]
}

// script plays a machine's driver by hand: it keeps the actions until a test answers them.
type script struct {
	*require.Assertions
	machine Machine
	Actions
}

func (s *script) drain() {
	actions := s.machine.Drain()
	s.Adds, s.LACs = append(s.Adds, actions.Adds...), append(s.LACs, actions.LACs...)
	s.Fences, s.Reads = append(s.Fences, actions.Fences...), append(s.Reads, actions.Reads...)
	if actions.Pick != nil {
		s.Nil(s.Pick, "two picks at once")
		s.Pick = actions.Pick
	}
	if actions.Metadata != nil {
		s.Nil(s.Metadata, "two metadata writes at once")
		s.Metadata = actions.Metadata
	}
}

func (s *script) tick(n int) {
	for ; n > 0 && s.machine.NeedsTick(); n-- {
		s.machine.Tick()
		s.drain()
	}
}

// take removes and returns the adds waiting at a bookie.
func (s *script) take(bookie string) (taken []Add) {
	var rest []Add
	for _, add := range s.Adds {
		if add.To.ID == bookie {
			taken = append(taken, add)
		} else {
			rest = append(rest, add)
		}
	}
	s.Adds = rest
	return taken
}

func (s *script) answerAdds(adds []Add, err error) {
	s.NotEmpty(adds, "nothing was sent to that bookie")
	for _, add := range adds {
		s.machine.AddAnswered(add.AddRef, err)
	}
	s.drain()
}

func (s *script) ack(bookies string) {
	for _, bookie := range bookies {
		s.answerAdds(s.take(string(bookie)), nil)
	}
}

func (s *script) fail(bookie string) { s.answerAdds(s.take(bookie), errTimeout) }

// sent decodes what is waiting at a bookie.
func (s *script) sent(bookie string) (entries []entry.Entry) {
	for _, add := range s.Adds {
		for _, piece := range add.Entries {
			if add.To.ID == bookie {
				var err error
				entries, err = entry.DecodeAll(entries, piece, 1)
				s.NoError(err)
			}
		}
	}
	return entries
}

func (s *script) sentIDs(bookie string) (ids []int64) {
	for _, e := range s.sent(bookie) {
		ids = append(ids, e.ID)
	}
	return ids
}

func (s *script) pick(offers map[int]Member) {
	s.NotNil(s.Pick, "no pick was asked for")
	s.Pick = nil
	s.machine.Picked(offers)
	s.drain()
}

// see answers the metadata write with a record whose version is higher by the given count.
func (s *script) see(record *recordsv1.Ledger, versionsOn int64) {
	s.NotNil(s.Metadata, "no metadata write was asked for")
	version := s.Metadata.Version + versionsOn
	s.Metadata = nil
	s.machine.MetadataSeen(record, version)
	s.drain()
}

func (s *script) land() *recordsv1.Ledger {
	s.NotNil(s.Metadata, "no metadata write was asked for")
	record := s.Metadata.Record
	s.see(record, 1)
	return record
}

type writerScript struct {
	*script
	*Writer
	created *recordsv1.Ledger
}

func startWriter(t *testing.T, quorum string) writerScript {
	record := newRecord(quorum)
	w := NewWriter(proto.CloneOf(record), 0)
	return writerScript{&script{Assertions: require.New(t), machine: w}, w, record}
}

// write appends n entries of ten bytes, each in an Add of its own.
func (s writerScript) write(n int) {
	for range n {
		s.Append(nil, make([]byte, 10))
		s.batcher.gathered = BatchBytes
		s.drain()
	}
}

func (s writerScript) confirmedIs(want int64) {
	lac, length := s.Confirmed()
	s.Equal(want, lac, "last-add-confirmed")
	s.Equal(10*(want+1), length)
}

func (s writerScript) endedWith(want error) {
	done, err := s.Done()
	s.True(done, "the writer goes on")
	s.ErrorIs(err, want)
}

func TestEntriesAreStriped(t *testing.T) {
	s := startWriter(t, "4/2/2")
	s.write(5)
	s.Equal([][]int64{{0, 3, 4}, {0, 1, 4}, {1, 2}, {2, 3}}, [][]int64{s.sentIDs("a"), s.sentIDs("b"), s.sentIDs("c"), s.sentIDs("d")})
	s.ack("ab")
	s.confirmedIs(0)
	s.ack("cd")
	s.confirmedIs(4)
}

func TestConfirmsAtAckQuorumAndInOrder(t *testing.T) {
	s := startWriter(t, "3/3/2")
	s.write(2)
	s.ack("a")
	s.confirmedIs(-1)
	atB := s.take("b")
	s.answerAdds(atB[1:], nil)
	s.confirmedIs(-1)
	s.answerAdds(atB[:1], nil)
	s.confirmedIs(1)
}

func TestEntriesCarryLACAndLength(t *testing.T) {
	s := startWriter(t, "3/3/2")
	s.write(2)
	s.ack("ab")
	s.write(2)
	var got [][2]int64
	for _, e := range s.sent("c") {
		got = append(got, [2]int64{e.LAC, e.End})
	}
	s.Equal([][2]int64{{-1, 10}, {-1, 20}, {1, 30}, {1, 40}}, got)
}

func TestIdleWriterAnnouncesLACOnce(t *testing.T) {
	s := startWriter(t, "3/3/2")
	s.write(1)
	s.ack("abc")
	s.Empty(s.LACs)
	s.tick(100)
	s.Equal([]LACUpdate{{Member{"a", 1}, 0}, {Member{"b", 1}, 0}, {Member{"c", 1}, 0}}, s.LACs)
	s.False(s.NeedsTick())
}

func TestBudgetIsHeldUntilTheLastReplicaAnswers(t *testing.T) {
	s := startWriter(t, "3/3/2")
	s.write(1)
	s.ack("ab")
	s.confirmedIs(0)
	s.Zero(s.Released())
	s.ack("c")
	s.Equal(Cost(nil, make([]byte, 10)), s.Released())
}

func TestDroppedLaggardFreesBudgetAndIsRecorded(t *testing.T) {
	s := startWriter(t, "3/3/2")
	s.write(1)
	s.ack("abc")
	s.write(1)
	s.ack("ab")
	s.fail("c")
	s.Equal(2*Cost(nil, make([]byte, 10)), s.Released())
	s.Equal("0:abc c<1", layout(s.land()))
	s.Nil(s.Metadata)
}

func TestFencedAnswerEndsTheWriter(t *testing.T) {
	s := startWriter(t, "3/3/2")
	s.write(1)
	s.answerAdds(s.take("c"), ErrFenced)
	s.endedWith(ErrFenced)
	s.ack("ab")
	s.confirmedIs(-1)
}

// failC returns a writer with entry 0 confirmed and entry 1 pending, whose member c has just failed.
func failC(t *testing.T) writerScript {
	s := startWriter(t, "3/3/2")
	s.write(1)
	s.ack("abc")
	s.write(1)
	s.fail("c")
	return s
}

func TestFailureStopsConfirmingUntilThePickIsAnswered(t *testing.T) {
	s := failC(t)
	s.Equal([]int{2}, s.Pick.Vacant)
	s.ack("ab")
	s.confirmedIs(0)
}

func TestConfirmingResumesWithoutASpare(t *testing.T) {
	s := failC(t)
	s.ack("ab")
	s.pick(nil)
	s.confirmedIs(1)
	s.Equal("0:abc c<1", layout(s.Metadata.Record))
	s.write(1)
	s.Empty(s.sent("c"))
	s.ack("ab")
	s.confirmedIs(2) // without waiting for the gap to be written
}

func TestFragmentStartsAfterLACAndKeepsTheSlot(t *testing.T) {
	s := failC(t)
	s.write(1)
	s.pick(offer(2, "d"))
	record := s.land()
	s.Equal("0:abc 1:abd", layout(record))
	s.EqualValues(10, record.Fragments[1].FirstOffset)
	s.Equal([]int64{1, 2}, s.sentIDs("d"), "pending entries are resent")
	s.ack("ad")
	s.confirmedIs(2)
}

func TestFragmentAtTheSameEntryIsReplaced(t *testing.T) {
	s := failC(t)
	s.pick(offer(2, "d"))
	s.land()
	s.fail("d")
	s.pick(offer(2, "e"))
	s.Equal("0:abc 1:abe", layout(s.land()))
}

func TestNothingIsConfirmedBeforeMetadataNamesTheNewBookie(t *testing.T) {
	s := failC(t)
	s.pick(offer(2, "d"))
	s.ack("ab")
	s.confirmedIs(0)
	s.Empty(s.sent("d"))
	s.land()
	s.confirmedIs(1)
}

func TestEnsembleChangeGivesUpUnlessOpen(t *testing.T) {
	for _, state := range []recordsv1.LedgerState{InRecovery, Closed} {
		s := failC(t)
		s.ack("ab")
		s.pick(offer(2, "d"))
		s.created.State = state
		s.see(s.created, 1)
		s.endedWith(ErrFenced)
		s.confirmedIs(0)
	}
}

func TestDeletedRecordEndsTheWriter(t *testing.T) {
	s := failC(t)
	s.pick(offer(2, "d"))
	s.MetadataFailed(ErrNotFound)
	s.endedWith(ErrFenced)
}

func TestFailureDuringAChangeIsFoldedIn(t *testing.T) {
	s := failC(t)
	s.pick(offer(2, "d"))
	s.fail("b")
	s.land()
	s.ack("ad")
	s.confirmedIs(0)
	s.Equal([]int{1}, s.Pick.Vacant)
	s.pick(offer(1, "e"))
	s.Equal("0:abc 1:aed", layout(s.land()))
	s.confirmedIs(1)
}

func TestReplacedBookiesAnswersAreForgottenOnAllPendingEntries(t *testing.T) {
	s := startWriter(t, "3/3/2")
	s.write(3)
	s.ack("c")
	s.write(1)
	s.fail("c")
	s.pick(offer(2, "d"))
	s.land()
	s.ack("a")
	s.confirmedIs(-1)
	s.Equal([]int64{0, 1, 2, 3}, s.sentIDs("d"))
}

func TestReplacedBookiesLateReplyIsIgnored(t *testing.T) {
	s := startWriter(t, "3/3/2")
	s.write(2)
	atC := s.take("c")
	s.answerAdds(atC[1:], errTimeout)
	s.pick(offer(2, "d"))
	s.land()
	s.ack("a")
	s.answerAdds(atC[:1], nil)
	s.confirmedIs(-1)
}

func TestUnansweredWriteIsRepeatedAndNothingConfirmedMeanwhile(t *testing.T) {
	s := failC(t)
	s.ack("ab")
	s.pick(offer(2, "d"))
	first := s.Metadata
	s.see(s.created, 0)
	s.tick(rewriteTicks)
	s.confirmedIs(0)
	s.NotNil(s.Metadata)
	s.Equal(first.Version, s.Metadata.Version)
	s.True(proto.Equal(first.Record, s.Metadata.Record))
	s.land()
	s.confirmedIs(1)
}

func TestWriteThatLandedUnderALaterOneIsRecognised(t *testing.T) {
	s := failC(t)
	s.ack("ab")
	s.pick(offer(2, "d"))
	repaired := s.Metadata.Record
	repaired.Fragments[0] = NewFragment(0, 0, members("abx"))
	s.see(repaired, 2)
	s.confirmedIs(1)
	s.Nil(s.Metadata)
}

func TestConflictIsDecidedAgainOnTheOtherWritersRecord(t *testing.T) {
	s := failC(t)
	s.ack("ab")
	s.pick(offer(2, "d"))
	s.created.Custom = map[string][]byte{"by": []byte("another")}
	s.see(s.created, 1)
	s.confirmedIs(0)
	s.EqualValues(1, s.Metadata.Version)
	s.Equal(s.created.Custom, s.land().Custom)
	s.confirmedIs(1)
}

func TestMetadataOutageEndsAChangeInBoundedTime(t *testing.T) {
	s := failC(t)
	s.pick(offer(2, "d"))
	s.tick(metadataTicks + 1)
	s.endedWith(ErrUnavailable)
}

func TestReturnedBookieIsUsedAgainWithoutAFragment(t *testing.T) {
	s := failC(t)
	s.pick(nil)
	s.ack("a")
	s.tick(repickTicks)
	s.True(s.Pick.MayReturn)
	s.pick(offer(2, "c"))
	s.ack("c")
	s.confirmedIs(1)
	s.Nil(s.Metadata)
}

func TestWriterWithoutAnAckQuorumFailsInBoundedTime(t *testing.T) {
	s := failC(t)
	s.pick(nil)
	s.fail("b")
	s.pick(nil)
	s.ack("a")
	s.tick(stallTicks + 1)
	s.endedWith(ErrTooFewBookies)
	s.confirmedIs(0)
}

func TestBookiesThatRefuseEveryAddEndTheWriter(t *testing.T) {
	s := startWriter(t, "1/1/1")
	s.write(1)
	for i := range maxFailures + 1 {
		s.fail("ab"[i%2:][:1])
		s.pick(offer(0, "ba"[i%2:][:1]))
		s.tick(1)
		if i < maxFailures {
			s.land()
		}
	}
	s.endedWith(ErrTooFewBookies)
}

func TestCloseWaitsForEntriesAndBrieflyForLaggards(t *testing.T) {
	s := startWriter(t, "3/3/2")
	s.write(2)
	s.Close(time.Second)
	s.ack("ab")
	s.Nil(s.Metadata)
	s.tick(int(time.Second/TickInterval) + 1)
	record := s.land()
	s.Equal([]any{Closed, int64(1), int64(20), "0:abc c<0"}, []any{record.State, record.LastEntry, record.Length, layout(record)})
	s.endedWith(nil)
}

func TestCloseSucceedsOnlyAtItsOwnLastEntry(t *testing.T) {
	for _, found := range []struct {
		state     recordsv1.LedgerState
		lastEntry int64
		want      error
	}{{Closed, 1, nil}, {Closed, 0, ErrFenced}, {InRecovery, 1, ErrFenced}} {
		s := startWriter(t, "3/3/2")
		s.write(2)
		s.Close(time.Second)
		s.ack("abc")
		s.created.State, s.created.LastEntry = found.state, found.lastEntry
		s.see(s.created, 1)
		s.endedWith(found.want)
	}
}
