//go:build linux

// Package floor is the least that a replicated store on gRPC must do: the same processes, hops, checksums and syncs as
// Daybook, with no protocol, index or recovery. The benchmark measures it to tell Daybook's own cost from that of the
// machine and of gRPC. client.go is its client.
package floor

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"

	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// The methods of a server. Each is a stream whose requests are answered in order.
const (
	// logMethod overwrites part of a file with each request, and syncs it.
	logMethod = "/floor/Log"
	// storeMethod appends frames to a file with direct I/O, and syncs and answers after each write.
	storeMethod = "/floor/Store"
	// gatewayMethod is storeMethod, and also passes each frame on to the other servers.
	gatewayMethod = "/floor/Gateway"
	// readMethod answers each request with a frame of a file that is in the page cache.
	readMethod = "/floor/Read"
)

const (
	frameBytes = 1 << 20
	// WriteBytes is the size of a bulk write.
	WriteBytes = 4 * frameBytes
	// cachedBytes is the size of the file of logMethod and readMethod.
	cachedBytes = 20 * frameBytes
	// These are Daybook's settings of gRPC.
	streamWindow, connectionWindow, socketBuffer = 2 << 20, 16 << 20, 256 << 10
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	answer     = mem.BufferSlice{mem.SliceBuffer{1}}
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
	dir    string
	cached *os.File
	peers  *Client
}

// Serve runs a server until it fails. ready is called once it listens.
func Serve(ctx context.Context, address, dir string, peers []string, ready func()) error {
	path := filepath.Join(dir, "cached")
	cached, err := os.Create(path)
	// Small writes keep the kernel from caching the file in large pieces, which each sync would write whole.
	for written := 0; written < cachedBytes && err == nil; written += 4 << 10 {
		_, err = cached.Write(make([]byte, 4<<10))
	}
	if err != nil {
		return err
	}
	s := &server{dir: dir, cached: cached}
	s.peers, err = Dial(peers)
	if err := cmp.Or(err, cached.Sync()); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	ready()
	return grpc.NewServer(
		grpc.UnknownServiceHandler(s.handle), grpc.ForceServerCodecV2(rawCodec{}), experimental.BufferPool(buffers.Shared),
		grpc.StaticStreamWindowSize(streamWindow), grpc.StaticConnWindowSize(connectionWindow),
		grpc.WriteBufferSize(socketBuffer), grpc.ReadBufferSize(socketBuffer),
	).Serve(listener)
}

func (s *server) handle(_ any, stream grpc.ServerStream) error {
	switch method, _ := grpc.MethodFromServerStream(stream); method {
	case logMethod:
		return s.log(stream)
	case readMethod:
		return s.read(stream)
	case gatewayMethod:
		peers, err := s.peers.open(stream.Context(), storeMethod)
		if err != nil {
			return err
		}
		return s.store(stream, peers)
	}
	return s.store(stream, nil)
}

// each calls handle for each request of a stream.
func each(stream grpc.ServerStream, handle func(request mem.BufferSlice) error) error {
	for {
		var request mem.BufferSlice
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		err := handle(request)
		request.Free()
		if err != nil {
			return err
		}
	}
}

func (s *server) log(stream grpc.ServerStream) error {
	var offset int64
	return each(stream, func(request mem.BufferSlice) error {
		n, err := s.cached.WriteAt(request.Materialize(), offset)
		offset = (offset + int64(n)) % (cachedBytes - frameBytes)
		return cmp.Or(err, unix.Fdatasync(int(s.cached.Fd())), stream.SendMsg(answer))
	})
}

func (s *server) read(stream grpc.ServerStream) error {
	var offset int64
	return each(stream, func(mem.BufferSlice) error {
		buffer := buffers.Shared.Get(frameBytes)
		_, err := s.cached.ReadAt(*buffer, offset)
		offset = (offset + frameBytes) % cachedBytes
		crc32.Checksum(*buffer, castagnoli)
		frame := mem.BufferSlice{mem.NewBuffer(buffer, buffers.Shared)}
		defer frame.Free()
		return cmp.Or(err, stream.SendMsg(frame))
	})
}

// store fills one buffer while another goroutine writes the other.
func (s *server) store(stream grpc.ServerStream, peers []grpc.ClientStream) error {
	file, err := os.OpenFile(filepath.Join(s.dir, "stored"), os.O_CREATE|os.O_WRONLY|os.O_APPEND|unix.O_DIRECT, 0o600)
	if err != nil {
		return err
	}
	memory, err := unix.Mmap(-1, 0, 2*WriteBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // small pages work too

	full, written := make(chan []byte), make(chan error, 1)
	go func() {
		var err error
		for buffer := range full {
			_, writeErr := file.Write(buffer)
			err = cmp.Or(err, writeErr, unix.Fdatasync(int(file.Fd())), receiveAll(peers), stream.SendMsg(answer))
		}
		written <- err
	}()
	at := 0
	err = each(stream, func(frame mem.BufferSlice) (err error) {
		for _, peer := range peers {
			err = cmp.Or(err, peer.SendMsg(frame))
		}
		at += frame.CopyTo(memory[at:])
		crc32.Checksum(memory[at-frameBytes:at], castagnoli)
		if at%WriteBytes == 0 {
			full <- memory[at-WriteBytes : at]
			at %= len(memory)
		}
		return err
	})
	close(full)
	return errors.Join(err, <-written, file.Close(), unix.Munmap(memory))
}
