//go:build linux

package floor

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
)

// batchRecords bounds the records of entryBytes that are logged together.
const batchRecords = 256

// logWriter overwrites a server's log file, round and round.
type logWriter struct {
	file   *os.File
	memory []byte
	offset int
}

func (s *server) newLogWriter() (*logWriter, error) {
	memory, err := alignedMemory(batchRecords * entryBytes)
	return &logWriter{file: s.logFile, memory: memory}, err
}

func (w *logWriter) write(records mem.BufferSlice) error {
	n := records.CopyTo(w.memory)
	w.offset = (w.offset + n) % (fileBytes - len(w.memory))
	_, err := w.file.WriteAt(wholeSectors(w.memory[:n]), int64(w.offset/sectorBytes*sectorBytes))
	return cmp.Or(err, unix.Fdatasync(int(w.file.Fd())))
}

func (s *server) log(call stream) error {
	w, err := s.newLogWriter()
	if err != nil {
		return err
	}
	err = each(call, func(request mem.BufferSlice) error {
		if err := w.write(request); err != nil {
			return err
		}
		return call.SendMsg(answer)
	})
	return errors.Join(err, unix.Munmap(w.memory))
}

// logGateway has one batch in flight, which takes the fewest syncs. The next has all that arrives meanwhile.
func (s *server) logGateway(call grpc.ServerStream) error {
	replicas, err := s.peers.openQuorum(call.Context())
	if err != nil {
		return err
	}
	w, err := s.newLogWriter()
	if err != nil {
		return err
	}
	own := make(chan mem.BufferSlice, answersAhead)
	defer close(own)
	go func() {
		defer func() { _ = unix.Munmap(w.memory) }()
		replicas.count(func() error {
			if batch, ok := <-own; ok {
				return w.write(batch)
			}
			return io.EOF
		})
	}()

	arrived := make(chan mem.Buffer, batchRecords-1)
	go func() {
		defer close(arrived)
		_ = each(call, func(record mem.BufferSlice) error { // the client ends the stream by cancelling it
			arrived <- mem.SliceBuffer(record.Materialize())
			return nil
		})
	}()
	for first := range arrived {
		batch := mem.BufferSlice{first}
		for range len(arrived) {
			batch = append(batch, <-arrived)
		}
		own <- batch
		if err := cmp.Or(replicas.send(batch), replicas.await(2)); err != nil {
			return err
		}
		count := binary.AppendUvarint(nil, uint64(len(batch)))
		if err := call.SendMsg(mem.BufferSlice{mem.SliceBuffer(count)}); err != nil {
			return err
		}
	}
	return nil
}

func wholeSectors(data []byte) []byte {
	return data[:(len(data)+sectorBytes-1)/sectorBytes*sectorBytes]
}
