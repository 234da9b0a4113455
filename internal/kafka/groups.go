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

// coordinator returns the term of a group's journal, provided that the caller may use the group and this
// broker is its group coordinator.
func (r *request) coordinator(name string, write bool) (*term, *kerr.Error) {
	if refusal := r.checkGroup(name, write); refusal != nil {
		return nil, refusal
	}
	if t := r.leaders.coordinator(groupJournalOf(name)); t != nil {
		return t, nil
	}
	return nil, kerr.NotCoordinator
}

// awaitRebalance waits for the response to a JoinGroup or SyncGroup request, which the members' timeouts
// bound. It returns nil if the term or the connection ends first.
//
// It first releases the request's memory, because the members that it waits for may need that memory to send
// their own requests. So the caller must have cleared the decoded request.
func awaitRebalance[Response any](r *request, t *term, step <-chan *Response) *Response {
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
	if refusal != nil {
		return group.RefuseJoin(refusal, asked.MemberID)
	}

	// A group with committed offsets may have members that still talk to the previous coordinator. Its first
	// rebalance waits for them. A group without offsets is taken to be new, and does not wait.
	notBefore := t.began.Add(rejoinTime)
	if time.Now().Before(notBefore) {
		if committed, err := t.committed(ctx, asked.Group); err == nil && len(committed) == 0 {
			notBefore = t.began
		}
	}

	host, _, _ := net.SplitHostPort(r.connection.RemoteAddr().String())
	step := t.members.Join(time.Now(), notBefore, group.Client{ID: r.clientID, Host: "/" + host}, asked)
	*asked = kmsg.JoinGroupRequest{MemberID: asked.MemberID}
	if response := awaitRebalance(r, t, step); response != nil {
		return response
	}
	return group.RefuseJoin(kerr.NotCoordinator, asked.MemberID)
}

func (r *request) syncGroup(_ context.Context, asked *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	t, refusal := r.coordinator(asked.Group, writing)
	if refusal != nil {
		return &kmsg.SyncGroupResponse{ErrorCode: refusal.Code}
	}
	step := t.members.Sync(time.Now(), asked)
	*asked = kmsg.SyncGroupRequest{}
	if response := awaitRebalance(r, t, step); response != nil {
		return response
	}
	return &kmsg.SyncGroupResponse{ErrorCode: kerr.NotCoordinator.Code}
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
	// Before version 3 the request names one member, and from then on a list of members.
	if refusal == nil && asked.Version < 3 {
		refusal = t.members.Leave(time.Now(), asked.Group, asked.MemberID, nil)
	}
	response := &kmsg.LeaveGroupResponse{ErrorCode: codeOf(refusal)}
	if refusal != nil {
		return response
	}
	for _, m := range asked.Members {
		code := codeOf(t.members.Leave(time.Now(), asked.Group, m.MemberID, m.InstanceID))
		response.Members = append(response.Members,
			kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: code})
	}
	return response
}

func (r *request) describeGroups(ctx context.Context, asked *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	response := &kmsg.DescribeGroupsResponse{}
	for _, name := range distinct(asked.Groups, itself) {
		t, refusal := r.coordinator(name, reading)
		described := kmsg.NewDescribeGroupsResponseGroup()
		described.Group = name
		described.ErrorCode = codeOf(refusal)
		live := false
		if refusal == nil {
			described, live = t.members.Describe(name)
		}
		// Kafka calls a group dead if it has neither members nor offsets.
		if refusal == nil && !live {
			committed, err := t.committed(ctx, name)
			described.ErrorCode = r.errorCode(err, kerr.NotCoordinator)
			if len(committed) == 0 {
				described.State = "Dead"
				described.ProtocolType = ""
			}
		}
		response.Groups = append(response.Groups, described)
	}
	return response
}

// listGroups lists the groups that this broker coordinates and that have members or committed offsets.
func (r *request) listGroups(ctx context.Context, asked *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	response := &kmsg.ListGroupsResponse{}
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(wanted string) bool { return strings.EqualFold(wanted, value) })
	}
	for journal := range int32(groupJournals) {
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
			return &kmsg.ListGroupsResponse{ErrorCode: r.errorCode(err, kerr.CoordinatorLoadInProgress)}
		}

		for _, name := range distinct(names, itself) {
			described, _ := t.members.Describe(name)
			if passes(asked.StatesFilter, described.State) && r.rights.Has(GroupPrefix(name), reading) {
				response.Groups = append(response.Groups, kmsg.ListGroupsResponseGroup{
					Group: name, ProtocolType: described.ProtocolType, GroupState: described.State, GroupType: "classic",
				})
			}
		}
	}
	return response
}
