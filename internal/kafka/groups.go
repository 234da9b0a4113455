package kafka

import (
	"context"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/daybook-storage/daybook/internal/kafka/group"
)

func (r *request) coordinator(name string, write bool) (*term, *kerr.Error) {
	if refusal := r.checkGroup(name, write); refusal != nil {
		return nil, refusal
	} else if t := r.leaders.coordinator(journalOf(name)); t != nil {
		return t, nil
	}
	return nil, kerr.NotCoordinator
}

// await waits for a step of a rebalance, which its members' timeouts bound. It returns nil if the term or the connection ends first.
// Its caller has dropped the request, since the members that it waits for may need that memory.
func await[Response any](r *request, t *term, step <-chan *Response) *Response {
	r.release()
	select {
	case response := <-step:
		return response
	case <-t.life.Done():
	case <-r.connected.Done():
	}
	return nil
}

func (r *request) joinGroup(ctx context.Context, asked *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	t, refusal := r.coordinator(asked.Group, writing)
	if refusal == nil {
		refusal = kerr.NotCoordinator
		// A group that has committed may have members who still take another broker for their coordinator.
		notBefore := t.began.Add(rejoinTime)
		if time.Now().Before(notBefore) {
			if committed, err := t.committed(ctx, asked.Group); err == nil && len(committed) == 0 {
				notBefore = t.began
			}
		}
		host, _, _ := net.SplitHostPort(r.connection.RemoteAddr().String())
		step := t.members.Join(time.Now(), notBefore, group.Client{ID: r.clientID, Host: "/" + host}, asked)
		*asked = kmsg.JoinGroupRequest{MemberID: asked.MemberID}
		if response := await(r, t, step); response != nil {
			return response
		}
	}
	return &kmsg.JoinGroupResponse{ErrorCode: refusal.Code, Generation: -1, MemberID: asked.MemberID, Protocol: new("")}
}

func (r *request) syncGroup(_ context.Context, asked *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	t, refusal := r.coordinator(asked.Group, writing)
	if refusal == nil {
		refusal = kerr.NotCoordinator
		step := t.members.Sync(time.Now(), asked)
		*asked = kmsg.SyncGroupRequest{}
		if response := await(r, t, step); response != nil {
			return response
		}
	}
	return &kmsg.SyncGroupResponse{ErrorCode: refusal.Code}
}

func (r *request) heartbeat(_ context.Context, asked *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	t, refusal := r.coordinator(asked.Group, writing)
	if refusal == nil {
		refusal = t.members.Heartbeat(time.Now(), asked)
	}
	return &kmsg.HeartbeatResponse{ErrorCode: codeOf(refusal)}
}

func (r *request) leaveGroup(_ context.Context, asked *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	t, refusal := r.coordinator(asked.Group, writing)
	if refusal == nil && asked.Version < 3 {
		refusal = t.members.Leave(time.Now(), asked.Group, asked.MemberID, nil)
	}
	response := &kmsg.LeaveGroupResponse{ErrorCode: codeOf(refusal)}
	for i := 0; refusal == nil && i < len(asked.Members); i++ {
		m := asked.Members[i]
		response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{
			MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: codeOf(t.members.Leave(time.Now(), asked.Group, m.MemberID, m.InstanceID)),
		})
	}
	return response
}

func (r *request) describeGroups(ctx context.Context, asked *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	response := &kmsg.DescribeGroupsResponse{}
	for _, name := range distinct(asked.Groups, itself) {
		described, live := kmsg.NewDescribeGroupsResponseGroup(), false
		t, refusal := r.coordinator(name, reading)
		if described.Group, described.ErrorCode = name, codeOf(refusal); refusal == nil {
			described, live = t.members.Describe(name)
		}
		if refusal == nil && !live {
			committed, err := t.committed(ctx, name)
			if described.ErrorCode = r.code(err, kerr.NotCoordinator); len(committed) == 0 {
				described.State, described.ProtocolType = "Dead", ""
			}
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}

func (r *request) listGroups(ctx context.Context, asked *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	response := &kmsg.ListGroupsResponse{}
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool { return strings.EqualFold(wanted, value) })
	}
	for journal := range int32(journals) {
		t := r.leaders.coordinator(journal)
		if t == nil || !passes(asked.TypesFilter, "classic") {
			continue
		}
		names := t.members.Names()
		err := t.offsets.View(ctx, func(groups map[string]group.Committed) {
			for name := range groups {
				names = append(names, name)
			}
		})
		if err != nil {
			return &kmsg.ListGroupsResponse{ErrorCode: r.code(err, kerr.CoordinatorLoadInProgress)}
		}
		for _, name := range distinct(names, itself) {
			if described, _ := t.members.Describe(name); passes(asked.StatesFilter, described.State) && r.rights.Has(GroupPrefix(name), reading) {
				response.Groups = append(response.Groups,
					kmsg.ListGroupsResponseGroup{Group: name, ProtocolType: described.ProtocolType, GroupState: described.State, GroupType: "classic"})
			}
		}
	}
	return response
}
