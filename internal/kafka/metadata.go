package kafka

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/kafka/partition"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/internal/kafka/topic"
	"github.com/daybook-storage/daybook/internal/kafka/view"
)

// awaitView returns the view and the id of the controller. Every broker can serve a controller's requests, so
// the live broker with the lowest id is named.
//
// A broker that is not in the view yet, or has not read the topics, would mislead its client. awaitView waits
// briefly for both, and resets the connection if the broker is still not ready.
func (r *request) awaitView(ctx context.Context) (view.View, int32) {
	ctx, cancel := context.WithTimeout(ctx, 2*openTimeout)
	defer cancel()
	for ctx.Err() == nil {
		if v, self := r.keeper.Current(); self != nil && r.catalog.IsLoaded() {
			return v, v.Up()[0].Id
		}
		_ = background.Pause(ctx, segment.RetryPause)
	}
	reset(r.connection.Conn)
	return view.View{}, -1
}

func (r *request) metadata(ctx context.Context, asked *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	response := kmsg.NewPtrMetadataResponse()
	v, controller := r.awaitView(ctx)
	response.ClusterID = &r.ClusterID
	response.ControllerID = controller
	for _, b := range v.Up() {
		response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: b.Id, Host: b.Host, Port: b.Port})
	}

	// A null list asks for all topics, and so does an empty list in version 0.
	if asked.Topics == nil || asked.Version == 0 && len(asked.Topics) == 0 {
		for _, t := range r.catalog.All() {
			if r.rights.Has(topic.Prefix(t.Name), reading) {
				response.Topics = append(response.Topics, describe(v, t))
			}
		}
	}
	for _, wanted := range distinct(asked.Topics, topicKey) {
		t, err := r.findTopic(ctx, wanted, asked.Version < 4 || asked.AllowAutoTopicCreation)
		described := kmsg.NewMetadataResponseTopic()
		described.Topic = wanted.Topic
		described.TopicID = wanted.TopicID
		described.ErrorCode = r.errorCode(err, kerr.LeaderNotAvailable)
		if err == nil {
			described = describe(v, t)
		}
		response.Topics = append(response.Topics, described)
	}
	return response
}

// isNamed reports whether a request gives a topic by its name, and not by its id.
func isNamed(t kmsg.MetadataRequestTopic) bool { return t.Topic != nil && t.TopicID == [16]byte{} }

func topicKey(t kmsg.MetadataRequestTopic) string {
	if isNamed(t) {
		return *t.Topic
	}
	return string(t.TopicID[:])
}

// findTopic returns the topic that a Metadata request asks for. It creates a missing topic if the request,
// the broker's settings and the caller's rights all allow that.
func (r *request) findTopic(ctx context.Context, wanted kmsg.MetadataRequestTopic, mayCreate bool) (*topic.Topic, error) {
	if !isNamed(wanted) {
		all := r.catalog.All()
		i := slices.IndexFunc(all, func(t *topic.Topic) bool { return string(t.Id) == string(wanted.TopicID[:]) })
		if i < 0 {
			return nil, kerr.UnknownTopicID
		}
		return all[i], r.checkTopic(all[i].Name, reading)
	}

	name := *wanted.Topic
	t, err := r.lookUp(ctx, name, reading).topic(0)
	if errors.Is(err, kerr.UnknownTopicOrPartition) && mayCreate && r.AutoCreate > 0 && r.rights.Has(topic.Prefix(name), writing) {
		t, err = r.catalog.Create(ctx, name, &recordsv1.Topic{Partitions: r.AutoCreate}, 0)
		if errors.Is(err, kerr.TopicAlreadyExists) {
			return r.catalog.Reload(ctx, name)
		}
	}
	return t, err
}

// describe returns a topic's metadata. The real replicas are on bookies, so it lists each partition's leader
// and the brokers next in line as the replicas, which makes tools show the replication factor. All are listed
// as in sync, since any broker can take over without losing a record.
func describe(v view.View, t *topic.Topic) kmsg.MetadataResponseTopic {
	described := kmsg.NewMetadataResponseTopic()
	described.Topic = &t.Name
	copy(described.TopicID[:], t.Id)
	for number := range t.Partitions {
		role := v.Role(t.Name, number)
		p := kmsg.MetadataResponseTopicPartition{Partition: number, Leader: -1, LeaderEpoch: partition.LeaderEpoch(role.Epoch)}
		for _, b := range role.Brokers[:min(len(role.Brokers), t.Replication().Write)] {
			p.Replicas = append(p.Replicas, b.Id)
		}
		p.ISR = p.Replicas
		if len(p.Replicas) > 0 {
			p.Leader = p.Replicas[0]
		} else {
			p.ErrorCode = kerr.LeaderNotAvailable.Code
		}
		described.Partitions = append(described.Partitions, p)
	}
	return described
}

func (r *request) describeCluster(ctx context.Context, _ *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	response := kmsg.NewPtrDescribeClusterResponse()
	v, controller := r.awaitView(ctx)
	response.ClusterID = r.ClusterID
	response.ControllerID = controller
	for _, b := range v.Up() {
		response.Brokers = append(response.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.Id, Host: b.Host, Port: b.Port})
	}
	return response
}

func (r *request) findCoordinator(_ context.Context, asked *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	response := &kmsg.FindCoordinatorResponse{NodeID: -1, Port: -1}
	v, self := r.keeper.Current()
	brokers := v.Role(groupJournalPrefix, groupJournalOf(asked.CoordinatorKey)).Brokers
	if asked.CoordinatorType != 0 { // any type but 0, a group, is taken for a transaction
		response.ErrorCode, response.ErrorMessage = r.codeAndMessage(errTransactions, nil)
	} else if refusal := r.checkGroup(asked.CoordinatorKey, reading); refusal != nil {
		response.ErrorCode = refusal.Code
	} else if self == nil {
		response.ErrorCode = kerr.CoordinatorNotAvailable.Code
	} else {
		response.NodeID, response.Host, response.Port = brokers[0].Id, brokers[0].Host, brokers[0].Port
	}
	return response
}
