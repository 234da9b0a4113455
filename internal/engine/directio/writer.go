package directio

import (
	"errors"
	"slices"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	writeBytes   = 2 << 20
	writeBuffers = 16
)

// spares are the buffers that no writer has.
var spares = sync.OnceValue(func() *stack {
	return &stack{buffers: slices.Collect(slices.Chunk(transferMemory(writeBuffers*writeBytes), writeBytes))}
})

// stack reuses the same few buffers, so that the others never become resident.
type stack struct {
	mu      sync.Mutex
	buffers [][]byte
}

func (s *stack) pop() (buffer []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.buffers) - 1; n >= 0 {
		buffer, s.buffers = s.buffers[n][:0], s.buffers[:n]
	}
	return buffer
}

func (s *stack) push(buffer []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buffers = append(s.buffers, buffer)
}

// writer appends to a new file. Whole blocks bypass the cache, up to the first sync.
type writer struct {
	vfs.File
	// pending is nil once the file's end may lie within a block, or if no buffer was to spare.
	pending []byte
	// err is the first failure, after which the file has a hole.
	err error
	// reserves takes the space for pending bytes beforehand, so that a full disk fails
	// a Write and not the Sync. Pebble survives only the first for a blob file.
	reserves bool
	written  int64
}

func newWriter(file vfs.File, reserves bool) *writer {
	w := &writer{File: file, pending: spares().pop(), reserves: reserves}
	bypassCache(file, w.pending != nil)
	return w
}

func (w *writer) Write(p []byte) (int, error) {
	if w.pending == nil {
		w.pass(p)
	}
	for rest := p; w.pending != nil && len(rest) > 0 && w.err == nil; {
		if w.reserves && len(w.pending) == 0 {
			if err := w.Preallocate(w.written, writeBytes); errors.Is(err, syscall.ENOSPC) {
				w.err = err
			}
		}
		n := min(len(rest), writeBytes-len(w.pending))
		if w.pending, rest = append(w.pending, rest[:n]...), rest[n:]; len(w.pending) == writeBytes {
			w.pass(w.pending)
			w.pending = w.pending[:0]
		}
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(p), nil
}

func (w *writer) pass(p []byte) {
	if w.err == nil && len(p) > 0 {
		_, w.err = w.File.Write(p)
		w.written += int64(len(p))
	}
}

// drain hands the file all that was written.
func (w *writer) drain() error {
	if w.pending != nil {
		whole := len(w.pending) / blockBytes * blockBytes
		w.pass(w.pending[:whole])
		bypassCache(w.File, false)
		w.pass(w.pending[whole:])
		spares().push(w.pending)
		w.pending = nil
	}
	if w.reserves && w.err == nil {
		freeBeyond(w.File, w.written)
		w.reserves = false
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

// SyncTo is only a hint to write dirty pages early, and there are none.
func (w *writer) SyncTo(int64) (fullSync bool, err error) { return false, nil }

func (w *writer) Close() error { return errors.Join(w.drain(), w.File.Close()) }
