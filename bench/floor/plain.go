//go:build linux

package floor

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"

	"google.golang.org/grpc/mem"

	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// stream is a call by gRPC or on a plain connection. Its messages are mem.BufferSlices.
type stream interface {
	SendMsg(message any) error
	RecvMsg(message any) error
}

// plainStream stands for Daybook's dedicated connections: a TCP connection on which each message follows its length.
// The first message is the method's name.
type plainStream struct {
	conn   net.Conn
	reader *bufio.Reader
}

func newPlainStream(conn net.Conn) plainStream {
	rpc.UseRenoWithinHost(conn)
	return plainStream{conn, bufio.NewReader(conn)}
}

// plainAddress is where the server that has address for gRPC takes plain connections.
func plainAddress(address string) string {
	return strings.Replace(address, "127.0.0.1", "127.0.0.2", 1)
}

// openPlain starts a call, which lasts until ctx ends.
func openPlain(ctx context.Context, address, method string) (stream, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", plainAddress(address))
	if err != nil {
		return nil, err
	}
	if method == logMethod {
		conn = rpc.WithRawCalls(conn.(*net.TCPConn))
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	s := newPlainStream(conn)
	return s, s.SendMsg(mem.BufferSlice{mem.SliceBuffer(method)})
}

// servePlain calls handle for each connection, until the listener fails.
func servePlain(ctx context.Context, listener net.Listener, handle func(ctx context.Context, method string, s stream) error) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer func() { _ = conn.Close() }()
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			s := newPlainStream(conn)
			var method mem.BufferSlice
			if s.RecvMsg(&method) == nil {
				_ = handle(ctx, string(method.Materialize()), s) // the client sees its connection close
			}
		}()
	}
}

func (s plainStream) SendMsg(message any) error {
	body := message.(mem.BufferSlice)
	pieces := net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(body.Len()))}
	for _, piece := range body {
		pieces = append(pieces, piece.ReadOnlyData())
	}
	if body.Len() <= entryBytes {
		// Only a Write can be a raw call.
		_, err := s.conn.Write(slices.Concat(pieces...))
		return err
	}
	_, err := pieces.WriteTo(s.conn)
	return err
}

func (s plainStream) RecvMsg(message any) error {
	var length [4]byte
	if _, err := io.ReadFull(s.reader, length[:]); err != nil {
		return err
	}
	body := buffers.Shared.Get(int(binary.BigEndian.Uint32(length[:])))
	_, err := io.ReadFull(s.reader, *body)
	*message.(*mem.BufferSlice) = mem.BufferSlice{mem.NewBuffer(body, buffers.Shared)}
	return err
}
