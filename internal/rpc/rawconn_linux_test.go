package rpc

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/test/harness"
)

func socketPair(t *testing.T) (_, _ *net.TCPConn) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	dialed, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	require.NoError(t, err)
	accepted, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = dialed.Close(), accepted.Close() })
	return dialed.(*net.TCPConn), accepted.(*net.TCPConn)
}

// rawPair returns the two ends of a connection, of which the first makes raw calls.
func rawPair(t *testing.T) (*rawConn, *net.TCPConn) {
	dialed, accepted := socketPair(t)
	return WithRawCalls(dialed).(*rawConn), accepted
}

func TestRawCallsCarryEveryByteThoughTheSocketFillsUp(t *testing.T) {
	conn, peer := rawPair(t)
	require.NoError(t, conn.SetWriteBuffer(packetBuffer/4))
	require.NoError(t, peer.SetReadBuffer(4*packetBuffer))
	sent := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		// A slow echo keeps the socket full, so that it takes some writes only in part.
		_, _ = io.CopyBuffer(struct{ io.Writer }{peer}, struct{ io.Reader }{peer}, make([]byte, 100))
		_ = peer.Close()
	}()
	go func() {
		defer func() { _ = conn.CloseWrite() }()
		sizes := rand.New(rand.NewPCG(1, 1))
		for rest := sent; len(rest) > 0; {
			size := min(len(rest), sizes.IntN(packetBuffer*9/8))
			if n, err := conn.Write(rest[:size]); n != size || err != nil {
				return
			}
			rest = rest[size:]
		}
	}()

	var echoed []byte
	for sizes := rand.New(rand.NewPCG(2, 2)); ; {
		piece := make([]byte, sizes.IntN(packetBuffer*9/8))
		n, err := conn.Read(piece)
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		echoed = append(echoed, piece[:n]...)
	}
	require.Len(t, echoed, len(sent))
	require.True(t, string(echoed) == string(sent), "the bytes have changed")
}

func TestRawCallsFailAsOrdinaryOnesDo(t *testing.T) {
	conn, peer := rawPair(t)
	one := make([]byte, 1)
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(time.Millisecond)))
	_, err := conn.Read(one)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, conn.SetReadDeadline(time.Time{}))

	require.NoError(t, peer.SetLinger(0))
	require.NoError(t, peer.Close())
	_, err = conn.Read(one)
	require.ErrorIs(t, err, syscall.ECONNRESET)
	require.ErrorContains(t, err, conn.RemoteAddr().String())
	_, err = conn.Write(one)
	require.ErrorIs(t, err, syscall.EPIPE)

	conn, peer = rawPair(t)
	require.NoError(t, errors.Join(peer.SetLinger(0), peer.Close()))
	harness.Await(t, "the reset arrives", func() bool { return isClosedByPeer(conn) })
	_, err = conn.Write(one)
	require.ErrorIs(t, err, syscall.ECONNRESET)

	conn, _ = rawPair(t)
	go func() { _ = conn.Close() }()
	_, err = conn.Read(one)
	require.ErrorIs(t, err, net.ErrClosed)
	_, err = conn.Write(one)
	require.ErrorIs(t, err, net.ErrClosed)
}

func TestCallsAreRawOnlyForAWhileAfterAnOrdinaryOne(t *testing.T) {
	conn, peer := rawPair(t)
	go func() { _, _ = io.Copy(io.Discard, peer) }()
	ordinaryCalls := 0
	conn.writes.ordinary = func(fd int, p []byte) (int, error) {
		ordinaryCalls++
		return syscall.Write(fd, p)
	}
	writeIsRaw := func() bool {
		before := ordinaryCalls
		_, err := conn.Write([]byte{1})
		require.NoError(t, err)
		return ordinaryCalls == before
	}
	for range 2 {
		require.False(t, writeIsRaw())
		harness.Await(t, "a write just after another is raw", func() bool {
			writeIsRaw()
			return writeIsRaw()
		})
		harness.Await(t, "the timer fires", func() bool { return !conn.writes.isTimed.Load() })
	}

	// A writer that never pauses must make ordinary calls too.
	for ctx := harness.Context(t); ordinaryCalls < 20; writeIsRaw() {
		require.NoError(t, ctx.Err())
	}
}

func TestStreamOfAddsMakesRawCalls(t *testing.T) {
	address, _ := frozenServer(t, dedicatedPreface)
	pool := NewPool("", auth.Credentials{})
	defer pool.Close()
	stream, err := dedicatedClient{dialer: newDialer(pool, address)}.NewStream(t.Context(), nil, bookiev1.BookieService_Add_FullMethodName)
	require.NoError(t, err)
	require.IsType(t, &rawConn{}, stream.(*dialedStream).conn.socket)
}
