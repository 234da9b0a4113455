package rpc

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/auth"
)

const shortTimeout = 50 * time.Millisecond

// frozenServer accepts one connection, sends greeting on it, and then does nothing.
func frozenServer(t *testing.T, greeting string) (address string, accepted <-chan net.Conn) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	conns := make(chan net.Conn, 1)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.WriteString(conn, greeting)
			conns <- conn
			<-t.Context().Done()
			_ = conn.Close()
		}
	}()
	return listener.Addr().String(), conns
}

// requireNext checks the next bytes that arrive on a connection.
func requireNext(t *testing.T, conn net.Conn, want string) {
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
	got := make([]byte, len(want))
	_, err := io.ReadFull(conn, got)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func TestBothEndsOfAStreamPing(t *testing.T) {
	t.Parallel()
	onePing := rawPacket(pingPacket, "")
	address, accepted := frozenServer(t, dedicatedPreface)
	client, _ := dialBookie(t, address, "", auth.Credentials{})
	_, err := client.Add(t.Context())
	require.NoError(t, err)

	request, err := proto.Marshal(addOf(servedLedger, nil))
	require.NoError(t, err)
	address = newFakeBookie().serve(t, NewServer("", nil, admitAll))
	toServer := sendRaw(t, address, rawHeaders(bookiev1.BookieService_Add_FullMethodName)+onePing)
	requireNext(t, toServer.conn, onePing)
	_, err = io.WriteString(toServer.conn, rawPacket(messagePacket, string(request)))
	require.NoError(t, err)
	ended, err := toServer.receive(codec{}, &bookiev1.AddResponse{})
	require.NoError(t, err)
	require.False(t, ended)

	headers := rawPacket(headersPacket, "%3Apath="+strings.ReplaceAll(bookiev1.BookieService_Add_FullMethodName, "/", "%2F"))
	requireNext(t, <-accepted, dedicatedPreface+headers+onePing)
}

func TestStreamEndsWhenItsClientFreezes(t *testing.T) {
	add := rawHeaders(bookiev1.BookieService_Add_FullMethodName)
	read, err := proto.Marshal(&bookiev1.ReadRequest{MaxBytes: uint32(len(storedBytes))})
	require.NoError(t, err)
	for name, sent := range map[string]string{
		"between frames":          add,
		"in a frame":              add + prefixOf(messagePacket, FrameBytes) + "part",
		"before it takes replies": strings.Repeat(rawHeaders(bookiev1.BookieService_Read_FullMethodName)+rawPacket(messagePacket, string(read)), 100),
	} {
		t.Run(name, func(t *testing.T) {
			bookie, m := newFakeBookie(), newMeter(meterBytes, maxCalls)
			server := newServer("", nil, admitAll, m, nil)
			server.dedicated.liveness.silenceTimeout = shortTimeout
			sendRaw(t, bookie.serve(t, server), sent)
			<-bookie.began
			awaitNoConnections(t, m)
		})
	}
}

func TestStreamEndsWhenItsServerFreezes(t *testing.T) {
	address, _ := frozenServer(t, dedicatedPreface)
	client, pool := dialBookie(t, address, "", auth.Credentials{})
	pool.dialers[address].liveness.silenceTimeout = shortTimeout
	defer time.AfterFunc(time.Minute, pool.Close).Stop()
	stream, err := client.Add(t.Context())
	require.NoError(t, err)
	_, err = stream.Recv()
	require.Equal(t, codes.Unavailable, status.Code(err))
	require.ErrorContains(t, err, "timeout")
}

func TestIdleStreamOutlivesItsTimeouts(t *testing.T) {
	t.Parallel()
	quick := liveness{pingInterval: 10 * time.Millisecond, silenceTimeout: 2 * time.Second}
	server := NewServer("", nil, admitAll)
	server.dedicated.liveness = quick
	address := newFakeBookie().serve(t, server)
	client, pool := dialBookie(t, address, "", auth.Credentials{})
	pool.dialers[address].liveness = quick
	stream, err := client.Add(t.Context())
	require.NoError(t, err)
	defer time.AfterFunc(2*quick.silenceTimeout, func() { _ = stream.Send(addOf(servedLedger, nil)) }).Stop()
	_, err = stream.Recv()
	require.NoError(t, err)
}

func TestPingsDoNotCutIntoMessages(t *testing.T) {
	serverTLS, own := testTLS()
	constant := liveness{pingInterval: time.Microsecond, silenceTimeout: time.Minute}
	server := NewServer("", serverTLS, admitAll)
	server.dedicated.liveness = constant
	address := newFakeBookie().serve(t, server)
	client, pool := dialBookie(t, address, "", own)
	pool.dialers[address].liveness = constant
	stream, err := client.Add(t.Context())
	require.NoError(t, err)
	for range 30 {
		require.NoError(t, stream.Send(addOf(servedLedger, storedBytes)))
		_, err = stream.Recv()
		require.NoError(t, err)
	}
}

func TestStreamWaitsOnceForAServerThatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	address, _ := frozenServer(t, "")
	client, _ := dialBookie(t, address, "", auth.Credentials{})
	_, err := client.Add(t.Context())
	require.Equal(t, codes.Unavailable, status.Code(err))
	require.ErrorContains(t, err, address+" did not answer within 3s")
}
