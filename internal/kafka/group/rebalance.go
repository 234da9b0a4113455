package group

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// state is a group's phase, by Kafka's name for it. In a rebalance, a group is first preparing, while its
// members send JoinGroup, and then completing, until its leader sends the assignments in SyncGroup.
type state string

const (
	empty      state = "Empty"
	preparing  state = "PreparingRebalance"
	completing state = "CompletingRebalance"
	stable     state = "Stable"
)

// maxProtocols bounds the protocols (for consumers, the partition assignors) that one member may offer.
const maxProtocols = 16

// member is one member of a consumer group.
type member struct {
	id string
	// instance is the group.instance.id of a static member, and nil for a dynamic member.
	instance                         *string
	client                           Client
	sessionTimeout, rebalanceTimeout time.Duration
	// protocols are those that the member supports, in its order of preference.
	protocols  []kmsg.JoinGroupRequestProtocol
	assignment []byte
	// cost is what the member counts towards maxMemberBytes, apart from its assignment.
	cost int
	// pending is set from when the member is given its id until it joins with that id. A pending member takes
	// no part in rebalances.
	pending bool
	// lastHeard is when the member's session was last renewed.
	lastHeard time.Time
	// joining and syncing are set while the member waits for the response to JoinGroup or SyncGroup. Its
	// session does not expire meanwhile.
	joining chan *kmsg.JoinGroupResponse
	syncing chan *kmsg.SyncGroupResponse
}

func newMember(client Client, request *kmsg.JoinGroupRequest) *member {
	m := &member{
		id:               request.MemberID,
		instance:         request.InstanceID,
		client:           client,
		sessionTimeout:   time.Duration(request.SessionTimeoutMillis) * time.Millisecond,
		rebalanceTimeout: time.Duration(request.RebalanceTimeoutMillis) * time.Millisecond,
		cost:             memberCost + len(request.Group) + len(request.ProtocolType) + len(client.ID),
	}
	if m.rebalanceTimeout <= 0 {
		m.rebalanceTimeout = m.sessionTimeout
	}
	if m.instance != nil {
		m.cost += len(*m.instance)
	}
	for _, p := range request.Protocols {
		m.protocols = append(m.protocols, kmsg.JoinGroupRequestProtocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
		m.cost += len(p.Name) + len(p.Metadata)
	}
	return m
}

// protocolIndex returns the index of protocol in m.protocols, or -1 if the member does not support it.
func (m *member) protocolIndex(protocol string) int {
	return slices.IndexFunc(m.protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return p.Name == protocol })
}

func (m *member) metadata(protocol string) []byte {
	return m.protocols[m.protocolIndex(protocol)].Metadata
}

// refuse answers the JoinGroup or SyncGroup request that the member is waiting on, if any, with cause.
func (m *member) refuse(now time.Time, cause *kerr.Error) {
	if m.joining != nil {
		m.answerJoin(now, RefuseJoin(cause, m.id))
	}
	m.answerSync(now, &kmsg.SyncGroupResponse{ErrorCode: cause.Code})
}

// answerJoin answers the JoinGroup request that the member must be waiting on.
func (m *member) answerJoin(now time.Time, response *kmsg.JoinGroupResponse) {
	m.joining <- response
	m.joining = nil
	m.lastHeard = now
}

// answerSync answers the SyncGroup request that the member is waiting on, if any.
func (m *member) answerSync(now time.Time, response *kmsg.SyncGroupResponse) {
	if m.syncing != nil {
		m.syncing <- response
		m.syncing = nil
		m.lastHeard = now
	}
}

// group is one consumer group, guarded by owner.mu. Its members always have at least one protocol in common.
type group struct {
	owner *Members
	// state is unset until the first member that is not pending joins.
	state      state
	generation int32
	// protocolType is the same for all members, such as "consumer". protocol is the choice of the current
	// generation.
	protocolType, protocol string
	// members are in order of arrival. The first that is not pending is the group leader.
	members []*member
	// notBefore is the earliest time at which the group's first generation may begin.
	notBefore time.Time
	// deadline is when the current phase of a rebalance stops waiting, and removes the members that are late.
	deadline time.Time
}

// joined returns the members that are not pending, starting with the group leader.
func (g *group) joined() []*member {
	return slices.DeleteFunc(slices.Clone(g.members), func(m *member) bool { return m.pending })
}

// first returns the first member that matches, or nil. g may be nil.
func (g *group) first(match func(*member) bool) *member {
	if g != nil {
		if i := slices.IndexFunc(g.members, match); i >= 0 {
			return g.members[i]
		}
	}
	return nil
}

// staticMember returns the member with this instance id, or nil. Both g and instance may be nil.
func (g *group) staticMember(instance *string) *member {
	return g.first(func(m *member) bool { return instance != nil && m.instance != nil && *m.instance == *instance })
}

// find returns the member with this id. It refuses a static member whose instance id now belongs to a newer
// member. g may be nil.
func (g *group) find(id string, instance *string) (*member, *kerr.Error) {
	if static := g.staticMember(instance); static != nil && static.id != id {
		return nil, kerr.FencedInstanceID
	}
	if m := g.first(func(m *member) bool { return m.id == id }); m != nil {
		return m, nil
	}
	return nil, kerr.UnknownMemberID
}

// commonProtocol returns the first of candidate's protocols that every member supports. If except is not nil,
// that member need not support it.
func (g *group) commonProtocol(candidate, except *member) (string, bool) {
	for _, p := range candidate.protocols {
		if g.first(func(m *member) bool { return m != except && m.protocolIndex(p.Name) < 0 }) == nil {
			return p.Name, true
		}
	}
	return "", false
}

// admit checks whether a join is allowed, and changes nothing. joining is the member as the request describes
// it. admit returns the group's member with the same id, or nil if the request has no member id yet.
func (g *group) admit(joining *member, request *kmsg.JoinGroupRequest) (known *member, refusal *kerr.Error) {
	replaced := g.staticMember(joining.instance)
	if joining.id != "" {
		known, refusal = g.find(joining.id, joining.instance)
		if refusal != nil {
			return nil, refusal
		}
		replaced = known
	}

	growth := joining.cost
	if replaced != nil {
		growth -= replaced.cost
	}
	switch {
	case joining.sessionTimeout < minSession || joining.sessionTimeout > maxSession:
		return nil, kerr.InvalidSessionTimeout
	case request.ProtocolType == "" || request.ProtocolType != g.protocolType || len(joining.protocols) > maxProtocols:
		return nil, kerr.InconsistentGroupProtocol
	case replaced == nil && len(g.members) >= maxMembers, g.owner.bytes+growth > maxMemberBytes:
		return nil, kerr.GroupMaxSizeReached
	}
	if _, ok := g.commonProtocol(joining, replaced); !ok {
		return nil, kerr.InconsistentGroupProtocol
	}
	return known, nil
}

// add adds a member, and starts a rebalance unless the member is pending. A static member replaces and fences
// the earlier member with its instance id.
func (g *group) add(now time.Time, m *member) {
	if earlier := g.staticMember(m.instance); earlier != nil {
		g.remove(now, earlier, kerr.FencedInstanceID)
	}
	g.members = append(g.members, m)
	g.owner.bytes += m.cost
	if !m.pending {
		g.rebalance(now)
	}
}

// remove removes a member, answers its waiting request with cause, and starts a rebalance unless the member
// was pending.
func (g *group) remove(now time.Time, m *member, cause *kerr.Error) {
	m.refuse(now, cause)
	g.assign(m, nil)
	g.members = slices.DeleteFunc(g.members, func(other *member) bool { return other == m })
	g.owner.bytes -= m.cost
	if !m.pending {
		g.rebalance(now)
	}
}

func (g *group) assign(m *member, assignment []byte) {
	g.owner.bytes += len(assignment) - len(m.assignment)
	m.assignment = bytes.Clone(assignment)
}

// enter begins a phase of a rebalance, whose deadline is set by the longest rebalance timeout of any member.
func (g *group) enter(now time.Time, next state) {
	g.state = next
	g.deadline = now
	for _, m := range g.members {
		if limit := now.Add(m.rebalanceTimeout); limit.After(g.deadline) {
			g.deadline = limit
		}
	}
}

// rebalance starts the join phase, unless the group is in it already. Members that wait for their assignment
// are told to join again.
func (g *group) rebalance(now time.Time) {
	if g.state != preparing {
		for _, m := range g.members {
			m.refuse(now, kerr.RebalanceInProgress)
		}
		g.enter(now, preparing)
	}
}

// join handles a JoinGroup request of the member m. latest is the member as that request describes it.
func (g *group) join(now time.Time, m, latest *member) <-chan *kmsg.JoinGroupResponse {
	same := !m.pending && slices.EqualFunc(m.protocols, latest.protocols, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	m.lastHeard = now
	// A member that repeats its join unchanged gets the current generation again. The exception is the leader
	// of a stable group, which joins again because its topics have changed, and so needs a rebalance.
	if same && (g.state == completing || g.state == stable && m != g.joined()[0]) {
		return answered(g.joinResponse(m, g.joined()))
	}

	g.owner.bytes += latest.cost - m.cost
	m.cost = latest.cost
	m.protocols = latest.protocols
	m.sessionTimeout = latest.sessionTimeout
	m.rebalanceTimeout = latest.rebalanceTimeout
	m.pending = false

	g.rebalance(now)
	// This request replaces any earlier request on which the member still waits.
	m.refuse(now, kerr.RebalanceInProgress)
	answer := make(chan *kmsg.JoinGroupResponse, 1)
	m.joining = answer
	g.completeJoin(now)
	return answer
}

// completeJoin begins the next generation and answers the members' JoinGroup requests, provided that every
// member has joined and notBefore has passed.
func (g *group) completeJoin(now time.Time) {
	notJoined := func(m *member) bool { return m.joining == nil && !m.pending }
	if g.state != preparing || now.Before(g.notBefore) || g.first(notJoined) != nil {
		return
	}
	members := g.joined()
	if len(members) == 0 {
		return
	}

	g.generation++
	g.protocol, _ = g.commonProtocol(members[0], nil)
	g.enter(now, completing)
	for _, m := range members {
		g.assign(m, nil)
		m.answerJoin(now, g.joinResponse(m, members))
	}
}

// joinResponse returns m's JoinGroup response for the current generation. Only the group leader, members[0],
// is sent the list of members, from which it computes the assignments.
func (g *group) joinResponse(m *member, members []*member) *kmsg.JoinGroupResponse {
	leader := members[0]
	response := &kmsg.JoinGroupResponse{
		Generation: g.generation, ProtocolType: new(g.protocolType), Protocol: new(g.protocol), LeaderID: leader.id, MemberID: m.id,
	}
	if m != leader {
		return response
	}
	for _, other := range members {
		response.Members = append(response.Members,
			kmsg.JoinGroupResponseMember{MemberID: other.id, InstanceID: other.instance, ProtocolMetadata: other.metadata(g.protocol)})
	}
	return response
}

// sync handles a SyncGroup request of the member m. The group leader's request brings the assignments and
// makes the group stable, and then every waiting member gets its assignment.
func (g *group) sync(now time.Time, m *member, assignments []kmsg.SyncGroupRequestGroupAssignment) <-chan *kmsg.SyncGroupResponse {
	m.refuse(now, kerr.RebalanceInProgress)
	answer := make(chan *kmsg.SyncGroupResponse, 1)
	m.syncing = answer

	if g.state == completing && m == g.joined()[0] {
		byMember := map[string][]byte{}
		for _, a := range assignments {
			byMember[a.MemberID] = a.MemberAssignment
		}
		for _, other := range g.joined() {
			g.assign(other, byMember[other.id])
		}
		g.state = stable
		// maxMemberBytes covers all groups of this group journal together. If the assignments take that total
		// past it, drop them and remove this group's leader, which starts a new rebalance.
		if g.owner.bytes > maxMemberBytes {
			for _, other := range g.members {
				g.assign(other, nil)
			}
			g.remove(now, m, kerr.GroupMaxSizeReached)
		}
	}

	if g.state != stable {
		return answer
	}
	for _, waiting := range g.members {
		if waiting.syncing != nil {
			waiting.answerSync(now, &kmsg.SyncGroupResponse{
				ProtocolType: new(g.protocolType), Protocol: new(g.protocol), MemberAssignment: waiting.assignment,
			})
		}
	}
	return answer
}

// expire removes the members whose session has timed out, and those that hold up a rebalance past its
// deadline. A member that is waiting for a response stays.
func (g *group) expire(now time.Time) {
	overdue := g.state != stable && now.After(g.deadline)
	var expired []*member
	for _, m := range g.members {
		if m.joining == nil && m.syncing == nil && (overdue && !m.pending || now.Sub(m.lastHeard) > m.sessionTimeout) {
			expired = append(expired, m)
		}
	}
	for _, m := range expired {
		g.remove(now, m, kerr.UnknownMemberID)
	}
}
