// Package group coordinates consumer groups by Kafka's classic protocol, and stores their committed offsets.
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
	// These are Kafka's limits. It has none on the timeout of a rebalance.
	minSession, maxSession = time.Second, 30 * time.Minute
	// gatherTime lets the members of a new group start in one rebalance.
	gatherTime = 500 * time.Millisecond
	maxMembers = 2_000
	// maxMemberBytes bounds what one Members holds. Each member counts as memberCost more than it sent.
	maxMemberBytes = 16 << 20
	memberCost     = 512
)

// Members is the live groups of one coordinator. It reads no clock, and stores nothing: after a failover members join again.
type Members struct {
	mu     sync.Mutex
	groups map[string]*group
	bytes  int
}

// Client is who sent a request.
type Client struct{ ID, Host string }

func refuseJoin(err *kerr.Error, id string) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: err.Code, Generation: -1, MemberID: id, Protocol: new("")}
}

func answered[Response any](response Response) <-chan Response {
	answer := make(chan Response, 1)
	answer <- response
	return answer
}

// Join answers when the rebalance is complete. A group that is new here does not complete it before notBefore.
func (ms *Members) Join(now, notBefore time.Time, client Client, request *kmsg.JoinGroupRequest) <-chan *kmsg.JoinGroupResponse {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	g := ms.groups[request.Group]
	if g == nil {
		g = &group{owner: ms, protocolType: request.ProtocolType, notBefore: now.Add(max(gatherTime, notBefore.Sub(now)))}
	}
	joining := newMember(client, request)
	m, refusal := g.admit(joining, request)
	if refusal != nil {
		return answered(refuseJoin(refusal, request.MemberID))
	}
	if ms.groups == nil {
		ms.groups = map[string]*group{}
	}
	ms.groups[request.Group] = g
	if m == nil {
		joining.id, joining.heard = strings.ToValidUTF8(client.ID[:min(len(client.ID), 100)], "")+"-"+rand.Text(), now
		// A client that gives up on a join would otherwise leave a member behind that it knows nothing of.
		joining.invited = request.Version >= 4 && request.InstanceID == nil
		if g.add(now, joining); joining.invited {
			return answered(refuseJoin(kerr.MemberIDRequired, joining.id))
		}
		m = joining
	}
	return g.join(now, m, joining)
}

// find needs mu.
func (ms *Members) find(now time.Time, name, id string, instance *string, generation int32) (*group, *member, *kerr.Error) {
	g := ms.groups[name]
	m, refusal := g.find(id, instance)
	switch {
	case refusal != nil:
		return nil, nil, refusal
	case generation != g.generation || m.invited:
		return nil, nil, kerr.IllegalGeneration
	}
	m.heard = now
	return g, m, nil
}

// Sync answers when the leader has sent the assignments.
func (ms *Members) Sync(now time.Time, request *kmsg.SyncGroupRequest) <-chan *kmsg.SyncGroupResponse {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	g, m, refusal := ms.find(now, request.Group, request.MemberID, request.InstanceID, request.Generation)
	if refusal == nil && g.state == preparing {
		refusal = kerr.RebalanceInProgress
	}
	if refusal != nil {
		return answered(&kmsg.SyncGroupResponse{ErrorCode: refusal.Code})
	}
	return g.sync(now, m, request.GroupAssignment)
}

// Heartbeat returns nil while the member's assignment stands.
func (ms *Members) Heartbeat(now time.Time, request *kmsg.HeartbeatRequest) *kerr.Error {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	g, _, refusal := ms.find(now, request.Group, request.MemberID, request.InstanceID, request.Generation)
	if refusal == nil && g.state == preparing {
		return kerr.RebalanceInProgress
	}
	return refusal
}

// MayCommit lets members of the current generation commit, and anyone while the group has none.
func (ms *Members) MayCommit(now time.Time, request *kmsg.OffsetCommitRequest) *kerr.Error {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if request.Generation < 0 && ms.groups[request.Group] == nil {
		return nil
	}
	g, _, refusal := ms.find(now, request.Group, request.MemberID, request.InstanceID, request.Generation)
	if refusal == nil && g.state == completing {
		return kerr.RebalanceInProgress
	}
	return refusal
}

// Leave takes a member's id, its instance, or both.
func (ms *Members) Leave(now time.Time, name, id string, instance *string) *kerr.Error {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	g := ms.groups[name]
	if static := g.instance(instance); static != nil && id == "" {
		id = static.id
	}
	m, refusal := g.find(id, instance)
	if refusal == nil {
		g.remove(now, m, kerr.UnknownMemberID)
		ms.settle(now, name)
	}
	return refusal
}

// Tick applies the timeouts.
func (ms *Members) Tick(now time.Time) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for name, g := range ms.groups {
		g.expire(now)
		ms.settle(now, name)
	}
}

func (ms *Members) settle(now time.Time, name string) {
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

// Describe reports whether the group has members.
func (ms *Members) Describe(name string) (_ kmsg.DescribeGroupsResponseGroup, live bool) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	described, g := kmsg.NewDescribeGroupsResponseGroup(), ms.groups[name]
	if described.Group, described.State, described.ProtocolType = name, string(empty), "consumer"; g == nil {
		return described, false
	}
	described.ProtocolType = g.protocolType
	if g.state != "" {
		described.State = string(g.state)
	}
	for _, m := range g.joined() {
		one := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.id, InstanceID: m.instance, ClientID: m.client.ID, ClientHost: m.client.Host}
		if g.state == stable {
			described.Protocol, one.ProtocolMetadata, one.MemberAssignment = g.protocol, m.metadata(g.protocol), m.assignment
		}
		described.Members = append(described.Members, one)
	}
	return described, true
}
