package rpc

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/auth"
)

// echo answers an Info with as many bytes as its incarnation says, takes the writes of a stream that has a name,
// and leaves any other stream unread.
type echo struct {
	storagev1.UnimplementedStorageServiceServer
	// disk takes the writes of all streams named "slow", one at a time.
	disk *sync.Mutex
}

func (echo) Info(_ context.Context, request *storagev1.InfoRequest) (*storagev1.InfoResponse, error) {
	return &storagev1.InfoResponse{Info: &storagev1.SegmentInfo{Name: strings.Repeat("x", int(request.Incarnation))}}, nil
}

func (e echo) Write(stream storagev1.StorageService_WriteServer) error {
	for {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		switch request.Handle.GetName() {
		case "":
			<-stream.Context().Done()
		case "slow":
			e.disk.Lock()
			<-time.After(time.Millisecond)
			e.disk.Unlock()
		}
		if err := stream.Send(&storagev1.WriteResponse{Offset: 1}); err != nil {
			return err
		}
	}
}

func startMetered(t *testing.T, limit int64) (m *meter, connect func() *grpc.ClientConn) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	m = newMeter(limit, 2*fewCalls)
	server := newServer("", nil, func(context.Context, string) error { return nil }, m, nil)
	storagev1.RegisterStorageServiceServer(server, echo{disk: &sync.Mutex{}})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return m, func() *grpc.ClientConn {
		pool := NewPool("", auth.Credentials{})
		t.Cleanup(pool.Close)
		conn, err := pool.Get(listener.Addr().String())
		require.NoError(t, err)
		return conn
	}
}

func TestMeterForgetsWhatIsTakenOrDropped(t *testing.T) {
	m, connect := startMetered(t, 16<<20)
	client := storagev1.NewStorageServiceClient(connect())
	stream, err := client.Write(t.Context())
	require.NoError(t, err)
	for n := range 60 {
		require.NoError(t, stream.Send(&storagev1.WriteRequest{Handle: &storagev1.Handle{Name: "taken"}, Data: make([]byte, 20_000*n)}))
		_, err = stream.Recv()
		require.NoError(t, err)
		_, err = client.Info(t.Context(), &storagev1.InfoRequest{Incarnation: 1 << 20})
		require.NoError(t, err)

		ctx, cancel := context.WithCancel(t.Context())
		dropped, err := client.Write(ctx)
		require.NoError(t, err)
		for range 2 {
			require.NoError(t, dropped.Send(&storagev1.WriteRequest{Data: make([]byte, 1<<19)}))
		}
		cancel()
	}
	require.Eventually(t, func() bool { return m.calls.Load() == 1 && m.total.Load() > 0 && m.total.Load() < 1000 }, time.Minute, time.Millisecond,
		"only the open call counts")
	require.NoError(t, stream.CloseSend())
	require.Eventually(t, func() bool { return m.total.Load() == 0 && m.calls.Load() == 0 }, time.Minute, time.Millisecond)
}

func TestConnectionThatTiesUpTooMuchIsClosed(t *testing.T) {
	unread := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
	for name, hog := range map[string]struct {
		method   string
		requests []any
	}{
		"requests": {storagev1.StorageService_Write_FullMethodName, []any{&storagev1.WriteRequest{}, &storagev1.WriteRequest{Data: make([]byte, 1<<20)}}},
		"replies":  {storagev1.StorageService_Info_FullMethodName, []any{&storagev1.InfoRequest{Incarnation: 4 << 20}}},
	} {
		t.Run(name, func(t *testing.T) {
			const limit = 8 << 20
			_, connect := startMetered(t, limit)
			modest, err := storagev1.NewStorageServiceClient(connect()).Write(t.Context())
			require.NoError(t, err)
			conn := connect()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			witness, err := storagev1.NewStorageServiceClient(conn).Write(ctx)
			require.NoError(t, err)
			for range 12 {
				stream, err := conn.NewStream(ctx, unread, hog.method)
				if err != nil {
					break
				}
				for _, request := range hog.requests {
					_ = stream.SendMsg(request)
				}
				_ = stream.CloseSend()
			}
			_, err = witness.Recv()
			require.Equal(t, codes.Unavailable, status.Code(err))

			require.NoError(t, modest.Send(&storagev1.WriteRequest{Handle: &storagev1.Handle{Name: "taken"}}))
			_, err = modest.Recv()
			require.NoError(t, err)
		})
	}
}

func TestClientThatOutrunsItsHandlersIsOnlySlowedDown(t *testing.T) {
	_, connect := startMetered(t, 32<<20)
	client := storagev1.NewStorageServiceClient(connect())
	var writers errgroup.Group
	for range 40 { // their windows hold 80 MiB
		writers.Go(func() error {
			stream, err := client.Write(t.Context())
			const writes = 40
			for i := 0; i < writes && err == nil; i++ {
				err = stream.Send(&storagev1.WriteRequest{Handle: &storagev1.Handle{Name: "slow"}, Data: make([]byte, 64<<10)})
			}
			for i := 0; i < writes && err == nil; i++ {
				_, err = stream.Recv()
			}
			return err
		})
	}
	require.NoError(t, writers.Wait())
}

func TestConnectionWithManyCallsLeavesRoomForOthers(t *testing.T) {
	m, connect := startMetered(t, 32<<20)
	hog := storagev1.NewStorageServiceClient(connect())
	for range m.callLimit {
		_, err := hog.Write(t.Context())
		require.NoError(t, err)
	}
	_, err := hog.Info(t.Context(), &storagev1.InfoRequest{})
	require.ErrorContains(t, err, "too many calls")
	_, err = storagev1.NewStorageServiceClient(connect()).Info(t.Context(), &storagev1.InfoRequest{})
	require.NoError(t, err)
}
