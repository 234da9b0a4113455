package directio

import (
	"errors"
	"slices"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/priority"
)

// The process has writeBuffers buffers of writeBytes each. A file that is being written holds one.
const (
	writeBytes   = 4 << 20
	writeBuffers = 16
)

const (
	// blobWriteBytes is the size of a blob file's writes. It is less than a buffer, since many are written at once.
	blobWriteBytes = 2 << 20
	// shortWriteBytes is the size of a table's writes while bulk work gives way to logs, whose syncs wait behind them in the disk.
	shortWriteBytes = 512 << 10
)

const (
	// stripeBytes is the unit in which many disks store data. On such a disk, a write that begins inside a stripe is slower along its whole length.
	stripeBytes = 64 << 10
	// firstWriteBytes bounds a write that begins inside a stripe. That is a group's first write, so a short one also starts the disk sooner.
	firstWriteBytes = 256 << 10
)

// freeWriteBuffers holds the write buffers that are not in use.
var freeWriteBuffers = lazyStack(writeBuffers, writeBytes)

// Writer appends to a new file through a buffer, with direct I/O. The first Sync writes the final partial
// sector and gives the buffer back, and any later writes go through the page cache.
type Writer struct {
	vfs.File
	// pending holds the bytes that are not yet written to the file. It is nil after the first sync, and if no
	// buffer was free; writes then go straight to the file, without direct I/O.
	pending []byte
	// loans are further bytes that are not yet written, and loanBytes is their total size.
	loans     []loan
	loanBytes int
	// err is the first failure. Bytes are missing from the file after it, so every later write and sync fails
	// too.
	err error
	// preallocates is set for a blob file. Disk space is then allocated before bytes are buffered, so that a
	// full disk fails a Write and not the later Sync. Pebble panics if a blob file's Sync fails.
	preallocates bool
	written      int64
}

// NewWriter wraps an empty file.
func NewWriter(file vfs.File) *Writer {
	w := &Writer{File: file, pending: freeWriteBuffers().pop()}
	bypassCache(file, w.pending != nil)
	return w
}

// Write leaves p unchanged.
func (w *Writer) Write(p []byte) (int, error) {
	if w.pending == nil {
		// A vfs.File may change the bytes that it is given.
		w.writeToFile(slices.Clone(p))
	}
	rest := p
	for w.pending != nil && len(rest) > 0 && w.err == nil {
		if w.preallocates && len(w.pending) == 0 {
			if err := w.Preallocate(w.written, blobWriteBytes); errors.Is(err, syscall.ENOSPC) {
				w.err = err
			}
		}
		n := min(len(rest), w.room())
		w.pending = append(w.pending, rest[:n]...)
		rest = rest[n:]
		if w.room() == 0 {
			w.writeSectors()
		}
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(p), nil
}

// room returns how many more bytes are gathered for the next write.
func (w *Writer) room() int {
	size := writeBytes
	switch {
	case w.preallocates:
		size = blobWriteBytes
	case w.written%stripeBytes != 0:
		// The write ends at a stripe boundary, so that the next begins at one.
		size = firstWriteBytes - int(w.written%stripeBytes)
	case priority.IsActive():
		size = shortWriteBytes
	}
	// The size may have shrunk below what is gathered.
	return max(0, size-len(w.pending)-w.loanBytes)
}

// writeToFile writes p to the file, unless an earlier write has failed.
func (w *Writer) writeToFile(p []byte) {
	if w.err == nil && len(p) > 0 {
		_, w.err = w.File.Write(p)
		w.written += int64(len(p))
	}
}

// writeSectors writes the loans, and the whole sectors of the pending bytes.
func (w *Writer) writeSectors() {
	whole := len(w.pending) / SectorBytes * SectorBytes
	if len(w.loans) == 0 {
		w.writeToFile(w.pending[:whole])
	} else {
		w.writeWithLoans(w.pending[:whole])
	}
	w.pending = w.pending[:copy(w.pending, w.pending[whole:])]
}

// SyncSectors makes durable what was written, up to the end of the last whole sector. Direct writes go on after it.
func (w *Writer) SyncSectors() error {
	w.writeSectors()
	if w.err == nil {
		w.err = w.File.SyncData()
	}
	return w.err
}

// drain writes out the pending bytes, and gives back the buffer and any unused preallocated space. Direct I/O
// takes only whole sectors, so it is turned off for the remainder.
func (w *Writer) drain() error {
	if w.pending != nil {
		w.writeSectors()
		bypassCache(w.File, false)
		w.writeToFile(w.pending)
		freeWriteBuffers().push(w.pending)
		w.pending = nil
	}
	if w.preallocates && w.err == nil {
		freeBeyond(w.File, w.written)
		w.preallocates = false
	}
	return w.err
}

// Sync makes all that was written durable.
func (w *Writer) Sync() error {
	if err := w.drain(); err != nil {
		return err
	}
	return w.File.Sync()
}

// SyncData is like Sync.
func (w *Writer) SyncData() error {
	if err := w.drain(); err != nil {
		return err
	}
	return w.File.SyncData()
}

// SyncTo does nothing. It is a hint to write dirty pages early, and most writes here are direct and leave none.
func (w *Writer) SyncTo(int64) (fullSync bool, err error) { return false, nil }

// Close writes what is left, without a sync, and closes the file.
func (w *Writer) Close() error { return errors.Join(w.drain(), w.File.Close()) }
