package directio

import (
	"errors"
	"slices"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// The process has writeBuffers buffers of writeBytes each. A file that is being written holds one.
const (
	writeBytes   = 2 << 20
	writeBuffers = 16
)

// freeBuffers holds the write buffers that are not in use.
var freeBuffers = lazyStack(writeBuffers, writeBytes)

// stack hands out the most recently returned buffer first, so that buffers which are never needed never become
// resident.
type stack struct {
	mu      sync.Mutex
	buffers [][]byte
}

// lazyStack returns the function that gives a stack of count buffers for direct transfers, and allocates them at its first call.
func lazyStack(count, size int) func() *stack {
	return sync.OnceValue(func() *stack {
		return &stack{buffers: slices.Collect(slices.Chunk(transferMemory(count*size), size))}
	})
}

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

// writer appends to a new file through a buffer, with direct I/O. The first sync writes the final partial
// block and gives the buffer back, and any later writes go through the page cache.
type writer struct {
	vfs.File
	// pending holds the bytes that are not yet written to the file. It is nil after the first sync, and if no
	// buffer was free; writes then go straight to the file, without direct I/O.
	pending []byte
	// err is the first failure. Bytes are missing from the file after it, so every later write and sync fails
	// too.
	err error
	// preallocates is set for a blob file. Disk space is then allocated before bytes are buffered, so that a
	// full disk fails a Write and not the later Sync. Pebble panics if a blob file's Sync fails.
	preallocates bool
	written      int64
}

func newWriter(file vfs.File, preallocates bool) *writer {
	w := &writer{File: file, pending: freeBuffers().pop(), preallocates: preallocates}
	bypassCache(file, w.pending != nil)
	return w
}

func (w *writer) Write(p []byte) (int, error) {
	if w.pending == nil {
		w.writeToFile(p)
	}
	rest := p
	for w.pending != nil && len(rest) > 0 && w.err == nil {
		if w.preallocates && len(w.pending) == 0 {
			if err := w.Preallocate(w.written, writeBytes); errors.Is(err, syscall.ENOSPC) {
				w.err = err
			}
		}
		n := min(len(rest), writeBytes-len(w.pending))
		w.pending = append(w.pending, rest[:n]...)
		rest = rest[n:]
		if len(w.pending) == writeBytes {
			w.writeToFile(w.pending)
			w.pending = w.pending[:0]
		}
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(p), nil
}

// writeToFile writes p to the file, unless an earlier write has failed.
func (w *writer) writeToFile(p []byte) {
	if w.err == nil && len(p) > 0 {
		_, w.err = w.File.Write(p)
		w.written += int64(len(p))
	}
}

// drain writes out the pending bytes, and gives back the buffer and any unused preallocated space. Direct I/O
// takes only whole blocks, so it is turned off for the remainder.
func (w *writer) drain() error {
	if w.pending != nil {
		whole := len(w.pending) / blockBytes * blockBytes
		w.writeToFile(w.pending[:whole])
		bypassCache(w.File, false)
		w.writeToFile(w.pending[whole:])
		freeBuffers().push(w.pending)
		w.pending = nil
	}
	if w.preallocates && w.err == nil {
		freeBeyond(w.File, w.written)
		w.preallocates = false
	}
	return w.err
}

func (w *writer) Sync() error {
	if err := w.drain(); err != nil {
		return err
	}
	return w.File.Sync()
}

func (w *writer) SyncData() error {
	if err := w.drain(); err != nil {
		return err
	}
	return w.File.SyncData()
}

// SyncTo does nothing. It is a hint to write dirty pages early, and most writes here are direct and leave none.
func (w *writer) SyncTo(int64) (fullSync bool, err error) { return false, nil }

func (w *writer) Close() error { return errors.Join(w.drain(), w.File.Close()) }
