package metrics

import (
	"context"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// tiers maps each gRPC service that carries users' data to its value of the "tier" label.
var tiers = map[string]string{"LogService": "log", "StorageService": "segment"}

// namesOf splits "/package.Service/Method" into the values of the labels "service" and "method". A client
// cannot create new label values, since gRPC calls interceptors only for registered methods.
func namesOf(fullMethod string) (service, method string) {
	return strings.TrimPrefix(path.Ext(path.Dir(fullMethod)), "."), path.Base(fullMethod)
}

// Interceptors returns what counts and times a server's calls.
func (m *Metrics) Interceptors() []rpc.Interceptor {
	return []rpc.Interceptor{{Unary: m.measureCall, Stream: m.measureStream}}
}

func (m *Metrics) measureCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	began := time.Now()
	response, err := handle(ctx, request)
	service, method := namesOf(info.FullMethod)
	m.callSeconds.WithLabelValues(service, method).Observe(time.Since(began).Seconds())
	m.calls.WithLabelValues(service, method, status.Code(err).String()).Inc()
	return response, err
}

func (m *Metrics) measureStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	service, method := namesOf(info.FullMethod)
	// A write that another gateway has forwarded is counted by that gateway, and not again here.
	if tier := tiers[service]; tier != "" && !rpc.IsForwarded(stream.Context()) {
		stream = &dataStream{
			ServerStream: stream, seconds: m.writeSeconds.WithLabelValues(tier),
			written: m.writtenBytes.WithLabelValues(tier), read: m.readBytes.WithLabelValues(tier),
		}
	}
	err := handle(server, stream)
	m.calls.WithLabelValues(service, method, status.Code(err).String()).Inc()
	return err
}

// maxUnanswered bounds the pending writes that a log's stream tracks. Further messages are merged into the
// last pending write, and so are timed from its arrival. A segment's stream needs no bound here, since its
// gateway admits fewer writes than this.
const maxUnanswered = 1024

// dataStream wraps a stream of the log or storage service. It counts the bytes written and read, and times
// each write from its arrival to its acknowledgement.
type dataStream struct {
	grpc.ServerStream
	seconds       prometheus.Observer
	written, read prometheus.Counter

	mu sync.Mutex
	// unanswered holds the writes that await their acknowledgement, oldest first.
	unanswered []pendingWrite
	// received and answered count the writes and the responses on a segment's stream. Responses come in the
	// order of the writes, so the nth response acknowledges the nth write.
	received, answered int64
}

// pendingWrite is a write that has arrived and is not yet acknowledged.
type pendingWrite struct {
	arrived time.Time
	bytes   int64
	// end is how far the stream must be acknowledged for this write to be done. For a log it is the address
	// after the write's last record, and for a segment the write's number on the stream.
	end int64
}

func totalBytes(records [][]byte) (total int64) {
	for _, record := range records {
		total += int64(len(record))
	}
	return total
}

func (s *dataStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	message = rpc.MessageOf(message)
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, ok := message.(*storagev1.WriteRequest); ok && r.Header != nil {
		s.received++
		s.unanswered = append(s.unanswered, pendingWrite{time.Now(), max(0, r.Header.Length), s.received})
	} else if r, ok := message.(*logv1.AppendRequest); ok && len(r.Records) > 0 {
		if len(s.unanswered) < maxUnanswered {
			s.unanswered = append(s.unanswered, pendingWrite{arrived: time.Now()})
		}
		last := &s.unanswered[len(s.unanswered)-1]
		last.bytes += totalBytes(r.Records)
		last.end = r.FirstAddress + int64(len(r.Records))
	}
	return nil
}

func (s *dataStream) SendMsg(message any) error {
	sent := rpc.MessageOf(message)
	switch r := sent.(type) {
	case *storagev1.ReadResponse:
		s.read.Add(float64(len(r.Data)))
	case *logv1.ReadResponse:
		s.read.Add(float64(totalBytes(r.Records)))
	case *storagev1.WriteResponse:
		s.answered++
		s.acknowledgeUpTo(s.answered)
	case *logv1.AppendResponse:
		s.acknowledgeUpTo(r.NextAddress)
	}
	return s.ServerStream.SendMsg(message)
}

// acknowledgeUpTo records the latency and size of each pending write that ends at or before end, and drops it.
func (s *dataStream) acknowledgeUpTo(end int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.unanswered) > 0 && s.unanswered[0].end <= end {
		s.seconds.Observe(time.Since(s.unanswered[0].arrived).Seconds())
		s.written.Add(float64(s.unanswered[0].bytes))
		s.unanswered = s.unanswered[1:]
	}
}
