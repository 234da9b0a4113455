package engine

import (
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// endBytes is how much of each end of a staged table is kept in memory. It is enough for a block with one of a
// segment's 64 KiB entries, and for the table's index.
const endBytes = 80 << 10

// stagedFiles is a file system that serves both ends of each staged table from memory. To ingest a table,
// Pebble finds its key range by reading its index and its first and last blocks. On the disk each of those
// reads would wait behind the tables that are being written.
type stagedFiles struct {
	vfs.FS
	// tables maps the path of each table that is staged and not yet ingested to its *stagedTable.
	tables sync.Map
}

type stagedTable struct {
	ends *tableEnds
	// places gets its path when Pebble links the table into the store.
	places *recentTable
}

func (s *stagedFiles) Unwrap() vfs.FS { return s.FS }

func (s *stagedFiles) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := s.FS.Open(name, options...)
	if staged, ok := s.tables.Load(name); ok && err == nil {
		return stagedFile{file, staged.(*stagedTable).ends}, nil
	}
	return file, err
}

// Link notes the name that an ingestion gives to a staged table.
func (s *stagedFiles) Link(oldName, newName string) error {
	if staged, ok := s.tables.Load(oldName); ok {
		staged.(*stagedTable).places.path = newName
	}
	return s.FS.Link(oldName, newName)
}

// forget returns the memory that holds a staged table's ends to the pool. It returns where the table's runs lie.
func (s *stagedFiles) forget(name string) *recentTable {
	value, _ := s.tables.LoadAndDelete(name)
	staged := value.(*stagedTable)
	for _, end := range staged.ends.parts {
		buffers.Shared.Put(end.bytes)
	}
	return staged.places
}

// tableEnds copies both ends of a table while the table is written.
type tableEnds struct {
	written int64
	// parts holds the copies of the file's beginning and of its end, each with its offset in the file.
	parts [2]struct {
		start int64
		bytes *[]byte
	}
}

// newTableEnds prepares for a table whose values total size bytes. The file will be somewhat larger, so the
// last part gets a larger buffer.
func newTableEnds(size int) *tableEnds {
	ends := &tableEnds{}
	for i := range ends.parts {
		ends.parts[i].bytes = buffers.Shared.Get(endBytes + i*endBytes/2)
		*ends.parts[i].bytes = (*ends.parts[i].bytes)[:0]
	}
	ends.parts[1].start = int64(max(0, size-endBytes))
	return ends
}

// write takes the file's next bytes, and keeps any that belong to either end.
func (t *tableEnds) write(p []byte) {
	within := func(offset int64) int64 { return min(max(offset-t.written, 0), int64(len(p))) }
	first, last := t.parts[0], t.parts[1]
	*first.bytes = append(*first.bytes, p[:within(endBytes)]...)
	*last.bytes = append(*last.bytes, p[within(last.start):]...)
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
