package group

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type state string

// As Kafka names them.
const (
	empty      state = "Empty"
	preparing  state = "PreparingRebalance"
	completing state = "CompletingRebalance"
	stable     state = "Stable"
)

const maxProtocols = 16

type member struct {
	id                 string
	instance           *string
	client             Client
	session, rebalance time.Duration
	protocols          []kmsg.JoinGroupRequestProtocol
	assignment         []byte
	// cost is what it counts for without its assignment.
	cost int
	// invited is set from when it is given its id until it joins with it.
	invited bool
	heard   time.Time
	// While it waits for one of these answers, its session does not run out.
	joining chan *kmsg.JoinGroupResponse
	syncing chan *kmsg.SyncGroupResponse
}

func newMember(client Client, request *kmsg.JoinGroupRequest) *member {
	m := &member{
		id: request.MemberID, instance: request.InstanceID, client: client, session: time.Duration(request.SessionTimeoutMillis) * time.Millisecond,
		cost: memberCost + len(request.Group) + len(request.ProtocolType) + len(client.ID),
	}
	if m.rebalance = time.Duration(request.RebalanceTimeoutMillis) * time.Millisecond; m.rebalance <= 0 {
		m.rebalance = m.session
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

func (m *member) offers(protocol string) int {
	return slices.IndexFunc(m.protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return p.Name == protocol })
}

func (m *member) metadata(protocol string) []byte { return m.protocols[m.offers(protocol)].Metadata }

// refuse ends its waits.
func (m *member) refuse(now time.Time, cause *kerr.Error) {
	if m.joining != nil {
		m.joining <- refuseJoin(cause, m.id)
		m.joining, m.heard = nil, now
	}
	m.answerSync(now, &kmsg.SyncGroupResponse{ErrorCode: cause.Code})
}

func (m *member) answerSync(now time.Time, response *kmsg.SyncGroupResponse) {
	if m.syncing != nil {
		m.syncing <- response
		m.syncing, m.heard = nil, now
	}
}

// group is guarded by its owner's mu. Its members always have a protocol in common, and the oldest leads.
type group struct {
	owner                  *Members
	state                  state
	generation             int32
	protocolType, protocol string
	members                []*member
	// A step of a rebalance ends between these.
	notBefore, deadline time.Time
}

func (g *group) joined() []*member {
	return slices.DeleteFunc(slices.Clone(g.members), func(m *member) bool { return m.invited })
}

func (g *group) first(match func(*member) bool) *member {
	if g != nil {
		if i := slices.IndexFunc(g.members, match); i >= 0 {
			return g.members[i]
		}
	}
	return nil
}

func (g *group) instance(instance *string) *member {
	return g.first(func(m *member) bool { return instance != nil && m.instance != nil && *m.instance == *instance })
}

// find also takes a nil group.
func (g *group) find(id string, instance *string) (*member, *kerr.Error) {
	if static := g.instance(instance); static != nil && static.id != id {
		return nil, kerr.FencedInstanceID
	}
	if m := g.first(func(m *member) bool { return m.id == id }); m != nil {
		return m, nil
	}
	return nil, kerr.UnknownMemberID
}

// common returns the first protocol of candidate that all but one member offer.
func (g *group) common(candidate, except *member) (string, bool) {
	for _, p := range candidate.protocols {
		if g.first(func(m *member) bool { return m != except && m.offers(p.Name) < 0 }) == nil {
			return p.Name, true
		}
	}
	return "", false
}

// admit returns the member that joining is already, if any.
func (g *group) admit(joining *member, request *kmsg.JoinGroupRequest) (known *member, refusal *kerr.Error) {
	replaced := g.instance(joining.instance)
	if joining.id != "" {
		if known, refusal = g.find(joining.id, joining.instance); refusal != nil {
			return nil, refusal
		}
		replaced = known
	}
	growth := joining.cost
	if replaced != nil {
		growth -= replaced.cost
	}
	switch {
	case joining.session < minSession || joining.session > maxSession:
		return nil, kerr.InvalidSessionTimeout
	case request.ProtocolType == "" || request.ProtocolType != g.protocolType || len(joining.protocols) > maxProtocols:
		return nil, kerr.InconsistentGroupProtocol
	case replaced == nil && len(g.members) >= maxMembers, g.owner.bytes+growth > maxMemberBytes:
		return nil, kerr.GroupMaxSizeReached
	}
	if _, ok := g.common(joining, replaced); !ok {
		return nil, kerr.InconsistentGroupProtocol
	}
	return known, nil
}

func (g *group) add(now time.Time, m *member) {
	if earlier := g.instance(m.instance); earlier != nil {
		g.remove(now, earlier, kerr.FencedInstanceID)
	}
	g.members, g.owner.bytes = append(g.members, m), g.owner.bytes+m.cost
	if !m.invited {
		g.rebalance(now)
	}
}

func (g *group) remove(now time.Time, m *member, cause *kerr.Error) {
	m.refuse(now, cause)
	g.assign(m, nil)
	g.members, g.owner.bytes = slices.DeleteFunc(g.members, func(other *member) bool { return other == m }), g.owner.bytes-m.cost
	if !m.invited {
		g.rebalance(now)
	}
}

func (g *group) assign(m *member, assignment []byte) {
	g.owner.bytes += len(assignment) - len(m.assignment)
	m.assignment = bytes.Clone(assignment)
}

func (g *group) enter(now time.Time, next state) {
	g.state, g.deadline = next, now
	for _, m := range g.members {
		if limit := now.Add(m.rebalance); limit.After(g.deadline) {
			g.deadline = limit
		}
	}
}

func (g *group) rebalance(now time.Time) {
	if g.state != preparing {
		for _, m := range g.members {
			m.refuse(now, kerr.RebalanceInProgress)
		}
		g.enter(now, preparing)
	}
}

// join gives m what it has sent as latest.
func (g *group) join(now time.Time, m, latest *member) <-chan *kmsg.JoinGroupResponse {
	same := !m.invited && slices.EqualFunc(m.protocols, latest.protocols, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	// A leader that joins a stable group again has seen its topics change.
	if m.heard = now; same && (g.state == completing || g.state == stable && m != g.joined()[0]) {
		return answered(g.joinResponse(m, g.joined()))
	}
	g.owner.bytes += latest.cost - m.cost
	m.protocols, m.cost, m.session, m.rebalance, m.invited = latest.protocols, latest.cost, latest.session, latest.rebalance, false
	g.rebalance(now)
	m.refuse(now, kerr.RebalanceInProgress)
	answer := make(chan *kmsg.JoinGroupResponse, 1)
	m.joining = answer
	g.completeJoin(now)
	return answer
}

func (g *group) completeJoin(now time.Time) {
	if g.state != preparing || now.Before(g.notBefore) || g.first(func(m *member) bool { return m.joining == nil && !m.invited }) != nil {
		return
	}
	members := g.joined()
	if len(members) == 0 {
		return
	}
	g.generation++
	g.protocol, _ = g.common(members[0], nil)
	g.enter(now, completing)
	for _, m := range members {
		g.assign(m, nil)
		m.joining <- g.joinResponse(m, members)
		m.joining, m.heard = nil, now
	}
}

func (g *group) joinResponse(m *member, members []*member) *kmsg.JoinGroupResponse {
	response := &kmsg.JoinGroupResponse{
		Generation: g.generation, ProtocolType: new(g.protocolType), Protocol: new(g.protocol), LeaderID: members[0].id, MemberID: m.id,
	}
	for i := 0; m == members[0] && i < len(members); i++ {
		response.Members = append(response.Members,
			kmsg.JoinGroupResponseMember{MemberID: members[i].id, InstanceID: members[i].instance, ProtocolMetadata: members[i].metadata(g.protocol)})
	}
	return response
}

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
		if g.state = stable; g.owner.bytes > maxMemberBytes {
			for _, other := range g.members {
				g.assign(other, nil)
			}
			g.remove(now, m, kerr.GroupMaxSizeReached)
		}
	}
	for i := 0; g.state == stable && i < len(g.members); i++ {
		if waiting := g.members[i]; waiting.syncing != nil {
			waiting.answerSync(now, &kmsg.SyncGroupResponse{ProtocolType: new(g.protocolType), Protocol: new(g.protocol), MemberAssignment: waiting.assignment})
		}
	}
	return answer
}

// expire removes the members that are silent, and those that hold a rebalance up past its deadline.
func (g *group) expire(now time.Time) {
	overdue := g.state != stable && now.After(g.deadline)
	var gone []*member
	for _, m := range g.members {
		if m.joining == nil && m.syncing == nil && (overdue && !m.invited || now.Sub(m.heard) > m.session) {
			gone = append(gone, m)
		}
	}
	for _, m := range gone {
		g.remove(now, m, kerr.UnknownMemberID)
	}
}
