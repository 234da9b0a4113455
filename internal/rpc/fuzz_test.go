package rpc

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
)

// The padding makes a message large enough for the codec's own paths.
func FuzzCodecAgreesWithProtobuf(f *testing.F) {
	for _, message := range []proto.Message{
		&bookiev1.AddRequest{Adds: []*bookiev1.Add{{LedgerId: 1, Entries: [][]byte{make([]byte, bulkBytes), {1}}}}},
		&storagev1.WriteRequest{Handle: &storagev1.Handle{Name: "s"}, Data: []byte("abc")},
	} {
		encoded, err := proto.Marshal(message)
		require.NoError(f, err)
		f.Add(encoded)
	}
	padding := protowire.AppendBytes(protowire.AppendTag(nil, 99, protowire.BytesType), make([]byte, bulkBytes))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		for _, want := range []proto.Message{&bookiev1.AddRequest{}, &bookiev1.ReadResponse{}, &storagev1.WriteRequest{}, &storagev1.ReadResponse{}} {
			got := want.ProtoReflect().New().Interface()
			wantErr := proto.Unmarshal(slices.Concat(padding, encoded), want)
			err := codec{}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(padding), mem.SliceBuffer(encoded)}, got)
			require.Equal(t, wantErr == nil, err == nil, "%v, %v", wantErr, err)
			require.True(t, err != nil || proto.Equal(want, got))
		}
	})
}

// Whatever a client sends, the server neither panics nor keeps the connection once the client has gone.
func FuzzDedicatedConnection(f *testing.F) {
	request, err := proto.Marshal(addOf(servedLedger, nil))
	require.NoError(f, err)
	f.Add(rawHeaders(bookiev1.BookieService_Add_FullMethodName) + rawPacket(pingPacket, "") + rawPacket(messagePacket, string(request)))
	f.Add(strings.Repeat(rawHeaders(bookiev1.BookieService_Read_FullMethodName)+rawPacket(messagePacket, ""), 2))
	f.Fuzz(func(t *testing.T, sent string) {
		m := newMeter(meterBytes, maxCalls)
		server := newDedicatedServer(admitAll, chain(nil))
		server.register(&bookiev1.BookieService_ServiceDesc, emptyBookie{})
		client, conn := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, client) }()
		go func() {
			_, _ = io.WriteString(client, dedicatedPreface[1:]+sent)
			_ = client.Close()
		}()
		metered := m.watch(conn, nil)
		if server.accept(conn, metered, nil) != nil {
			_ = metered.Close()
		}
		awaitNoConnections(t, m)
		server.stop()
	})
}

// emptyBookie takes any request.
type emptyBookie struct {
	bookiev1.UnimplementedBookieServiceServer
}

func (emptyBookie) Read(context.Context, *bookiev1.ReadRequest) (*bookiev1.ReadResponse, error) {
	return &bookiev1.ReadResponse{}, nil
}

func (emptyBookie) Add(stream bookiev1.BookieService_AddServer) error {
	for {
		if _, err := stream.Recv(); err != nil {
			return err
		}
	}
}

func TestRequestOfCountlessFieldsIsRefusedBeforeItIsDecoded(t *testing.T) {
	empty := make([][]byte, maxRequestFields)
	for _, request := range []proto.Message{&logv1.AppendRequest{FirstAddress: 1, Records: empty}, &bookiev1.AddRequest{Adds: []*bookiev1.Add{{Entries: empty}}}} {
		encoded, err := proto.Marshal(request)
		require.NoError(t, err)
		proto.Reset(request)
		require.ErrorIs(t, codec{}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(encoded)}, request), errTooManyFields)
		require.Zero(t, proto.Size(request))
	}
}
