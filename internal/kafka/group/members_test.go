package group

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// scene is a coordinator with the group "g", and a clock that the test moves.
type scene struct {
	*require.Assertions
	Members
	now time.Time
}

func (s *scene) pass(d time.Duration) {
	s.now = s.now.Add(d)
	s.Tick(s.now)
}

func (s *scene) join(id string, changes ...func(*kmsg.JoinGroupRequest)) <-chan *kmsg.JoinGroupResponse {
	request := &kmsg.JoinGroupRequest{
		Group: "g", MemberID: id, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 30_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: []byte("m")}},
	}
	for _, change := range changes {
		change(request)
	}
	return s.Join(s.now, time.Time{}, Client{ID: "c"}, request)
}

func now[Response any](s *scene, answer <-chan Response) Response {
	s.Len(answer, 1, "it is answered")
	return <-answer
}

func (s *scene) beat(m *kmsg.JoinGroupResponse) *kerr.Error {
	return s.Heartbeat(s.now, &kmsg.HeartbeatRequest{Group: "g", MemberID: m.MemberID, Generation: m.Generation})
}

func (s *scene) mayCommit(id string, generation int32) *kerr.Error {
	return s.MayCommit(s.now, &kmsg.OffsetCommitRequest{Group: "g", MemberID: id, Generation: generation})
}

// pair returns the leader and the follower of a stable group.
func pair(t *testing.T) (s *scene, a, b *kmsg.JoinGroupResponse) {
	s = &scene{Assertions: require.New(t), now: time.Unix(1e9, 0)}
	first, second := s.join(""), s.join("")
	s.Empty(first)
	s.pass(initialRebalanceDelay)
	a, b = now(s, first), now(s, second)
	s.Equal([]any{a.MemberID, 2, 0}, []any{b.LeaderID, len(a.Members), len(b.Members)})
	waiting := s.Sync(s.now, &kmsg.SyncGroupRequest{Group: "g", MemberID: b.MemberID, Generation: 1})
	s.Equal(kerr.RebalanceInProgress, s.mayCommit(a.MemberID, 1))
	now(s, s.Sync(s.now, &kmsg.SyncGroupRequest{
		Group: "g", MemberID: a.MemberID, Generation: 1, GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: b.MemberID, MemberAssignment: []byte("p0")}},
	}))
	s.Equal("p0", string(now(s, waiting).MemberAssignment))
	return s, a, b
}

func TestASilentMemberIsDroppedAndCannotCommit(t *testing.T) {
	s, a, b := pair(t)
	s.Equal(kerr.UnknownMemberID, s.mayCommit("", -1))
	s.pass(9 * time.Second)
	s.Nil(s.beat(b))
	s.pass(2 * time.Second)
	s.Equal(kerr.RebalanceInProgress, s.beat(b))
	s.Nil(s.mayCommit(b.MemberID, 1))
	s.Equal(b.MemberID, now(s, s.join(b.MemberID)).LeaderID)
	s.Equal(kerr.UnknownMemberID, s.mayCommit(a.MemberID, 1))
	s.Equal(kerr.IllegalGeneration, s.mayCommit(b.MemberID, 1))
	s.Nil(s.Leave(s.now, "g", b.MemberID, nil))
	s.Nil(s.mayCommit("", -1))
	s.Zero(s.bytes)
}

func TestAMemberThatOnlyHeartbeatsHoldsARebalanceUpUntilItsDeadline(t *testing.T) {
	s, a, b := pair(t)
	s.Equal(b.Generation, now(s, s.join(b.MemberID)).Generation, "a follower that has not changed causes none")
	again := s.join(a.MemberID)
	for range 6 {
		s.Equal(kerr.RebalanceInProgress, s.beat(b))
		s.pass(5 * time.Second)
		s.Empty(again)
	}
	s.pass(time.Second)
	s.Len(now(s, again).Members, 1)
}

func TestAPendingMemberThatNeverJoinsDisturbsNoOne(t *testing.T) {
	s, a, _ := pair(t)
	s.Equal(kerr.MemberIDRequired.Code, now(s, s.join("", func(r *kmsg.JoinGroupRequest) { r.Version = 4 })).ErrorCode)
	s.Nil(s.beat(a))
	s.pass(time.Minute)
	s.Empty(s.Names())
	s.Zero(s.bytes)
}

func TestAnInstanceFencesItsEarlierSelf(t *testing.T) {
	s := &scene{Assertions: require.New(t)}
	static := func(r *kmsg.JoinGroupRequest) { r.InstanceID = new("one") }
	first := s.join("", static)
	s.pass(initialRebalanceDelay)
	old := now(s, first)
	s.Len(now(s, s.join("", static)).Members, 1)
	s.Equal(kerr.FencedInstanceID.Code, now(s, s.join(old.MemberID, static)).ErrorCode)
}

func TestJoinsOutOfBoundsAreRefused(t *testing.T) {
	s, a, _ := pair(t)
	for want, change := range map[*kerr.Error]func(*kmsg.JoinGroupRequest){
		kerr.InvalidSessionTimeout:     func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1 },
		kerr.InconsistentGroupProtocol: func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "other" },
		kerr.GroupMaxSizeReached:       func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Metadata = make([]byte, maxMemberBytes) },
		kerr.UnknownMemberID:           func(r *kmsg.JoinGroupRequest) { r.MemberID = "made up" },
	} {
		s.Equal(want.Code, now(s, s.join("", change)).ErrorCode, want)
	}
	s.Nil(s.beat(a))
}

func TestARebalanceWaitsForAsLongAsAMemberAsks(t *testing.T) {
	s, a, b := pair(t)
	again := s.join(a.MemberID, func(r *kmsg.JoinGroupRequest) { r.RebalanceTimeoutMillis = int32(time.Hour.Milliseconds()) })
	for range time.Hour / (5 * time.Second) {
		s.Equal(kerr.RebalanceInProgress, s.beat(b))
		s.pass(5 * time.Second)
	}
	s.Empty(again)
	s.pass(time.Second)
	s.Len(now(s, again).Members, 1)
}
