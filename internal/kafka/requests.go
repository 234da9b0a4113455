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

// api describes one kind of request: the versions that the broker serves, and the handler.
type api struct {
	minVersion, maxVersion int16
	// handle runs on the connection's reading goroutine, before the next request is read.
	handle func(context.Context, *request, kmsg.Request) answer
}

func (a api) supports(version int16) bool { return version >= a.minVersion && version <= a.maxVersion }

// onRead makes an api whose handler runs as soon as the request is read, even if earlier requests still wait
// for their responses.
func onRead[Request kmsg.Request](minVersion, maxVersion int16, handle func(*request, context.Context, Request) answer) api {
	return api{minVersion, maxVersion, func(ctx context.Context, r *request, decoded kmsg.Request) answer {
		return handle(r, ctx, decoded.(Request))
	}}
}

// inOrder makes an api whose handler runs once the connection's earlier requests are answered. The handler's
// context ends after storageTimeout.
func inOrder[Request kmsg.Request, Response kmsg.Response](
	minVersion, maxVersion int16, handle func(*request, context.Context, Request) Response,
) api {
	return api{minVersion, maxVersion, func(_ context.Context, r *request, decoded kmsg.Request) answer {
		return func(ctx context.Context) (kmsg.Response, error) {
			r.connected = ctx
			ctx, cancel := context.WithTimeout(ctx, storageTimeout)
			defer cancel()
			return handle(r, ctx, decoded.(Request)), nil
		}
	}}
}

// apis has every kind of request that the broker serves.
var apis map[kmsg.Key]api

// The handler of ApiVersions reads apis, so an initializer on the variable would be an initialization cycle.
func init() {
	apis = map[kmsg.Key]api{
		// librdkafka compresses only if the broker offers version 0. In every version, batches must be of
		// format 2.
		kmsg.Produce:                 onRead(0, 8, (*request).produce),
		kmsg.Fetch:                   inOrder(4, 12, (*request).fetch),
		kmsg.ListOffsets:             inOrder(1, 6, (*request).listOffsets),
		kmsg.Metadata:                inOrder(0, 12, (*request).metadata),
		kmsg.OffsetCommit:            inOrder(2, 8, (*request).offsetCommit),
		kmsg.OffsetFetch:             inOrder(1, 7, (*request).offsetFetch),
		kmsg.FindCoordinator:         inOrder(0, 3, (*request).findCoordinator),
		kmsg.JoinGroup:               inOrder(0, 8, (*request).joinGroup),
		kmsg.Heartbeat:               inOrder(0, 4, (*request).heartbeat),
		kmsg.LeaveGroup:              inOrder(0, 5, (*request).leaveGroup),
		kmsg.SyncGroup:               inOrder(0, 5, (*request).syncGroup),
		kmsg.DescribeGroups:          inOrder(0, 5, (*request).describeGroups),
		kmsg.ListGroups:              inOrder(0, 5, (*request).listGroups),
		kmsg.SASLHandshake:           onRead(0, 1, (*request).saslHandshake),
		kmsg.ApiVersions:             inOrder(0, 4, (*request).apiVersions),
		kmsg.CreateTopics:            inOrder(0, 7, (*request).createTopics),
		kmsg.DeleteTopics:            inOrder(0, 5, (*request).deleteTopics),
		kmsg.DeleteRecords:           inOrder(0, 2, (*request).deleteRecords),
		kmsg.InitProducerID:          inOrder(0, 4, (*request).initProducerID),
		kmsg.OffsetForLeaderEpoch:    inOrder(2, 4, (*request).offsetForLeaderEpoch),
		kmsg.DescribeConfigs:         inOrder(1, 4, (*request).describeConfigs),
		kmsg.SASLAuthenticate:        onRead(0, 2, (*request).saslAuthenticate),
		kmsg.CreatePartitions:        inOrder(0, 3, (*request).createPartitions),
		kmsg.DeleteGroups:            inOrder(0, 2, (*request).deleteGroups),
		kmsg.IncrementalAlterConfigs: inOrder(0, 1, (*request).alterConfigs),
		kmsg.OffsetDelete:            inOrder(0, 0, (*request).offsetDelete),
		kmsg.DescribeCluster:         inOrder(0, 0, (*request).describeCluster),
	}
}

func versions() *kmsg.ApiVersionsResponse {
	response := kmsg.NewPtrApiVersionsResponse()
	for _, key := range slices.Sorted(maps.Keys(apis)) {
		response.ApiKeys = append(response.ApiKeys, kmsg.ApiVersionsResponseApiKey{
			ApiKey: key.Int16(), MinVersion: apis[key].minVersion, MaxVersion: apis[key].maxVersion,
		})
	}
	return response
}

func (*request) apiVersions(context.Context, *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	return versions()
}

// unsupportedVersion returns the response to an ApiVersions request that is too new. The response lists the
// supported versions, so that the client can try again with one of them.
func unsupportedVersion() kmsg.Response {
	response := versions()
	response.ErrorCode = kerr.UnsupportedVersion.Code
	return response
}

// errorCode returns the Kafka error code for err: 0 for nil, or the code of the *kerr.Error that err wraps.
// Any other error is a failure of storage and gets the code of fallback, for which the caller picks an error
// that makes clients retry this kind of request.
func (s *server) errorCode(err error, fallback *kerr.Error) int16 {
	if err == nil {
		return 0
	}
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return refusal.Code
	}
	if errors.Is(err, tier2.ErrCorrupt) {
		s.warn("a Kafka request has met damaged data", err)
	}
	return fallback.Code
}

// codeAndMessage returns errorCode's result and a message for the client. The message leaves out the standard
// text of the code, which clients already have.
func (s *server) codeAndMessage(err error, fallback *kerr.Error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	message := err.Error()
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		message = strings.TrimPrefix(message, refusal.Error()+": ")
	}
	return s.errorCode(err, fallback), new(strings.ToValidUTF8(message[:min(len(message), 1000)], ""))
}

// codeOf returns the code of refusal, or 0 for nil.
func codeOf(refusal *kerr.Error) int16 {
	if refusal == nil {
		return 0
	}
	return refusal.Code
}

// parallel runs the parts of one request concurrently, at most parallelCalls at a time.
type parallel struct{ group errgroup.Group }

func newParallel() *parallel {
	c := &parallel{}
	c.group.SetLimit(parallelCalls)
	return c
}

func (c *parallel) start(call func()) {
	c.group.Go(func() error {
		call()
		return nil
	})
}

func (c *parallel) wait() { _ = c.group.Wait() }

// distinct removes, in place, each item whose name an earlier item has. Otherwise a small request could
// repeat a name to get a huge response.
func distinct[Item any](items []Item, name func(Item) string) []Item {
	seen := map[string]bool{}
	return slices.DeleteFunc(items, func(item Item) bool {
		repeated := seen[name(item)]
		seen[name(item)] = true
		return repeated
	})
}

func itself(name string) string { return name }
