package rpc

import (
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/credentials"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/test/harness"
)

func TestStreamIsNotBegunOnAConnectionThatItsServerHasClosed(t *testing.T) {
	server := NewServer("", nil, admitAll)
	address := serveWrites(t, harness.Address(t), server, answerWrites)
	client := dialGateway(t, NewPool("", auth.Credentials{}), address)
	client.writeOnce(1)
	socket := client.dialer.idle[0].socket
	require.False(t, isClosedByPeer(socket))

	server.Stop()
	serveWrites(t, address, NewServer("", nil, admitAll), answerWrites)
	harness.Await(t, "the close arrives", func() bool { return isClosedByPeer(socket) })
	require.NotEmpty(t, client.writeOnce(1))
	client.awaitIdle(1)
}

func lowWaterMarkOf(conn net.Conn) (bytes int) {
	control(conn, func(fd int) { bytes, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT) })
	return bytes
}

func TestReceiverWaitsForMuchButNeverForMoreThanWillCome(t *testing.T) {
	address, accepted := frozenServer(t, dedicatedPreface)
	receiver := sendRaw(t, address, "")
	sender := <-accepted
	const size, lastPart = 2 * wakeBytes, packetBuffer + 1
	bodies := make(chan []byte)
	go func() {
		for {
			_, n, err := receiver.next()
			if err != nil {
				return
			}
			body, _ := receiver.readBody(n)
			bodies <- body
		}
	}()
	send := func(data string) {
		_, err := io.WriteString(sender, data)
		require.NoError(t, err)
	}

	send(prefixOf(messagePacket, size))
	harness.Await(t, "the mark is raised", func() bool { return lowWaterMarkOf(receiver.conn) > packetBuffer })
	send(string(storedBytes[:size]))
	require.Equal(t, storedBytes[:size], harness.Receive(t, "the large body", bodies))

	send(prefixOf(messagePacket, lastPart))
	harness.Await(t, "the mark is the body's size", func() bool { return lowWaterMarkOf(receiver.conn) == lastPart })
	send(string(storedBytes[:lastPart]))
	require.Len(t, harness.Receive(t, "the smaller body", bodies), lastPart)

	harness.Await(t, "the mark is lowered", func() bool { return lowWaterMarkOf(receiver.conn) == 1 })
	send(rawPacket(messagePacket, "x"))
	require.Equal(t, "x", string(harness.Receive(t, "the small body", bodies)))
}

// markWatcher notes the highest low-water mark with which its socket has been read.
type markWatcher struct {
	*net.TCPConn
	highest int
}

func (w *markWatcher) Read(p []byte) (int, error) {
	w.highest = max(w.highest, lowWaterMarkOf(w.TCPConn))
	return w.TCPConn.Read(p)
}

// TLS reads ahead, so fewer bytes are to come from the socket than the packet lacks.
func TestReceiverWithTLSIsWokenByAnyByte(t *testing.T) {
	serverTLS, own := testTLS()
	dialed, accepted := socketPair(t)
	go func() {
		if sender, security, err := credentials.NewTLS(serverTLS).ServerHandshake(accepted); err == nil {
			_ = newPacketConn(sender, security).send(packetOf(messagePacket, storedBytes[:wakeBytes]))
			_ = accepted.CloseWrite()
		}
	}()
	socket := &markWatcher{TCPConn: dialed}
	secured, security, err := transportCredentials(own.TLS).ClientHandshake(t.Context(), dialed.RemoteAddr().String(), socket)
	require.NoError(t, err)
	receiver := newPacketConn(secured, security)
	_, size, err := receiver.next()
	require.NoError(t, err)
	body, err := receiver.readBody(size)
	require.NoError(t, err)
	require.Equal(t, storedBytes[:wakeBytes], body)
	require.Equal(t, 1, socket.highest)
}

func TestSlowLinkHasALowMark(t *testing.T) {
	const buffer = 16 << 10
	address, _ := frozenServer(t, dedicatedPreface)
	socket := sendRaw(t, address, "").socket
	require.NoError(t, socket.(*net.TCPConn).SetReadBuffer(buffer/2)) // Linux doubles it
	setLowWaterMark(socket, wakeBytes)
	require.Equal(t, buffer/4, lowWaterMarkOf(socket))
}

func TestOnlyAConnectionWithinAHostChangesItsCongestionControl(t *testing.T) {
	client := dialGateway(t, NewPool("", auth.Credentials{}), serveWrites(t, harness.Address(t), NewServer("", nil, admitAll), answerWrites))
	client.writeOnce(1)
	var algorithm string
	control(client.dialer.idle[0].socket, func(fd int) { algorithm, _ = unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION) })
	require.Equal(t, "reno", algorithm)

	for ends, want := range map[[2]string]bool{
		{"127.0.0.1", "127.0.0.2"}: true, {"::ffff:127.0.0.1", "::ffff:127.0.0.2"}: true, {"192.0.2.1", "192.0.2.1"}: true,
		{"192.0.2.1", "192.0.2.2"}: false, {"2001:db8::1", "2001:db8::2"}: false,
	} {
		require.Equal(t, want, isWithinHost(netip.MustParseAddr(ends[0]), netip.MustParseAddr(ends[1])), ends)
	}
	require.False(t, isWithinHost(ipOf(nil), ipOf(nil)))
}
