package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/test/harness"
)

const pieceBytes = 64 << 10

var served = harness.RandomBytes(1, 16*pieceBytes)

// sliceCursor reads bytes that are in memory.
type sliceCursor struct {
	rest       []byte
	pieceBytes int
	peeks      *atomic.Int64
}

func (c *sliceCursor) Peek(_ context.Context, most int64) (pieces [][]byte, _ error) {
	c.peeks.Add(1)
	if len(c.rest) == 0 {
		return nil, io.EOF
	}
	return slices.Collect(slices.Chunk(c.rest[:min(int64(len(c.rest)), most)], c.pieceBytes)), nil
}

func (c *sliceCursor) Take(pieces [][]byte) (rpc.Tracked, int64) {
	data := bytes.Join(pieces, nil)
	c.rest = c.rest[len(data):]
	return rpc.Tracked{Message: &storagev1.ReadResponse{Data: data}}, int64(len(data))
}

func (*sliceCursor) Wait(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// readServer is a real gRPC server whose every segment holds served.
type readServer struct {
	storagev1.UnimplementedStorageServiceServer
	t       *testing.T
	reads   *Reads
	address string
	// pieceBytes may be changed before the first read.
	pieceBytes atomic.Int64
	peeks      atomic.Int64
}

func (s *readServer) Read(request *storagev1.ReadRequest, stream storagev1.StorageService_ReadServer) error {
	return s.reads.Serve(stream, failure.Segment("s"), request.Follow, func(context.Context) (Cursor, error) {
		return &sliceCursor{served[request.Offset:], int(s.pieceBytes.Load()), &s.peeks}, nil
	})
}

// serveReads starts a server whose budget has room for so many frames, and which takes four followers.
func serveReads(t *testing.T, frames int64) *readServer {
	t.Parallel()
	log := slog.New(slog.DiscardHandler)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s := &readServer{t: t, reads: NewReads(log), address: listener.Addr().String()}
	s.pieceBytes.Store(pieceBytes)
	s.reads.replies = newReplyBudget(frames*replyBytes, log)
	s.reads.followers = newPlaces(4, "followers")
	server := rpc.NewServer("", nil, func(context.Context, string) error { return nil })
	storagev1.RegisterStorageServiceServer(server, s)
	go func() { _ = server.Serve(Listen(listener)) }()
	t.Cleanup(server.Stop)
	return s
}

// connect returns a client that buffers less than a frame, so a stream that is not read is stuck at its first.
func (s *readServer) connect() storagev1.StorageServiceClient {
	conn, err := grpc.NewClient(s.address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(pieceBytes))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return storagev1.NewStorageServiceClient(conn)
}

func (s *readServer) open(ctx context.Context, client storagev1.StorageServiceClient, count int) (streams []storagev1.StorageService_ReadClient) {
	for range count {
		stream, err := client.Read(ctx, &storagev1.ReadRequest{})
		require.NoError(s.t, err)
		streams = append(streams, stream)
	}
	return streams
}

func (s *readServer) awaitFrames(want int) {
	harness.Await(s.t, "the frames in the budget", func() bool {
		budget := s.reads.replies
		budget.mu.Lock()
		defer budget.mu.Unlock()
		return len(budget.reservations) == want
	})
}

func receiveAll(stream storagev1.StorageService_ReadClient) (data []byte, _ error) {
	for {
		frame, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return data, nil
		}
		if err != nil {
			return data, err
		}
		data = append(data, frame.Data...)
	}
}

func (s *readServer) delivers(streams ...storagev1.StorageService_ReadClient) {
	for _, stream := range streams {
		data, err := receiveAll(stream)
		require.NoError(s.t, err)
		require.True(s.t, bytes.Equal(served, data))
	}
}

func TestStuckReadsHoldOneFrameEachAndGoOnLater(t *testing.T) {
	s := serveReads(t, 1000)
	ctx, client := harness.Context(t), s.connect()
	stuck := s.open(ctx, client, 2*concurrentBatches)
	s.awaitFrames(len(stuck))
	s.delivers(s.open(ctx, client, 1)...)
	s.delivers(stuck...)
	s.awaitFrames(0)
}

func TestACallerTakesHalfOfTheBudgetAtMost(t *testing.T) {
	s := serveReads(t, 8)
	first, second := newCaller(&net.TCPConn{}), newCaller(&net.TCPConn{})
	var granted []int
	for _, c := range []*caller{first, second} {
		count := 0
		for room, _ := s.reads.replies.tryReserve(c, replyBytes); room != nil; room, _ = s.reads.replies.tryReserve(c, replyBytes) {
			count++
		}
		granted = append(granted, count)
	}
	require.Equal(t, []int{4, 2}, granted)
}

func TestTheMostStuckConnectionIsClosedWhenAReadFindsNoRoom(t *testing.T) {
	s := serveReads(t, 4)
	ctx := harness.Context(t)
	most := s.open(ctx, s.connect(), 2)
	s.awaitFrames(2)
	less := s.open(ctx, s.connect(), 1)
	s.awaitFrames(3)
	least := s.open(ctx, s.connect(), 1)
	s.awaitFrames(4)

	s.delivers(s.open(ctx, s.connect(), 1)...)
	s.delivers(less[0], least[0])
	_, err := receiveAll(most[0])
	require.Equal(t, codes.Unavailable, status.Code(err))
	s.awaitFrames(0)
}

func TestRecordsLargerThanAFrameStayWithinTheCallersShare(t *testing.T) {
	s := serveReads(t, 40)
	s.pieceBytes.Store(int64(len(served)))
	budget, c := s.reads.replies, newCaller(&net.TCPConn{})
	var rooms []*reservation
	for range 4 {
		room, _ := budget.tryReserve(c, replyBytes)
		rooms = append(rooms, room)
	}
	var queued []bool
	for _, room := range rooms {
		queued = append(queued, budget.queue(room, 8*replyBytes))
	}
	require.Equal(t, []bool{true, true, false, false}, queued)
	for _, room := range rooms {
		budget.release(room)
	}

	// Only a few of these have room at a time, and the others get theirs as those are taken.
	var reads errgroup.Group
	for _, stream := range s.open(harness.Context(t), s.connect(), 10) {
		reads.Go(func() error {
			data, err := receiveAll(stream)
			assert.True(t, bytes.Equal(served, data))
			return err
		})
	}
	require.NoError(t, reads.Wait())
	require.LessOrEqual(t, s.peeks.Load(), int64(10*3), "a read peeks once without room, once with it, and once at the end")
	s.awaitFrames(0)
}

func TestACallerAtItsShareDoesNotCloseOneThatHoldsLittle(t *testing.T) {
	budget := newReplyBudget(10*replyBytes, slog.New(slog.DiscardHandler))
	busy, paused, newcomer := newCaller(&net.TCPConn{}), newCaller(&net.TCPConn{}), newCaller(&net.TCPConn{})
	budget.tryReserve(busy, 5*replyBytes)
	room, _ := budget.tryReserve(paused, replyBytes)
	budget.queue(room, replyBytes)
	room.queued = time.Now().Add(-stuckTime)

	victim, _ := budget.pickMostStuck(busy, replyBytes)
	require.Nil(t, victim)
	victim, _ = budget.pickMostStuck(newcomer, 8*replyBytes)
	require.Nil(t, victim, "closing it would not make that much room")
	victim, _ = budget.pickMostStuck(newcomer, 5*replyBytes)
	require.Same(t, paused, victim)
}

func TestAConnectionThatCarriesDataIsNotStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := net.Pipe()
		defer func() { _ = server.Close() }()
		go func() { _, _ = io.Copy(io.Discard, client) }()
		budget, slow := newReplyBudget(replyBytes, slog.New(slog.DiscardHandler)), newCaller(server)
		room, _ := budget.tryReserve(slow, replyBytes)
		budget.queue(room, replyBytes)
		longAgo := time.Now().Add(-stuckTime)
		room.queued = longAgo

		_, err := callerConn{server, slow}.Write(make([]byte, replyBytes))
		require.NoError(t, err)
		victim, _ := budget.pickMostStuck(slow, replyBytes)
		require.Nil(t, victim)
		slow.movedAt.Store(&longAgo)
		victim, _ = budget.pickMostStuck(slow, replyBytes)
		require.Same(t, slow, victim)
	})
}

func TestALargeRecordIsNotOvertakenForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, c := newReplyBudget(4*replyBytes, slog.New(slog.DiscardHandler)), newCaller(&net.TCPConn{})
		first, _ := budget.tryReserve(newCaller(&net.TCPConn{}), 8*replyBytes)
		large, small := make(chan *reservation, 1), make(chan *reservation, 1)
		ask := func(size int64, granted chan<- *reservation) {
			go func() {
				room, _ := budget.reserve(t.Context(), c, size)
				granted <- room
			}()
			synctest.Wait()
		}

		ask(8*replyBytes, large)
		ask(replyBytes, small)
		require.Empty(t, small, "it has room, but it is not its turn")

		budget.release(first)
		outside := <-large
		require.True(t, budget.queue(outside, 8*replyBytes))
		budget.trim(outside)
		require.NotNil(t, <-small, "the large record takes no room from small frames")
		other := newCaller(&net.TCPConn{})
		second, _ := budget.tryReserve(other, 8*replyBytes)
		require.Nil(t, second, "only one record is sent outside the budget")
		budget.release(outside)
		second, _ = budget.tryReserve(other, 8*replyBytes)
		require.NotNil(t, second)
	})
}

func TestARecordStuckOutsideTheBudgetGivesWayOnlyToAnotherLargeOne(t *testing.T) {
	budget := newReplyBudget(replyBytes, slog.New(slog.DiscardHandler))
	busy, paused, waiter := newCaller(&net.TCPConn{}), newCaller(&net.TCPConn{}), newCaller(&net.TCPConn{})
	budget.tryReserve(busy, replyBytes)
	room, _ := budget.tryReserve(paused, 2*replyBytes)
	budget.queue(room, 2*replyBytes)
	room.queued = time.Now().Add(-stuckTime)

	victim, _ := budget.pickMostStuck(waiter, replyBytes)
	require.Nil(t, victim, "closing it would free nothing of the budget")
	victim, _ = budget.pickMostStuck(waiter, 8*replyBytes)
	require.Same(t, paused, victim)
}

func TestACancelledReadReturnsItsRoom(t *testing.T) {
	s := serveReads(t, 100)
	ctx, cancel := context.WithCancel(harness.Context(t))
	s.open(ctx, s.connect(), 10)
	s.awaitFrames(10)
	cancel()
	s.awaitFrames(0)
}

func TestAFollowerPastTheLimitIsRefusedAndOtherReadsAreNot(t *testing.T) {
	s := serveReads(t, 100)
	ctx, client := harness.Context(t), s.connect()
	follow := func(client storagev1.StorageServiceClient) error {
		stream, err := client.Read(ctx, &storagev1.ReadRequest{Offset: int64(len(served)) - 1, Follow: true})
		require.NoError(t, err)
		_, err = stream.Recv()
		return err
	}
	require.NoError(t, errors.Join(follow(client), follow(client), follow(client)))
	require.ErrorContains(t, follow(client), "this connection has 3 followers already")
	other := s.connect()
	require.NoError(t, follow(other))
	require.ErrorContains(t, follow(other), "this gateway has 4 followers already")
	s.delivers(s.open(ctx, client, 1)...)
}

func (*sliceCursor) Release() {}

func (*sliceCursor) Prepare(context.Context) error { return nil }
