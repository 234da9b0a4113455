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
	// windowBytes is what a read loads when it goes on from an earlier one.
	windowBytes = 8 * blockBytes
	windowCount = 24
	// The page cache gets a file that is loaded hotPasses times over within hotSpan. One pass
	// loads more than the file, with its index, its footer and what is read ahead in vain.
	hotPasses = 2
	hotSpan   = 10 * time.Minute
)

// reader reads a file that no longer changes.
type reader struct {
	vfs.File
	id       uint64
	position int64
	size     int64
	demand   demand
	hot      atomic.Bool
}

// demand counts the bytes loaded in the present hotSpan.
type demand struct {
	mu     sync.Mutex
	since  time.Time
	loaded int64
}

func (d *demand) add(bytes int, now time.Time) int64 {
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
	return &reader{File: file, id: readers.Add(1), size: size}
}

// load fills a window, and notices a file that is read again and again, as by many consumers.
func (r *reader) load(p []byte, offset int64) (int, error) {
	n, err := r.File.ReadAt(p, offset)
	if r.demand.add(n, time.Now()) > hotPasses*r.size {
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

func (r *reader) ReadAt(p []byte, offset int64) (read int, _ error) {
	if r.hot.Load() {
		return r.File.ReadAt(p, offset)
	}
	for read < len(p) {
		at := offset + int64(read)
		window, wanted := shared().assign(r.id, at, len(p)-read)
		n, err := window.copyOut(p[read:], r, wanted, int(at-wanted.start))
		if err != nil && !errors.Is(err, io.EOF) {
			// A bad sector nearby must not hide these bytes.
			wanted = around(r.id, at, len(p)-read, sectorBytes)
			n, err = window.copyOut(p[read:], r, wanted, int(at-wanted.start))
		}
		if read += n; err != nil {
			return read, err
		}
	}
	return read, nil
}

// Prefetch would fill the cache that is bypassed.
func (r *reader) Prefetch(_, _ int64) error { return nil }

// place is part of an open file. The zero value is none.
type place struct {
	reader     uint64
	start, end int64
}

// around is the whole units that cover some bytes, as far as they fit a window.
func around(reader uint64, offset int64, length int, unit int64) place {
	start := offset / unit * unit
	return place{reader, start, min((offset+int64(length)+unit-1)/unit*unit, start+windowBytes)}
}

// windows are the parts of files that were read last.
type windows struct {
	mu    sync.Mutex
	clock uint64
	slots [windowCount]struct {
		assigned place
		used     uint64
		window   window
	}
}

var (
	readers atomic.Uint64
	shared  = sync.OnceValue(func() *windows {
		w, memory := &windows{}, transferMemory(windowCount*windowBytes)
		for i := range w.slots {
			w.slots[i].window.data = memory[i*windowBytes:][:0:windowBytes]
		}
		return w
	})
)

// assign returns a place that includes offset, and the window that has it or is least missed.
func (w *windows) assign(reader uint64, offset int64, length int) (*window, place) {
	wanted := around(reader, offset, length, blockBytes)
	start := wanted.start
	w.mu.Lock()
	defer w.mu.Unlock()
	chosen := &w.slots[0]
	for i := range w.slots {
		slot := &w.slots[i]
		if had := slot.assigned; had.reader == reader && had.start <= start && start < had.end {
			chosen, wanted = slot, had
			break
		} else if had.reader == reader && had.end == start {
			wanted.end = start + windowBytes
		}
		if slot.used < chosen.used {
			chosen = slot
		}
	}
	w.clock++
	chosen.assigned, chosen.used = wanted, w.clock
	return &chosen.window, wanted
}

type window struct {
	mu     sync.Mutex
	loaded place
	data   []byte
}

// copyOut returns io.EOF if the file ends within skip bytes of the place's start.
func (w *window) copyOut(p []byte, file *reader, wanted place, skip int) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.loaded != wanted {
		w.loaded = place{}
		n, err := file.load(w.data[:wanted.end-wanted.start], wanted.start)
		// After a short read, ReadAt asks again at the file's end, which some kernels refuse as unaligned.
		if ended := errors.Is(err, io.EOF) || n > 0 && errors.Is(err, syscall.EINVAL); err != nil && !ended {
			return 0, err
		}
		w.loaded, w.data = wanted, w.data[:n]
	}
	if skip >= len(w.data) {
		return 0, io.EOF
	}
	return copy(p, w.data[skip:]), nil
}
