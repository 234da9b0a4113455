package rpc

import (
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

// rawPair returns the two ends of a connection, of which the first makes raw calls.
func rawPair(t *testing.T) (*rawConn, *net.TCPConn) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	dialed, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	require.NoError(t, err)
	accepted, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = dialed.Close(), accepted.Close() })
	return WithRawCalls(dialed.(*net.TCPConn)).(*rawConn), accepted.(*net.TCPConn)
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
	for sizes, err := rand.New(rand.NewPCG(2, 2)), error(nil); err != io.EOF; { //nolint:errorlint // a Reader returns io.EOF itself
		require.NoError(t, err)
		piece, n := make([]byte, sizes.IntN(packetBuffer*9/8)), 0
		n, err = conn.Read(piece)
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

	conn, _ = rawPair(t)
	go func() { _ = conn.Close() }()
	_, err = conn.Read(one)
	require.ErrorIs(t, err, net.ErrClosed)
	_, err = conn.Write(one)
	require.ErrorIs(t, err, net.ErrClosed)
}

func TestCallsAreRawOnlyForAWhileAfterAnOrdinaryOne(t *testing.T) {
	conn, _ := rawPair(t)
	for range 2 {
		harness.Await(t, "a write starts the timer", func() bool {
			_, err := conn.Write([]byte{1})
			return err == nil && conn.isTimed.Load()
		})
		harness.Await(t, "the timer fires", func() bool { return !conn.isTimed.Load() })
	}
}
