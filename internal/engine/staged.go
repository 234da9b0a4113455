package engine

import (
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// endBytes covers a block with one entry of a segment, and an index.
const endBytes = 80 << 10

// stagedFiles answers from memory the reads with which Pebble finds the bounds of a table that it ingests: its index, and its
// first and last blocks. From the disk they would wait, one after another, behind the tables that are being written.
type stagedFiles struct {
	vfs.FS
	// ends has a *tableEnds for the path of each table between its staging and its ingestion.
	ends sync.Map
}

func (s *stagedFiles) Unwrap() vfs.FS { return s.FS }

func (s *stagedFiles) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := s.FS.Open(name, options...)
	if ends, ok := s.ends.Load(name); ok && err == nil {
		return stagedFile{file, ends.(*tableEnds)}, nil
	}
	return file, err
}

func (s *stagedFiles) forget(name string) {
	if ends, ok := s.ends.LoadAndDelete(name); ok {
		for _, end := range ends.(*tableEnds).parts {
			buffers.Shared.Put(end.bytes)
		}
	}
}

// tableEnds copies a table's first bytes, and all from a point on.
type tableEnds struct {
	written int64
	parts   [2]struct {
		start int64
		bytes *[]byte
	}
}

// newTableEnds is for a table whose values have size bytes.
func newTableEnds(size int) *tableEnds {
	ends := &tableEnds{}
	for i := range ends.parts {
		ends.parts[i].bytes = buffers.Shared.Get(endBytes + i*endBytes/2)
		*ends.parts[i].bytes = (*ends.parts[i].bytes)[:0]
	}
	ends.parts[1].start = int64(max(0, size-endBytes))
	return ends
}

func (t *tableEnds) write(p []byte) {
	within := func(offset int64) int64 { return min(max(offset-t.written, 0), int64(len(p))) }
	head, tail := t.parts[0], t.parts[1]
	*head.bytes, *tail.bytes = append(*head.bytes, p[:within(endBytes)]...), append(*tail.bytes, p[within(tail.start):]...)
	t.written += int64(len(p))
}

type stagedFile struct {
	vfs.File
	ends *tableEnds
}

func (f stagedFile) ReadAt(p []byte, offset int64) (int, error) {
	for _, end := range f.ends.parts {
		if at := offset - end.start; at >= 0 && at+int64(len(p)) <= int64(len(*end.bytes)) {
			return copy(p, (*end.bytes)[at:]), nil
		}
	}
	return f.File.ReadAt(p, offset)
}
