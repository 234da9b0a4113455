package protocol

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/entry"
)

type recoveryScript struct {
	*script
	*Recovery
}

func newRecovery(t *testing.T, record *recordsv1.Ledger) recoveryScript {
	r := NewRecovery(record, 0, false)
	s := recoveryScript{&script{Assertions: require.New(t), machine: r}, r}
	s.drain()
	return s
}

// startRecovery returns a recovery that has stored the state InRecovery, and whose fences are unanswered.
func startRecovery(t *testing.T, record *recordsv1.Ledger) recoveryScript {
	s := newRecovery(t, record)
	s.land()
	return s
}

func (s recoveryScript) fenceAnswer(bookie string, lac int64, err error) {
	i := slices.IndexFunc(s.Fences, func(f Fence) bool { return f.To.ID == bookie })
	s.GreaterOrEqual(i, 0, "no fence was sent to %s", bookie)
	s.FenceAnswered(s.Fences[i], lac, math.MaxInt32, err)
	s.Fences = slices.Delete(s.Fences, i, i+1)
	s.drain()
}

func (s recoveryScript) fence(bookies string, lac int64) {
	for _, bookie := range bookies {
		s.fenceAnswer(string(bookie), lac, nil)
	}
}

// stored encodes entries of ten bytes, which carry a LAC of -1.
func stored(ids ...int64) (encoded []byte) {
	for _, id := range ids {
		encoded = (&entry.Entry{Ledger: 1, ID: id, LAC: -1, End: 10 * (id + 1), Payload: make([]byte, 10)}).AppendTo(encoded)
	}
	return encoded
}

func (s recoveryScript) readAnswer(bookie string, encoded []byte, absentBefore int64, err error) {
	i := slices.IndexFunc(s.Reads, func(r Read) bool { return r.To.ID == bookie })
	s.GreaterOrEqual(i, 0, "no read was sent to %s", bookie)
	read := s.Reads[i]
	s.Reads = slices.Delete(s.Reads, i, i+1)
	s.ReadAnswered(read, encoded, absentBefore, err)
	s.drain()
}

// holds answers that each bookie has these entries and no later ones.
func (s recoveryScript) holds(bookies string, ids ...int64) {
	for _, bookie := range bookies {
		s.readAnswer(string(bookie), stored(ids...), math.MaxInt64, nil)
	}
}

func (s recoveryScript) closesAt(lastEntry int64) *recordsv1.Ledger {
	s.tick(recoveryGraceTicks + 1)
	record := s.land()
	s.Equal([]any{Closed, lastEntry, 10 * (lastEntry + 1)}, []any{record.State, record.LastEntry, record.Length})
	s.endedWith(nil)
	return record
}

func (s recoveryScript) endedWith(want error) {
	done, _, err := s.Done()
	s.True(done, "recovery goes on")
	s.ErrorIs(err, want)
}

func (s recoveryScript) staysOpen() {
	s.tick(recoveryGraceTicks + 1)
	s.Nil(s.Metadata)
}

func TestRecoveryStoresItsStateBeforeFencing(t *testing.T) {
	s := newRecovery(t, newRecord("3/3/2"))
	s.Empty(s.Fences)
	s.Equal(InRecovery, s.Metadata.Record.State)

	// The writer got an ensemble change in first: that is the fragment to fence.
	moved := newRecord("3/3/2")
	addFragment(moved, NewFragment(4, 40, members("abd")))
	s.see(moved, 1)
	s.Empty(s.Fences)
	s.land()
	s.Equal([]Fence{{0, Member{"a", 1}}, {1, Member{"b", 1}}, {2, Member{"d", 1}}}, s.Fences)
}

func TestRecoveryTakesAClosedResult(t *testing.T) {
	closed := newRecord("3/3/2")
	closed.State, closed.LastEntry = Closed, 7
	s := newRecovery(t, newRecord("3/3/2"))
	s.see(closed, 1)
	s.endedWith(nil)
	s.Equal(Actions{}, s.Actions)
}

func TestRecoveryWaitsForEveryWriteSetToBeCovered(t *testing.T) {
	s := startRecovery(t, newRecord("5/3/2"))
	s.fence("abc", -1)
	s.Empty(s.Reads, "c, d and e could still acknowledge")
	s.fence("d", -1)
	s.NotEmpty(s.Reads)
}

func TestRecoveryNeverWaitsForAll(t *testing.T) {
	s := startRecovery(t, newRecord("3/3/2"))
	s.fence("ab", -1)
	s.holds("ab", 0)
	s.ack("ab")
	s.Equal("0:abc c<0", layout(s.closesAt(0)))
}

func TestRecoveryAsksForAnInspectionIfAMemberMayLackConfirmedEntries(t *testing.T) {
	for quorum, want := range map[string]bool{"3/3/2": true, "3/3/3": false} {
		s := startRecovery(t, newRecord(quorum))
		s.fence("abc", -1)
		s.holds("abc", 0)
		s.ack("abc")
		s.Equal(want, s.closesAt(0).NeedsInspection, quorum)
	}
}

func TestRecoveryFailsWhenTooFewCanBeFenced(t *testing.T) {
	s := startRecovery(t, newRecord("3/3/2"))
	s.fence("a", -1)
	s.fenceAnswer("b", 0, errTimeout)
	s.fenceAnswer("c", 0, errTimeout)
	s.endedWith(ErrTooFewBookies)
}

func TestRecoveryStartsAfterTheHighestLAC(t *testing.T) {
	s := startRecovery(t, newRecord("3/3/2"))
	s.fence("a", 6)
	s.fence("bc", 2)
	s.EqualValues(6, s.Reads[0].First, "the confirmed entry is read for its length")
	s.holds("ab", 6, 7)
	s.Equal([]int64{7}, s.sentIDs("c"))
}

func TestRecoveryNeverStartsBeforeItsFragment(t *testing.T) {
	record := newRecord("3/3/2")
	addFragment(record, NewFragment(5, 50, members("def")))
	s := startRecovery(t, record)
	s.fence("def", -1)
	s.EqualValues(5, s.Reads[0].First)
	s.holds("de")
	s.closesAt(4)
}

func TestLengthComesFromTheLastEntry(t *testing.T) {
	s := startRecovery(t, newRecord("3/3/2"))
	s.fence("abc", 3)
	s.holds("ab", 3)
	s.Empty(s.Adds)
	s.Equal("0:abc", layout(s.closesAt(3)))
}

func TestOneCopyIsPresentAndOneDenialIsNotTheEnd(t *testing.T) {
	s := startRecovery(t, newRecord("3/3/2"))
	s.fence("abc", -1)
	s.holds("a")
	s.staysOpen()
	s.holds("b", 0)
	s.ack("abc")
	s.closesAt(0)
}

func TestUnknownIsNeverAbsent(t *testing.T) {
	damaged := stored(0)
	damaged[len(damaged)-1]++
	for name, answer := range map[string]func(recoveryScript, string){
		"Timeout":   func(s recoveryScript, bookie string) { s.readAnswer(bookie, nil, 0, errTimeout) },
		"Checksum":  func(s recoveryScript, bookie string) { s.readAnswer(bookie, damaged, math.MaxInt64, nil) },
		"LostState": func(s recoveryScript, bookie string) { s.readAnswer(bookie, nil, 0, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			s := startRecovery(t, newRecord("3/3/2"))
			s.fence("abc", -1)
			s.holds("a")
			answer(s, "b")
			s.staysOpen()
			answer(s, "c")
			s.endedWith(ErrTooFewBookies)
			s.Nil(s.Metadata)
		})
	}
}

func TestShortReplySaysNothingPastItsEnd(t *testing.T) {
	s := startRecovery(t, newRecord("3/3/2"))
	s.fence("abc", -1)
	s.holds("c", 0)
	s.readAnswer("a", stored(0, 1), 2, nil)
	s.readAnswer("b", stored(0, 1), 2, nil)
	s.holds("a", 2)
	s.holds("b")
	s.ack("abc")
	s.closesAt(2)
}

func TestStripedRecoveryEndsAtTheFirstMissingEntry(t *testing.T) {
	s := startRecovery(t, newRecord("3/2/2"))
	s.fence("abc", -1)
	s.holds("a", 0, 3)
	s.holds("b", 0, 1, 3)
	s.ack("abc")
	s.closesAt(1)
}

func TestMissingConfirmedEntryIsLoud(t *testing.T) {
	s := startRecovery(t, newRecord("3/3/2"))
	s.fence("abc", 3)
	s.holds("ab")
	s.endedWith(ErrCorrupt)
}

func TestFoundEntriesAreWrittenBackUnchangedToAnAckQuorum(t *testing.T) {
	s := startRecovery(t, newRecord("3/3/2"))
	s.fence("abc", -1)
	s.holds("a", 0, 1)
	s.holds("b")
	s.True(s.Adds[0].Recovery)
	sent := s.sent("c")
	s.Equal(stored(0, 1), slices.Concat(sent[0].Raw, sent[1].Raw))
	s.ack("a")
	s.staysOpen()
	s.ack("c")
	s.closesAt(1)
	s.Empty(s.LACs)
}

// replaceC returns a recovery that has written entry 0 back to d in place of c, with entry 1 still undecided.
func replaceC(t *testing.T) recoveryScript {
	s := startRecovery(t, newRecord("3/3/2"))
	s.fence("abc", -1)
	s.readAnswer("a", stored(0), 1, nil)
	s.fail("c")
	s.pick(offer(2, "d"))
	s.ack("abd")
	return s
}

func TestRecoverysEnsembleChangeIsPublishedOnlyWithTheClose(t *testing.T) {
	s := replaceC(t)
	s.staysOpen()
	s.holds("ab")
	s.Equal("0:abd", layout(s.closesAt(0)))
}

func TestRecoveryReadsOnlyFromWitnesses(t *testing.T) {
	s := replaceC(t)
	s.readAnswer("c", stored(0), 1, nil)
	s.holds("c", 1)
	s.Equal([]int64{1}, s.sentIDs("d"))
}

func TestRecovererThatLosesAdoptsTheWinnersEnd(t *testing.T) {
	s := startRecovery(t, newRecord("3/3/2"))
	s.fence("abc", -1)
	s.holds("ab")
	winner := proto.CloneOf(s.Metadata.Record)
	winner.LastEntry, winner.Length = 0, 10
	s.see(winner, 1)
	s.endedWith(nil)
	_, record, _ := s.Done()
	s.Same(winner, record)
	s.Nil(s.Metadata)
}

func TestWitnessThatLacksConfirmedEntriesIsRecorded(t *testing.T) {
	s := startRecovery(t, newRecord("3/3/2"))
	s.FenceAnswered(s.Fences[2], 0, 1, nil)
	s.fence("ab", 5)
	s.holds("ab", 5)
	s.Equal("0:abc c<2", layout(s.closesAt(5)))
}
