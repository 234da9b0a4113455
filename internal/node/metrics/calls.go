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

// tiers has the label of each service that carries users' data.
var tiers = map[string]string{"LogService": "log", "StorageService": "segment"}

// namesOf is bounded, since gRPC intercepts only the methods that it serves.
func namesOf(fullMethod string) (service, method string) {
	return strings.TrimPrefix(path.Ext(path.Dir(fullMethod)), "."), path.Base(fullMethod)
}

// ServerOptions measure a server's calls.
func (m *Metrics) ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(m.measureCall), grpc.ChainStreamInterceptor(m.measureStream)}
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
	// A forwarded write counts where its client sent it.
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

// maxUnanswered is where a log's further messages are timed with the one before. A segment admits fewer.
const maxUnanswered = 1024

// dataStream pairs writes with their answers.
type dataStream struct {
	grpc.ServerStream
	seconds       prometheus.Observer
	written, read prometheus.Counter

	mu         sync.Mutex
	unanswered []write
	// A segment's writes are numbered, since its answers only come in order.
	received, answered int64
}

// write is done once the stream has answered up to end.
type write struct {
	arrived    time.Time
	bytes, end int64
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
	if borrowed, ok := message.(*rpc.Borrowed); ok {
		message = borrowed.Message
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, ok := message.(*storagev1.WriteRequest); ok && r.Header != nil {
		s.received++
		s.unanswered = append(s.unanswered, write{time.Now(), max(0, r.Header.Length), s.received})
	} else if r, ok := message.(*logv1.AppendRequest); ok && len(r.Records) > 0 {
		if len(s.unanswered) < maxUnanswered {
			s.unanswered = append(s.unanswered, write{arrived: time.Now()})
		}
		last := &s.unanswered[len(s.unanswered)-1]
		last.bytes, last.end = last.bytes+totalBytes(r.Records), r.FirstAddress+int64(len(r.Records))
	}
	return nil
}

func (s *dataStream) SendMsg(message any) error {
	switch r := message.(type) {
	case *storagev1.ReadResponse:
		s.read.Add(float64(len(r.Data)))
	case *logv1.ReadResponse:
		s.read.Add(float64(totalBytes(r.Records)))
	case *storagev1.WriteResponse:
		s.answered++
		s.settle(s.answered)
	case *logv1.AppendResponse:
		s.settle(r.NextAddress)
	}
	return s.ServerStream.SendMsg(message)
}

func (s *dataStream) settle(end int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.unanswered) > 0 && s.unanswered[0].end <= end; s.unanswered = s.unanswered[1:] {
		s.seconds.Observe(time.Since(s.unanswered[0].arrived).Seconds())
		s.written.Add(float64(s.unanswered[0].bytes))
	}
}
