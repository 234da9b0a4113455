package kafka_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/daybook-storage/daybook/internal/kafka"
	"github.com/daybook-storage/daybook/internal/kafka/batchtest"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
)

func (f *fixture) dial() net.Conn {
	conn, err := new(net.Dialer).DialContext(f.ctx, "tcp", f.brokers[0].Address)
	f.NoError(err)
	f.t.Cleanup(func() { _ = conn.Close() })
	f.NoError(conn.SetDeadline(time.Now().Add(harness.Patience)))
	return conn
}

func framed(requests ...kmsg.Request) (frames []byte) {
	for _, request := range requests {
		frames = append(frames, kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)...)
	}
	return frames
}

func exchange(conn net.Conn, frames []byte) error {
	size := make([]byte, 4)
	_, err := conn.Write(frames)
	if err == nil {
		_, err = io.ReadFull(conn, size)
	}
	if err == nil {
		_, err = io.CopyN(io.Discard, conn, int64((&kbin.Reader{Src: size}).Int32()))
	}
	return err
}

func TestAnUnauthenticatedClientHoldsNeitherMemoryNorAConnection(t *testing.T) {
	f := newFixture(t, 1)
	f.stop[0]()
	f.brokers[0].Identify = func(kafka.Caller) (kafka.Rights, error) { return nil, errors.New("unknown") }
	f.start(0)
	asking := &kmsg.ApiVersionsRequest{Version: 3}
	conn, plain := f.dial(), framed(asking)
	f.NoError(exchange(conn, plain))
	for tag := range uint32(100) {
		asking.UnknownTags.Set(tag, nil)
	}
	f.ErrorIs(exchange(f.dial(), framed(asking)), io.EOF)

	var err error
	for pace := time.Tick(100 * time.Millisecond); err == nil; <-pace {
		err = exchange(conn, plain)
	}
	f.NotErrorIs(err, os.ErrDeadlineExceeded)
}

func TestABrokerThatCannotServeResetsItsConnections(t *testing.T) {
	f := newFixture(t, 1)
	conn, asking := f.dial(), framed(&kmsg.MetadataRequest{})
	f.NoError(exchange(conn, asking))
	f.stop[0]()
	_, err := conn.Read(make([]byte, 1))
	f.ErrorIs(err, syscall.ECONNRESET)

	f.brokers[0].Metadata = unwritable{f.brokers[0].Metadata}
	f.start(0)
	f.ErrorIs(exchange(f.dial(), asking), syscall.ECONNRESET)
}

// unwritable is a metadata store that refuses every commit, which keeps a broker out of the view.
type unwritable struct{ metadata.Store }

func (unwritable) Commit(context.Context, ...metadata.Op) ([]metadata.Result, error) {
	return nil, metadata.ErrUnavailable
}

func TestABodyIsUsedAgainOnlyOnceAllOfItIsStored(t *testing.T) {
	f := newFixture(t, 1)
	f.create("t", 1)
	var recycled atomic.Int64
	serve := f.restartWithoutListener(func([]byte) { recycled.Add(1) })
	client, conn := net.Pipe()
	defer func() { _ = client.Close() }()
	go serve(conn)
	asking := produceRequest("t", batchtest.New(batchtest.Anonymous, []byte("v")))
	harness.Await(t, "a batch is stored", func() bool {
		f.NoError(exchange(client, framed(asking)))
		return recycled.Load() == 1
	})
	asking.Topics = append(asking.Topics, produceRequest("missing", nil).Topics...)
	f.NoError(exchange(client, framed(asking)))
	f.EqualValues(1, recycled.Load())
}

// The requests that are queued behind the join would together exceed the memory budget, if the broker read
// them.
func TestRequestsBehindOneThatWaitsHoldNoMemory(t *testing.T) {
	f := newFixture(t, 1)
	f.create("t", 1)
	join := &kmsg.JoinGroupRequest{
		Version: 3, Group: "g", SessionTimeoutMillis: 300_000, RebalanceTimeoutMillis: 300_000, ProtocolType: "c", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p"}},
	}
	f.NoError(exchange(f.dial(), framed(join)))
	large, conn := &kmsg.DescribeGroupsRequest{Groups: make([]string, 25_000)}, f.dial()
	go func() { _, _ = conn.Write(framed(join, large, large, large, large, large, large, large, large)) }()
	harness.Await(t, "the second member waits for the first", func() bool {
		groups, _ := f.admin.DescribeGroups(f.ctx, "g")
		return len(groups["g"].Members) == 2
	})
	other := f.dial()
	// After 30 s a wait for memory would end the first connection, which frees its memory and hides the
	// failure.
	f.NoError(other.SetDeadline(time.Now().Add(25 * time.Second)))
	for range 3 {
		f.NoError(exchange(other, framed(large)))
	}
}
