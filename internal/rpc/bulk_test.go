package rpc

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/priority"
	"github.com/daybook-storage/daybook/test/harness"
)

// fakeGateway serves each stream of writes with a function.
type fakeGateway struct {
	storagev1.UnimplementedStorageServiceServer
	write func(storagev1.StorageService_WriteServer) error
}

func (g fakeGateway) Write(stream storagev1.StorageService_WriteServer) error { return g.write(stream) }

// answerWrites answers each write with its size, and with the client's address if the connection is dedicated. It
// refuses one that has other bytes than storedBytes.
func answerWrites(stream storagev1.StorageService_WriteServer) error {
	response := &storagev1.WriteResponse{}
	if remote, _ := peer.FromContext(stream.Context()); isDedicated(stream.Context()) {
		response.Holder = remote.Addr.String()
	}
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if !bytes.HasPrefix(storedBytes, request.Data) {
			return status.Error(codes.DataLoss, "other bytes")
		}
		response.Offset = int64(len(request.Data))
		if err := stream.Send(response); err != nil {
			return err
		}
	}
}

func serveWrites(t *testing.T, address string, server bookieServer, write func(storagev1.StorageService_WriteServer) error) string {
	storagev1.RegisterStorageServiceServer(server, fakeGateway{write: write})
	return newFakeBookie().serveAt(t, address, server)
}

type gatewayClient struct {
	storagev1.StorageServiceClient
	t      *testing.T
	dialer *dialer
}

func dialGateway(t *testing.T, pool *Pool, address string) gatewayClient {
	t.Cleanup(pool.Close)
	conn, err := pool.Dedicated(address)
	require.NoError(t, err)
	return gatewayClient{storagev1.NewStorageServiceClient(conn), t, pool.dialers[address]}
}

func startGateway(t *testing.T) gatewayClient {
	return dialGateway(t, NewPool("", auth.Credentials{}), serveWrites(t, "127.0.0.1:0", NewServer("", nil, admitAll), answerWrites))
}

// begin opens a stream and writes that many bytes. It returns the address of the stream's dedicated connection, if it has one.
func (c gatewayClient) begin(ctx context.Context, size int, options ...grpc.CallOption) (storagev1.StorageService_WriteClient, string) {
	stream, err := c.Write(ctx, options...)
	require.NoError(c.t, err)
	require.NoError(c.t, stream.Send(&storagev1.WriteRequest{Data: storedBytes[:size]}))
	response, err := stream.Recv()
	require.NoError(c.t, err)
	require.EqualValues(c.t, size, response.Offset)
	return stream, response.Holder
}

// writeOnce is begin for a Bulk stream, which it then ends cleanly.
func (c gatewayClient) writeOnce(size int) (connection string) {
	ctx, cancel := context.WithCancel(c.t.Context())
	defer cancel()
	stream, connection := c.begin(ctx, size, Bulk)
	require.NoError(c.t, stream.CloseSend())
	for range 2 {
		_, err := stream.Recv()
		require.ErrorIs(c.t, err, io.EOF)
	}
	require.Error(c.t, stream.Send(&storagev1.WriteRequest{}), "it must not reach the connection's next call")
	return connection
}

func (c gatewayClient) awaitIdle(idle int) {
	harness.Await(c.t, "the connections are given back", func() bool {
		c.dialer.mu.Lock()
		defer c.dialer.mu.Unlock()
		return len(c.dialer.idle) == idle && c.dialer.busy == 0
	})
}

func TestBulkStreamsFollowEachOtherOnOneConnection(t *testing.T) {
	config, trusting := testTLS()
	for _, client := range []gatewayClient{
		startGateway(t),
		dialGateway(t, NewPool("", trusting), serveWrites(t, "127.0.0.1:0", NewServer("", config, admitAll), answerWrites)),
	} {
		first := client.writeOnce(0)
		require.NotEmpty(t, first)
		sizes := []int{1, bulkBytes, packetBuffer + 1, wakeBytes, stepBytes * 3 / 2, len(storedBytes)}
		harness.Await(t, "giving way ends", func() bool { return !priority.IsActive() })
		for _, size := range sizes {
			require.Equal(t, first, client.writeOnce(size))
		}
		for _, size := range sizes {
			priority.NoteAppend()
			require.Equal(t, first, client.writeOnce(size), "while giving way")
		}
	}
}

func TestOnlyAFewBulkStreamsGetDedicatedConnections(t *testing.T) {
	client := startGateway(t)
	_, connection := client.begin(t.Context(), 1)
	require.Empty(t, connection, "it is not Bulk")
	for i := range keptConns + 1 {
		_, connection = client.begin(t.Context(), 1, Bulk)
		require.Equal(t, i < keptConns, connection != "")
	}
}

func TestBulkStreamGoesByGRPCToAServerThatKnowsNothingElse(t *testing.T) {
	client := dialGateway(t, NewPool("", auth.Credentials{}), serveWrites(t, "127.0.0.1:0", grpc.NewServer(), answerWrites))
	stream, connection := client.begin(t.Context(), FrameBytes, Bulk)
	require.Empty(t, connection)
	require.NoError(t, stream.CloseSend())
	client.awaitIdle(0)
}

func TestConnectionIsNotKeptUnlessItsStreamEndsCleanly(t *testing.T) {
	client := startGateway(t)
	ctx, cancel := context.WithCancel(t.Context())
	_, _ = client.begin(ctx, 1, Bulk)
	cancel()
	client.awaitIdle(0)

	stream, _ := client.begin(t.Context(), 1, Bulk)
	require.NoError(t, stream.Send(&storagev1.WriteRequest{Data: []byte("?")}))
	require.NoError(t, stream.CloseSend())
	_, err := stream.Recv()
	require.Equal(t, codes.DataLoss, status.Code(err))
	client.awaitIdle(0)

	// This server ends a stream while its client may still send.
	address := serveWrites(t, "127.0.0.1:0", NewServer("", nil, admitAll), func(storagev1.StorageService_WriteServer) error { return nil })
	client = dialGateway(t, NewPool("", auth.Credentials{}), address)
	stream, err = client.Write(t.Context(), Bulk)
	require.NoError(t, err)
	_, err = stream.Recv()
	require.ErrorIs(t, err, io.EOF)
	client.awaitIdle(0)
}

func TestGoroutineThatOutlivesItsHandlerGetsNoMessage(t *testing.T) {
	returned, received := make(chan struct{}), make(chan error, 1)
	address := serveWrites(t, "127.0.0.1:0", NewServer("", nil, admitAll), func(stream storagev1.StorageService_WriteServer) error {
		go func() {
			<-returned
			_, err := stream.Recv()
			received <- err
		}()
		return status.Error(codes.Aborted, "refused")
	})
	request, err := proto.Marshal(&storagev1.WriteRequest{Data: []byte("late")})
	require.NoError(t, err)
	// The request arrives with the headers, and so lies in the server's buffer.
	conn := sendRaw(t, address, rawHeaders(storagev1.StorageService_Write_FullMethodName)+rawPacket(messagePacket, string(request)))
	_, err = conn.receive(codec{}, &storagev1.WriteResponse{})
	require.Equal(t, codes.Aborted, status.Code(err))
	close(returned)
	require.Equal(t, codes.Canceled, status.Code(<-received))
}

func TestKeptConnectionMayBeSilentBetweenStreams(t *testing.T) {
	t.Parallel()
	server := NewServer("", nil, admitAll)
	server.dedicated.liveness.silenceTimeout = 5 * time.Second
	server.dedicated.liveness.pingInterval = time.Hour
	client := dialGateway(t, NewPool("", auth.Credentials{}), serveWrites(t, "127.0.0.1:0", server, answerWrites))
	first := client.writeOnce(1)

	// A stream that began later, and is silent, shows that the time has passed.
	silent := sendRaw(t, client.dialer.address, rawHeaders(storagev1.StorageService_Write_FullMethodName))
	_, _, err := silent.next()
	require.Error(t, err)
	require.Equal(t, first, client.writeOnce(1))
}

func TestAnswersOnADedicatedConnectionShowThatAServerIsNotSilent(t *testing.T) {
	monitor := NewMonitor("", auth.Credentials{})
	defer monitor.Close()
	address := serveWrites(t, "127.0.0.1:0", NewServer("", nil, admitAll), answerWrites)
	require.NotEmpty(t, dialGateway(t, monitor.NewPool(), address).writeOnce(1))
	require.True(t, monitor.heard[address].Load())
}

func TestStreamOfLogsGivesWayAtNeitherEnd(t *testing.T) {
	served := make(chan *packetConn, 1)
	address := serveWrites(t, "127.0.0.1:0", NewServer("", nil, admitAll), func(stream storagev1.StorageService_WriteServer) error {
		served <- stream.(*grpc.GenericServerStream[storagev1.WriteRequest, storagev1.WriteResponse]).ServerStream.(*servedStream).conn.packets
		return answerWrites(stream)
	})
	client := dialGateway(t, NewPool("", auth.Credentials{}), address)
	for ctx, givesWay := range map[context.Context]bool{t.Context(): true, ForLogs(t.Context()): false} {
		stream, _ := client.begin(ctx, 1, Bulk)
		dialed := stream.(*grpc.GenericClientStream[storagev1.WriteRequest, storagev1.WriteResponse]).ClientStream.(*dialedStream).conn
		for _, conn := range []*packetConn{dialed.packetConn, <-served} {
			harness.Await(t, "it gives way or not", func() bool {
				priority.NoteAppend()
				return conn.givesWay() == givesWay && priority.IsActive()
			})
		}
	}
}

func TestCuttingPiecesKeepsTheirBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 1000 {
		var pieces net.Buffers
		total := 0
		for range random.IntN(6) {
			n := random.IntN(8)
			pieces, total = append(pieces, storedBytes[total:total+n]), total+n
		}
		size := 2 + random.IntN(12)
		first, rest := cutPieces(pieces, size)
		if total < size+size/2 {
			size = total
		}
		require.Equal(t, string(storedBytes[:size]), string(bytes.Join(first, nil)))
		require.Equal(t, string(storedBytes[size:total]), string(bytes.Join(rest, nil)))
	}
}
