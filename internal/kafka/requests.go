package kafka

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/daybook-storage/daybook/tier2"
)

// api is a kind of request, and the versions of it that are served.
type api struct {
	least, most int16
	handle      func(context.Context, *request, kmsg.Request) answer
}

// ahead is for a request that acts as soon as it is read.
func ahead[Request kmsg.Request](least, most int16, handle func(*request, context.Context, Request) answer) api {
	return api{least, most, func(ctx context.Context, r *request, decoded kmsg.Request) answer {
		return handle(r, ctx, decoded.(Request))
	}}
}

// inTurn is for one that waits for the answers before it, and then for storage.
func inTurn[Request kmsg.Request, Response kmsg.Response](least, most int16, handle func(*request, context.Context, Request) Response) api {
	return api{least, most, func(_ context.Context, r *request, decoded kmsg.Request) answer {
		return func(ctx context.Context) (kmsg.Response, error) {
			r.connected = ctx
			ctx, cancel := context.WithTimeout(ctx, storageTimeout)
			defer cancel()
			return handle(r, ctx, decoded.(Request)), nil
		}
	}}
}

var apis map[kmsg.Key]api

// ApiVersions reads the table, so it cannot be the variable's initial value.
func init() {
	apis = map[kmsg.Key]api{
		// librdkafka compresses only for a broker that has version 0. Batches must be of format 2 in every version.
		kmsg.Produce:                 ahead(0, 8, (*request).produce),
		kmsg.Fetch:                   inTurn(4, 12, (*request).fetch),
		kmsg.ListOffsets:             inTurn(1, 6, (*request).listOffsets),
		kmsg.Metadata:                inTurn(0, 12, (*request).metadata),
		kmsg.OffsetCommit:            inTurn(2, 8, (*request).offsetCommit),
		kmsg.OffsetFetch:             inTurn(1, 7, (*request).offsetFetch),
		kmsg.FindCoordinator:         inTurn(0, 3, (*request).findCoordinator),
		kmsg.JoinGroup:               inTurn(0, 8, (*request).joinGroup),
		kmsg.Heartbeat:               inTurn(0, 4, (*request).heartbeat),
		kmsg.LeaveGroup:              inTurn(0, 5, (*request).leaveGroup),
		kmsg.SyncGroup:               inTurn(0, 5, (*request).syncGroup),
		kmsg.DescribeGroups:          inTurn(0, 5, (*request).describeGroups),
		kmsg.ListGroups:              inTurn(0, 5, (*request).listGroups),
		kmsg.SASLHandshake:           ahead(0, 1, (*request).saslHandshake),
		kmsg.ApiVersions:             inTurn(0, 4, (*request).apiVersions),
		kmsg.CreateTopics:            inTurn(0, 7, (*request).createTopics),
		kmsg.DeleteTopics:            inTurn(0, 5, (*request).deleteTopics),
		kmsg.DeleteRecords:           inTurn(0, 2, (*request).deleteRecords),
		kmsg.InitProducerID:          inTurn(0, 4, (*request).initProducerID),
		kmsg.OffsetForLeaderEpoch:    inTurn(2, 4, (*request).offsetForLeaderEpoch),
		kmsg.DescribeConfigs:         inTurn(1, 4, (*request).describeConfigs),
		kmsg.SASLAuthenticate:        ahead(0, 2, (*request).saslAuthenticate),
		kmsg.CreatePartitions:        inTurn(0, 3, (*request).createPartitions),
		kmsg.DeleteGroups:            inTurn(0, 2, (*request).deleteGroups),
		kmsg.IncrementalAlterConfigs: inTurn(0, 1, (*request).alterConfigs),
		kmsg.OffsetDelete:            inTurn(0, 0, (*request).offsetDelete),
		kmsg.DescribeCluster:         inTurn(0, 0, (*request).describeCluster),
	}
}

func versions() *kmsg.ApiVersionsResponse {
	response := kmsg.NewPtrApiVersionsResponse()
	for _, key := range slices.Sorted(maps.Keys(apis)) {
		response.ApiKeys = append(response.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MinVersion: apis[key].least, MaxVersion: apis[key].most})
	}
	return response
}

func (*request) apiVersions(context.Context, *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	return versions()
}

// unsupportedVersion tells a newer client which version of ApiVersions to try.
func unsupportedVersion() kmsg.Response {
	response := versions()
	response.ErrorCode = kerr.UnsupportedVersion.Code
	return response
}

// code is Kafka's for err. A failure of storage gets otherwise, which is one on which the request's clients try again.
func (s *server) code(err error, otherwise *kerr.Error) int16 {
	if err == nil {
		return 0
	} else if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return refusal.Code
	}
	if errors.Is(err, tier2.ErrCorrupt) {
		s.warn("a Kafka request has met damaged data", err)
	}
	return otherwise.Code
}

// verdict is code with a message, which leaves out the text that clients have for the code.
func (s *server) verdict(err error, otherwise *kerr.Error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	message := err.Error()
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		message = strings.TrimPrefix(message, refusal.Error()+": ")
	}
	return s.code(err, otherwise), new(strings.ToValidUTF8(message[:min(len(message), 1000)], ""))
}

func codeOf(refusal *kerr.Error) int16 {
	if refusal == nil {
		return 0
	}
	return refusal.Code
}

// calls runs the parts of one request side by side.
type calls struct{ group errgroup.Group }

func newCalls() *calls {
	c := &calls{}
	c.group.SetLimit(parallelCalls)
	return c
}

func (c *calls) start(call func()) { c.group.Go(func() error { call(); return nil }) }
func (c *calls) wait()             { _ = c.group.Wait() }

// distinct keeps a name that is repeated from multiplying the response.
func distinct[Item any](items []Item, name func(Item) string) []Item {
	seen := map[string]bool{}
	return slices.DeleteFunc(items, func(item Item) bool {
		repeated := seen[name(item)]
		seen[name(item)] = true
		return repeated
	})
}

func itself(name string) string { return name }
