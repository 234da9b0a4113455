//go:build linux

package floor

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2/sstable"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/mem"
)

// bufferBytes has room for the blocks of one write.
const bufferBytes = WriteBytes + frameBytes

// valueBytes is the size of the entries into which Daybook cuts a bulk write.
const valueBytes = 64 << 10

// transfer is what the disk is given at once.
type transfer struct {
	data []byte
	// endsWrite is set if a sync and an answer follow.
	endsWrite bool
}

// tableBuffer collects what a table's writer puts out.
type tableBuffer struct{ data []byte }

func (b *tableBuffer) Write(p []byte) error {
	b.data = append(b.data, p...)
	return nil
}

func (*tableBuffer) Finish() error { return nil }
func (*tableBuffer) Abort()        {}

// store passes each frame to Pebble's writer in the pieces in which it was received. That fills one buffer while another
// goroutine writes the other. Nothing could read the file, since each transfer is rounded up to whole sectors.
func (s *server) store(call stream, peers []stream) error {
	file, err := os.OpenFile(filepath.Join(s.dir, "stored"), os.O_CREATE|os.O_WRONLY|os.O_APPEND|unix.O_DIRECT, 0o600)
	if err != nil {
		return err
	}
	memory, err := alignedMemory(2 * bufferBytes)
	if err != nil {
		return err
	}
	full, written := make(chan transfer), make(chan error, 1)
	go func() {
		var err error
		for next := range full {
			_, writeErr := file.Write(wholeSectors(next.data))
			if err = cmp.Or(err, writeErr); !next.endsWrite {
				continue
			}
			err = cmp.Or(err, unix.Fdatasync(int(file.Fd())), receiveAll(peers))
			reply := answer
			if err != nil {
				reply = nil
			}
			err = cmp.Or(err, call.SendMsg(reply))
		}
		written <- err
	}()

	filling, spare := &tableBuffer{memory[:0:bufferBytes]}, memory[bufferBytes:bufferBytes]
	table := sstable.NewWriter(filling, sstable.WriterOptions{
		TableFormat: sstable.TableFormatPebblev3, Compression: sstable.NoCompression, BlockSize: valueBytes,
	})
	var received uint64
	var key [8]byte
	err = each(call, func(frame mem.BufferSlice) (err error) {
		for _, peer := range peers {
			err = cmp.Or(err, peer.SendMsg(frame))
		}
		for _, piece := range frame {
			for value := range slices.Chunk(piece.ReadOnlyData(), valueBytes) {
				received += uint64(len(value))
				crc32.Checksum(value, castagnoli)
				err = cmp.Or(err, table.Set(binary.BigEndian.AppendUint64(key[:0], received), value))
			}
		}
		if endsWrite := received%WriteBytes == 0; endsWrite || frame.Len() == pacedFrameBytes {
			full <- transfer{filling.data, endsWrite}
			filling.data, spare = spare[:0], filling.data
		}
		return err
	})
	close(full)
	return errors.Join(err, <-written, file.Close(), unix.Munmap(memory))
}
