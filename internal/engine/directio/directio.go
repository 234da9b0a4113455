// Package directio writes and reads a store's files past the operating system's page cache. A bookie's tables are written
// once and mostly read in order. Copying them through the page cache costs more processor time than all the rest of
// storing them, and evicts what other programs need. Where direct I/O is not supported, the same transfers go through
// the page cache.
package directio

import (
	"errors"
	"path/filepath"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// SectorBytes is the unit of a direct transfer. It is a multiple of the sector size of nearly every device.
const SectorBytes = 4 << 10

type fileSystem struct{ vfs.FS }

// Wrap returns a file system for Pebble that writes blob files and write-ahead logs with direct I/O. What Pebble has
// synced is durable as before.
func Wrap(files vfs.FS) vfs.FS { return fileSystem{files} }

func (f fileSystem) Unwrap() vfs.FS { return f.FS }

func (f fileSystem) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.FS.Create(name, category)
	switch {
	case err != nil:
	case filepath.Ext(name) == ".log":
		file = newLogFile(file, 0)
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
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return newLogFile(file, info.Size()), nil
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
