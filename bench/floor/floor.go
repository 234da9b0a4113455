//go:build linux

// Package floor is the least that a replicated store must do: the same processes, hops, checksums and syncs as Daybook,
// with no protocol, format, index or recovery. As in Daybook, a bookie and a gateway's bulk writes are called on a
// plain connection (plain.go), and a gateway's other methods by gRPC. The benchmark measures it to tell Daybook's own
// cost from that of the machine and of gRPC.
// log.go and store.go serve writes, and client.go is the client.
package floor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"

	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// The methods of plain connections. Each is a stream whose requests are answered in order.
const (
	// logMethod overwrites part of a file with each request, with direct I/O, and syncs it.
	logMethod = "Log"
	// storeMethod appends frames to a table with direct I/O, and syncs and answers after each write.
	storeMethod = "Store"
	// relayMethod is storeMethod, and also passes each frame on to the other servers, as a gateway does.
	relayMethod = "Relay"
	// readMethod answers each request with a frame of a file that is in the page cache.
	readMethod = "Read"
)

// The methods of gRPC.
const (
	gatewayPrefix = "/gateway/"
	// logGatewayMethod logs batches of requests on all servers, and answers each batch with its count once two have it.
	logGatewayMethod  = gatewayPrefix + logMethod
	readGatewayMethod = gatewayPrefix + readMethod
)

const (
	frameBytes = 1 << 20
	// pacedFrameBytes is the size of the frames of paced work. Each is written to the disk by itself, so that a log
	// waits for little.
	pacedFrameBytes = 256 << 10
	// WriteBytes is the size of a bulk write.
	WriteBytes = 4 * frameBytes
	// fileBytes is the size of the files of logMethod and readMethod, whose bytes are all filler.
	fileBytes, filler = 20 * frameBytes, 1
	// entryBytes is the size of the entries that are read, each of which has a checksum.
	entryBytes  = 1 << 10
	sectorBytes = 4 << 10
	// These are Daybook's settings of gRPC.
	streamWindow, connectionWindow, socketBuffer = 2 << 20, 16 << 20, 256 << 10
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// answer says that a write is stored. An empty message says that it has failed.
	answer = mem.BufferSlice{mem.SliceBuffer{1}}
)

// rawCodec passes a message's pieces through without a copy. Whoever receives them must free them.
type rawCodec struct{}

func (rawCodec) Name() string { return "raw" }

func (rawCodec) Marshal(message any) (mem.BufferSlice, error) {
	message.(mem.BufferSlice).Ref()
	return message.(mem.BufferSlice), nil
}

func (rawCodec) Unmarshal(data mem.BufferSlice, message any) error {
	data.Ref()
	*message.(*mem.BufferSlice) = data
	return nil
}

type server struct {
	dir             string
	cached, logFile *os.File
	peers           *Client
}

// Serve runs a server until it fails. ready is called once it listens.
func Serve(ctx context.Context, address, dir string, peers []string, ready func()) error {
	s := &server{dir: dir}
	var failures [5]error
	s.cached, failures[0] = filledFile(filepath.Join(dir, "cached"), os.O_RDONLY)
	s.logFile, failures[1] = filledFile(filepath.Join(dir, "log"), os.O_WRONLY|unix.O_DIRECT)
	s.peers, failures[2] = Dial(peers)
	var calls, plain net.Listener
	calls, failures[3] = new(net.ListenConfig).Listen(ctx, "tcp", address)
	plain, failures[4] = new(net.ListenConfig).Listen(ctx, "tcp", plainAddress(address))
	if err := errors.Join(failures[:]...); err != nil {
		return err
	}
	ready()
	go func() { _ = servePlain(ctx, plain, s.handle) }() // after a failure, calls fail
	return grpc.NewServer(
		grpc.UnknownServiceHandler(s.handleGateway), grpc.ForceServerCodecV2(rawCodec{}), experimental.BufferPool(buffers.Shared),
		grpc.StaticStreamWindowSize(streamWindow), grpc.StaticConnWindowSize(connectionWindow),
		grpc.WriteBufferSize(socketBuffer), grpc.ReadBufferSize(socketBuffer),
	).Serve(renoListener{calls})
}

// renoListener sets the congestion control of each connection as Daybook's servers do.
type renoListener struct{ net.Listener }

func (l renoListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		rpc.UseRenoWithinHost(conn)
	}
	return conn, err
}

func filledFile(path string, flags int) (*os.File, error) {
	if err := os.WriteFile(path, bytes.Repeat([]byte{filler}, fileBytes), 0o600); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, flags, 0)
	if err != nil {
		return nil, err
	}
	err = file.Sync()
	if flags&unix.O_DIRECT != 0 {
		err = cmp.Or(err, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	}
	return file, err
}

// alignedMemory returns memory for direct I/O, which the caller must unmap.
func alignedMemory(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // small pages work too
	return memory, err
}

func checksumEntries(frame []byte) {
	for entry := range slices.Chunk(frame, entryBytes) {
		crc32.Checksum(entry, castagnoli)
	}
}

func (s *server) handle(ctx context.Context, method string, call stream) error {
	switch method {
	case relayMethod:
		peers, err := s.peers.open(ctx, storeMethod)
		if err != nil {
			return err
		}
		return s.store(call, peers)
	case logMethod:
		return s.log(call)
	case readMethod:
		return s.read(call)
	}
	return s.store(call, nil)
}

func (s *server) handleGateway(_ any, call grpc.ServerStream) error {
	if method, _ := grpc.MethodFromServerStream(call); method == logGatewayMethod {
		return s.logGateway(call)
	}
	return s.read(call)
}

// each calls handle for each request of a stream.
func each(call stream, handle func(request mem.BufferSlice) error) error {
	for {
		var request mem.BufferSlice
		if err := call.RecvMsg(&request); err != nil {
			return err
		}
		err := handle(request)
		request.Free()
		if err != nil {
			return err
		}
	}
}

// read answers each request, which is a size, with that many bytes.
func (s *server) read(call stream) error {
	var offset int64
	return each(call, func(request mem.BufferSlice) error {
		size, _ := binary.Uvarint(request.Materialize())
		buffer := buffers.Shared.Get(int(size))
		_, err := s.cached.ReadAt(*buffer, offset)
		offset = (offset + int64(size)) % fileBytes
		checksumEntries(*buffer)
		frame := mem.BufferSlice{mem.NewBuffer(buffer, buffers.Shared)}
		defer frame.Free()
		return cmp.Or(err, call.SendMsg(frame))
	})
}
