// Package directio writes and reads large files past the operating system's page cache. A bookie's tables are written
// once and mostly read in order. Copying them through the page cache costs more processor time than all the rest of
// storing them, and evicts what other programs need. Where direct I/O is not supported, the same transfers go through
// the page cache.
package directio

import (
	"path/filepath"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// SectorBytes is the unit of a direct transfer. It is a multiple of the sector size of nearly every device.
const SectorBytes = 4 << 10

type fileSystem struct{ vfs.FS }

// Wrap returns a file system for Pebble that writes blob files through a Writer, and sets space aside for
// write-ahead logs in small steps. It changes neither the files' contents nor when they are durable.
func Wrap(files vfs.FS) vfs.FS { return fileSystem{files} }

func (f fileSystem) Unwrap() vfs.FS { return f.FS }

func (f fileSystem) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.FS.Create(name, category)
	switch {
	case err != nil:
	case filepath.Ext(name) == ".log":
		file = &growingLog{File: file}
	case filepath.Ext(name) == ".blob":
		w := NewWriter(file)
		w.preallocates = true
		file = w
	}
	return file, err
}

func (f fileSystem) ReuseForWrite(oldName, newName string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.FS.ReuseForWrite(oldName, newName, category)
	if err != nil {
		return nil, err
	}
	return &growingLog{File: file}, nil
}

// logStep is how much space a write-ahead log sets aside at a time. That lets it take fences and deletions on a full disk.
const logStep = 1 << 20

// growingLog is a write-ahead log that takes little more space than it has used. Pebble would set a whole memtable's size
// aside for each of four logs, even in a store that holds next to nothing.
type growingLog struct {
	vfs.File
	written, reserved int64
}

func (*growingLog) Preallocate(_, _ int64) error { return nil }

func (l *growingLog) Write(p []byte) (int, error) {
	l.written += int64(len(p))
	if l.reserved < l.written+logStep {
		_ = l.File.Preallocate(l.reserved, l.written+2*logStep-l.reserved) // if the disk is full, a later write says so
		l.reserved = l.written + 2*logStep
	}
	return l.File.Write(p)
}

// stack holds buffers for direct transfers. It hands out the most recently returned one first, so that buffers which
// are never needed never become resident.
type stack struct {
	mu      sync.Mutex
	buffers [][]byte
}

// lazyStack returns the function that gives a stack of count buffers, and allocates them at its first call.
func lazyStack(count, size int) func() *stack {
	return sync.OnceValue(func() *stack {
		return &stack{buffers: slices.Collect(slices.Chunk(transferMemory(count*size), size))}
	})
}

// pop returns an empty buffer, or nil if all are in use.
func (s *stack) pop() (buffer []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.buffers) - 1; n >= 0 {
		buffer = s.buffers[n][:0]
		s.buffers = s.buffers[:n]
	}
	return buffer
}

func (s *stack) push(buffer []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buffers = append(s.buffers, buffer)
}
