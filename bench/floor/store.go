//go:build linux

package floor

import (
	"cmp"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/mem"
)

// valueBytes is the size of the entries into which Daybook cuts a bulk write.
const valueBytes = 64 << 10

// StoreFile is the file in a server's directory to which bulk writes go.
const StoreFile = "stored"

// transfer is what the disk is given at once.
type transfer struct {
	data []byte
	// endsWrite is set if a sync and an answer follow.
	endsWrite bool
}

// store checksums each frame and copies it into one buffer, while another goroutine writes the other.
// Nothing could read the file, since each transfer is rounded up to whole sectors.
func (s *server) store(call stream, peers []stream) error {
	file, err := os.OpenFile(filepath.Join(s.dir, StoreFile), os.O_CREATE|os.O_WRONLY|os.O_APPEND|unix.O_DIRECT, 0o600)
	if err != nil {
		return err
	}
	memory, err := alignedMemory(2 * WriteBytes)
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

	filling, spare := memory[:0:WriteBytes], memory[WriteBytes:WriteBytes]
	received := 0
	err = each(call, func(frame mem.BufferSlice) (err error) {
		for _, peer := range peers {
			err = cmp.Or(err, peer.SendMsg(frame))
		}
		for _, piece := range frame {
			for value := range slices.Chunk(piece.ReadOnlyData(), valueBytes) {
				received += len(value)
				crc32.Checksum(value, castagnoli)
				filling = append(filling, value...)
			}
		}
		if endsWrite := received%WriteBytes == 0; endsWrite || frame.Len() == pacedFrameBytes {
			full <- transfer{filling, endsWrite}
			filling, spare = spare[:0], filling
		}
		return err
	})
	close(full)
	return errors.Join(err, <-written, file.Close(), unix.Munmap(memory))
}
