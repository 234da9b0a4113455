//go:build linux

package floor

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/sstable"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
)

// bufferBytes has room for the blocks of one write.
const bufferBytes = WriteBytes + frameBytes

// tableBuffer collects what a table's writer puts out.
type tableBuffer struct{ data []byte }

func (b *tableBuffer) Write(p []byte) error {
	b.data = append(b.data, p...)
	return nil
}

func (*tableBuffer) Finish() error { return nil }
func (*tableBuffer) Abort()        {}

// store passes each piece that gRPC has received to Pebble's writer as it is. That fills one buffer while another
// goroutine writes the other. Nothing could read the file, since each write is rounded up to whole sectors.
func (s *server) store(stream grpc.ServerStream, peers []grpc.ClientStream) error {
	file, err := os.OpenFile(filepath.Join(s.dir, "stored"), os.O_CREATE|os.O_WRONLY|os.O_APPEND|unix.O_DIRECT, 0o600)
	if err != nil {
		return err
	}
	memory, err := alignedMemory(2 * bufferBytes)
	if err != nil {
		return err
	}
	full, written := make(chan []byte), make(chan error, 1)
	go func() {
		var err error
		for buffer := range full {
			_, writeErr := file.Write(wholeSectors(buffer))
			err = cmp.Or(err, writeErr, unix.Fdatasync(int(file.Fd())), receiveAll(peers))
			reply := answer
			if err != nil {
				reply = nil
			}
			err = cmp.Or(err, stream.SendMsg(reply))
		}
		written <- err
	}()

	filling, spare := &tableBuffer{memory[:0:bufferBytes]}, memory[bufferBytes:bufferBytes]
	table := sstable.NewWriter(filling, sstable.WriterOptions{
		TableFormat: sstable.TableFormatPebblev3, Compression: sstable.NoCompression, BlockSize: 64 << 10,
	})
	var received uint64
	var key [8]byte
	err = each(stream, func(frame mem.BufferSlice) (err error) {
		for _, peer := range peers {
			err = cmp.Or(err, peer.SendMsg(frame))
		}
		for _, piece := range frame {
			received += uint64(piece.Len())
			crc32.Checksum(piece.ReadOnlyData(), castagnoli)
			err = cmp.Or(err, table.Set(binary.BigEndian.AppendUint64(key[:0], received), piece.ReadOnlyData()))
		}
		if received%WriteBytes == 0 {
			full <- filling.data
			filling.data, spare = spare[:0], filling.data
		}
		return err
	})
	close(full)
	return errors.Join(err, <-written, file.Close(), unix.Munmap(memory))
}
