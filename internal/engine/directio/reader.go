package directio

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// windowBytes is the size of a read buffer, and so how far a sequential read loads ahead.
	windowBytes = 8 * blockBytes
	// windowCount is how many read buffers the process has, for all files together.
	windowCount = 24
	// A file is hot, and is read through the page cache from then on, once more than hotPasses times its size
	// has been loaded within hotSpan. A limit of one pass would be too low: a single pass loads more than the
	// file's size, because of the index, the footer and unused read-ahead.
	hotPasses = 2
	hotSpan   = 10 * time.Minute
)

// reader reads a file that no longer changes. It uses direct I/O and the shared windows until the file is hot.
type reader struct {
	vfs.File
	// id tells this open file from all others in the shared windows.
	id          uint64
	position    int64
	size        int64
	loadCounter loadCounter
	hot         atomic.Bool
}

// loadCounter counts the bytes loaded from one open file, to tell when it is hot. It starts again from zero
// after each hotSpan.
type loadCounter struct {
	mu     sync.Mutex
	since  time.Time
	loaded int64
}

func (d *loadCounter) add(bytes int, now time.Time) int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now.Sub(d.since) > hotSpan {
		d.since, d.loaded = now, 0
	}
	d.loaded += int64(bytes)
	return d.loaded
}

func newReader(file vfs.File, size int64) *reader {
	bypassCache(file, true)
	return &reader{File: file, id: lastReaderID.Add(1), size: size}
}

// load reads from the disk. It switches the file to the page cache once the file is hot, as when many
// consumers read the same data.
func (r *reader) load(p []byte, offset int64) (int, error) {
	n, err := r.File.ReadAt(p, offset)
	if r.loadCounter.add(n, time.Now()) > hotPasses*r.size {
		bypassCache(r.File, false)
		readAhead(r.File)
		r.hot.Store(true)
	}
	return n, err
}

func (r *reader) Read(p []byte) (int, error) {
	n, err := r.ReadAt(p, r.position)
	r.position += int64(n)
	return n, err
}

func (r *reader) ReadAt(p []byte, offset int64) (int, error) {
	if r.hot.Load() {
		return r.File.ReadAt(p, offset)
	}

	read := 0
	for read < len(p) {
		at := offset + int64(read)
		window, wanted := sharedWindows().assign(r.id, at, len(p)-read)
		n, err := window.copyOut(p[read:], r, wanted, int(at-wanted.start))
		if err != nil && !errors.Is(err, io.EOF) {
			// The failure may be a bad sector outside the requested bytes, so try again with only their
			// sectors.
			wanted = alignedSpan(r.id, at, len(p)-read, sectorBytes)
			n, err = window.copyOut(p[read:], r, wanted, int(at-wanted.start))
		}
		read += n
		if err != nil {
			return read, err
		}
	}
	return read, nil
}

// Prefetch does nothing, because it would load the file into the page cache.
func (r *reader) Prefetch(_, _ int64) error { return nil }

// span is the byte range [start, end) of the open file whose id is reader. The zero value matches no file.
type span struct {
	reader     uint64
	start, end int64
}

// alignedSpan returns the span of length bytes at offset, widened to multiples of unit and limited to
// windowBytes.
func alignedSpan(reader uint64, offset int64, length int, unit int64) span {
	start := offset / unit * unit
	return span{reader, start, min((offset+int64(length)+unit-1)/unit*unit, start+windowBytes)}
}

// windows is a small cache of the spans that were read most recently, shared by all files.
type windows struct {
	mu sync.Mutex
	// clock counts the calls of assign. It orders the slots, so that the least recently used can be found.
	clock uint64
	slots [windowCount]struct {
		// assigned is the span that the window was last given out for. The window may not have loaded it yet.
		assigned span
		// used is the value of clock at that time.
		used   uint64
		window window
	}
}

var (
	lastReaderID  atomic.Uint64
	sharedWindows = sync.OnceValue(func() *windows {
		w, memory := &windows{}, transferMemory(windowCount*windowBytes)
		for i := range w.slots {
			w.slots[i].window.data = memory[i*windowBytes:][:0:windowBytes]
		}
		return w
	})
)

// assign returns a span that includes offset, and the window to read it through: the window that is assigned
// such a span already, or else the least recently used. If the read continues where another window ends, it is
// sequential, and the span is extended to a whole window.
func (w *windows) assign(reader uint64, offset int64, length int) (*window, span) {
	wanted := alignedSpan(reader, offset, length, blockBytes)
	start := wanted.start
	w.mu.Lock()
	defer w.mu.Unlock()
	chosen := &w.slots[0]
	for i := range w.slots {
		slot := &w.slots[i]
		if had := slot.assigned; had.reader == reader && had.start <= start && start < had.end {
			chosen = slot
			wanted = had
			break
		} else if had.reader == reader && had.end == start {
			wanted.end = start + windowBytes
		}
		if slot.used < chosen.used {
			chosen = slot
		}
	}
	w.clock++
	chosen.assigned = wanted
	chosen.used = w.clock
	return &chosen.window, wanted
}

// window is one read buffer. data holds the bytes of the span loaded, or fewer if the file ends within it.
type window struct {
	mu     sync.Mutex
	loaded span
	data   []byte
}

// copyOut copies the span wanted into p, leaving out its first skip bytes. It first loads the span if the
// window holds another. It returns io.EOF if the file ends within the skipped bytes.
func (w *window) copyOut(p []byte, file *reader, wanted span, skip int) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.loaded != wanted {
		w.loaded = span{}
		n, err := file.load(w.data[:wanted.end-wanted.start], wanted.start)
		// After a short read, ReadAt reads again at the file's end. Some kernels refuse that unaligned offset
		// with EINVAL, which therefore means the end of the file too.
		ended := errors.Is(err, io.EOF) || n > 0 && errors.Is(err, syscall.EINVAL)
		if err != nil && !ended {
			return 0, err
		}
		w.loaded = wanted
		w.data = w.data[:n]
	}
	if skip >= len(w.data) {
		return 0, io.EOF
	}
	return copy(p, w.data[skip:]), nil
}
