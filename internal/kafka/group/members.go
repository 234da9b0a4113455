// Package group is Kafka's group coordinator, for the classic group protocol. The broker (package kafka)
// makes one Members and one Offsets for each group journal that it leads.
//
// Members (members.go) keeps the groups' members in memory, and rebalance.go has the state machine of one
// group. Offsets (offsets.go) stores committed offsets in the group journal, which is a segment, and
// eviction.go bounds their size.
package group

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// minSession and maxSession bound a member's session timeout. As in Kafka, the rebalance timeout has no
	// bound.
	minSession, maxSession = time.Second, 30 * time.Minute
	// initialRebalanceDelay is how long a new group waits for more members, so that they all start in one
	// generation.
	initialRebalanceDelay = 500 * time.Millisecond
	// maxMembers bounds the members of one group.
	maxMembers = 2_000
	// maxMemberBytes bounds the memory for members and their assignments, summed over all groups of one group
	// journal.
	maxMemberBytes = 16 << 20
	// memberCost is what a group member counts towards maxMemberBytes, on top of its request's content and
	// its assignment.
	memberCost = 512
)

// Members keeps the members of one coordinator's groups. It stores nothing, so members join again when the
// coordinator changes. It reads no clock: callers pass the time. The zero value is ready to use.
type Members struct {
	mu sync.Mutex
	// groups has only the groups that have members.
	groups map[string]*group
	// bytes is the memory that counts towards maxMemberBytes.
	bytes int
}

// Client is the client id and the host of a group member, as DescribeGroups shows them.
type Client struct{ ID, Host string }

// RefuseJoin returns the JoinGroup response that gives err to the member with this id.
func RefuseJoin(err *kerr.Error, id string) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: err.Code, Generation: -1, MemberID: id, Protocol: new("")}
}

// answered returns a channel that already holds response.
func answered[Response any](response Response) <-chan Response {
	answer := make(chan Response, 1)
	answer <- response
	return answer
}

// Join handles a JoinGroup request. The channel delivers the response, usually once the group's members have
// all joined. A request that is not admitted, or that needs no rebalance, is answered at once. If the group is
// new to this coordinator, its first generation does not begin before notBefore.
func (ms *Members) Join(now, notBefore time.Time, client Client, request *kmsg.JoinGroupRequest) <-chan *kmsg.JoinGroupResponse {
	ms.mu.Lock()
	defer ms.mu.Unlock()

	g := ms.groups[request.Group]
	if g == nil {
		delay := max(initialRebalanceDelay, notBefore.Sub(now))
		g = &group{owner: ms, protocolType: request.ProtocolType, notBefore: now.Add(delay)}
	}
	joining := newMember(client, request)
	m, refusal := g.admit(joining, request)
	if refusal != nil {
		return answered(RefuseJoin(refusal, request.MemberID))
	}

	if ms.groups == nil {
		ms.groups = map[string]*group{}
	}
	ms.groups[request.Group] = g
	if m == nil {
		joining.id = strings.ToValidUTF8(client.ID[:min(len(client.ID), 100)], "") + "-" + rand.Text()
		joining.lastHeard = now
		// From version 4 on, a dynamic member first gets its id and then joins again with it. Otherwise a
		// client that gave up on its join would leave behind a member whose id it never learned.
		joining.pending = request.Version >= 4 && request.InstanceID == nil
		g.add(now, joining)
		if joining.pending {
			return answered(RefuseJoin(kerr.MemberIDRequired, joining.id))
		}
		m = joining
	}
	return g.join(now, m, joining)
}

// checkMember returns the group and the member that a request names, provided that the member belongs to the
// current generation. It also renews the member's session. The caller holds mu.
func (ms *Members) checkMember(now time.Time, name, id string, instance *string, generation int32) (*group, *member, *kerr.Error) {
	g := ms.groups[name]
	m, refusal := g.find(id, instance)
	switch {
	case refusal != nil:
		return nil, nil, refusal
	case generation != g.generation || m.pending:
		return nil, nil, kerr.IllegalGeneration
	}
	m.lastHeard = now
	return g, m, nil
}

// Sync handles a SyncGroup request. The channel delivers the member's assignment once the group leader has
// sent the assignments, or else a refusal.
func (ms *Members) Sync(now time.Time, request *kmsg.SyncGroupRequest) <-chan *kmsg.SyncGroupResponse {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	g, m, refusal := ms.checkMember(now, request.Group, request.MemberID, request.InstanceID, request.Generation)
	if refusal == nil && g.state == preparing {
		refusal = kerr.RebalanceInProgress
	}
	if refusal != nil {
		return answered(&kmsg.SyncGroupResponse{ErrorCode: refusal.Code})
	}
	return g.sync(now, m, request.GroupAssignment)
}

// Heartbeat renews a member's session. It returns an error if the member must join again.
func (ms *Members) Heartbeat(now time.Time, request *kmsg.HeartbeatRequest) *kerr.Error {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	g, _, refusal := ms.checkMember(now, request.Group, request.MemberID, request.InstanceID, request.Generation)
	if refusal == nil && g.state == preparing {
		return kerr.RebalanceInProgress
	}
	return refusal
}

// MayCommit returns nil if an offset commit is allowed. A member of the current generation may commit, except
// while the group waits for its assignments. A client that names no generation may commit only if the group
// has no members.
func (ms *Members) MayCommit(now time.Time, request *kmsg.OffsetCommitRequest) *kerr.Error {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if request.Generation < 0 && ms.groups[request.Group] == nil {
		return nil
	}
	g, _, refusal := ms.checkMember(now, request.Group, request.MemberID, request.InstanceID, request.Generation)
	if refusal == nil && g.state == completing {
		return kerr.RebalanceInProgress
	}
	return refusal
}

// Leave removes a member from the named group. The member is given by its member id, its instance id, or both.
func (ms *Members) Leave(now time.Time, name, id string, instance *string) *kerr.Error {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	g := ms.groups[name]
	if static := g.staticMember(instance); static != nil && id == "" {
		id = static.id
	}
	m, refusal := g.find(id, instance)
	if refusal == nil {
		g.remove(now, m, kerr.UnknownMemberID)
		ms.advance(now, name)
	}
	return refusal
}

// Tick applies the session and rebalance timeouts, and completes the joins that waited only for time to pass.
// The coordinator calls it several times a second.
func (ms *Members) Tick(now time.Time) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for name, g := range ms.groups {
		g.expire(now)
		ms.advance(now, name)
	}
}

// advance forgets a group that has no members left, and otherwise completes its join phase if it can. The
// caller holds mu.
func (ms *Members) advance(now time.Time, name string) {
	if g := ms.groups[name]; len(g.members) == 0 {
		delete(ms.groups, name)
	} else {
		g.completeJoin(now)
	}
}

// Has reports whether a group has members.
func (ms *Members) Has(name string) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.groups[name] != nil
}

// Names returns the groups that have members.
func (ms *Members) Names() []string {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return slices.Collect(maps.Keys(ms.groups))
}

// Describe returns a group's state and members. live is false if the group has no members, in which case the
// group is described as empty.
func (ms *Members) Describe(name string) (described kmsg.DescribeGroupsResponseGroup, live bool) {
	ms.mu.Lock()
	defer ms.mu.Unlock()

	described = kmsg.NewDescribeGroupsResponseGroup()
	described.Group = name
	described.State = string(empty)
	described.ProtocolType = "consumer"
	g := ms.groups[name]
	if g == nil {
		return described, false
	}

	described.ProtocolType = g.protocolType
	if g.state != "" {
		described.State = string(g.state)
	}
	for _, m := range g.joined() {
		one := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, InstanceID: m.instance, ClientID: m.client.ID, ClientHost: m.client.Host,
		}
		if g.state == stable {
			described.Protocol = g.protocol
			one.ProtocolMetadata = m.metadata(g.protocol)
			one.MemberAssignment = m.assignment
		}
		described.Members = append(described.Members, one)
	}
	return described, true
}
