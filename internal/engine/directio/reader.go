package directio

import (
	"cmp"
	"io"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/priority"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

const (
	// MaxDirectBytes is the most that one direct transfer reads. It covers a bookie's reply, and the rest of the runs at its two ends.
	MaxDirectBytes = readBytes - 2*SectorBytes
	// The process has readBuffers buffers of readBytes each for direct reads.
	readBuffers = 6
	readBytes   = 1280 << 10
	// directBytes is the size from which a read is direct. A smaller one costs about as much processor time through the
	// page cache, and next to none when it is repeated.
	directBytes = 512 << 10
	// A file is hot, and is read through the page cache, once more than hotPasses times its size has been loaded within
	// hotPeriod, as when many consumers read the same data.
	hotPasses = 2
	hotPeriod = 10 * time.Minute
	// A file takes hotDelay times as many reads to get hot while bulk work gives way to logs. Filling the page cache costs
	// several times as much processor time as a direct read, and the system does not give way while it does that.
	hotDelay = 4
)

var freeReadBuffers = lazyStack(readBuffers, readBytes)

// Traffic counts what has been loaded of one file, to tell when the file is hot. The zero value is ready for use.
type Traffic struct {
	mu    sync.Mutex
	since time.Time
	// loaded counts the bytes of all reads, and cached those of the reads that found the file hot.
	loaded, cached int64
}

// add counts a read of a file that has fileSize bytes, and reports whether the file is hot. It is hot once more than
// passes times its size has been loaded. Once its size has been loaded while it was hot, it is most likely in the page cache,
// and stays hot for the rest of the hotPeriod, whatever passes is.
func (t *Traffic) add(bytes, fileSize, passes int64, now time.Time) (isHot bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.since) > hotPeriod {
		t.since, t.loaded, t.cached = now, 0, 0
	}
	t.loaded += bytes
	isHot = t.loaded > passes*fileSize || t.cached >= fileSize
	if isHot {
		t.cached += bytes
	}
	return isHot
}

// Reader loads ranges of one file, and no more than it is asked for. It is not safe for concurrent use.
type Reader struct {
	file    vfs.File
	traffic *Traffic
	direct  bool
	// aligned is the buffer of direct reads, and pooled that of the others. Each is nil until it is needed.
	aligned []byte
	pooled  *[]byte
}

// OpenReader opens a file. All readers of the file should share traffic.
func OpenReader(files vfs.FS, name string, traffic *Traffic) (*Reader, error) {
	file, err := files.Open(name, vfs.RandomReadsOption)
	if err != nil {
		return nil, err
	}
	return &Reader{file: file, traffic: traffic}, nil
}

// Load returns the bytes from start up to end, which are valid until the next call.
func (r *Reader) Load(start, end int64) ([]byte, error) {
	if direct := r.prefersDirect(end - start); direct != r.direct {
		bypassCache(r.file, direct)
		r.direct = direct
	}

	first := start
	var buffer []byte
	if r.direct {
		first = start / SectorBytes * SectorBytes
		buffer = r.aligned[:(end-first+SectorBytes-1)/SectorBytes*SectorBytes]
	} else {
		r.freePooled()
		r.pooled = buffers.Shared.Get(int(end - start))
		buffer = *r.pooled
	}
	// The last sector may reach past the file's end, so an error counts only if wanted bytes are missing.
	n, err := r.file.ReadAt(buffer, first)
	switch {
	case int64(n) >= end-first:
		return buffer[start-first : end-first], nil
	case n > 0:
		// The file is too short. The error is of no use: a direct read that goes on at its end is refused as unaligned.
		return nil, io.ErrUnexpectedEOF
	}
	return nil, cmp.Or(err, io.ErrUnexpectedEOF)
}

// prefersDirect reports whether a read of that size should be direct, and if so takes a buffer for it. It does not wait
// for one, so that a disk which hangs holds up no other.
func (r *Reader) prefersDirect(size int64) bool {
	if size < directBytes || size > MaxDirectBytes {
		return false
	}
	passes := int64(hotPasses)
	if priority.IsActive() {
		passes *= hotDelay
	}
	if info, err := r.file.Stat(); err != nil || r.traffic.add(size, info.Size(), passes, time.Now()) {
		return false
	}
	if r.aligned == nil {
		r.aligned = freeReadBuffers().pop()
	}
	return r.aligned != nil
}

func (r *Reader) freePooled() {
	if r.pooled != nil {
		buffers.Shared.Put(r.pooled)
	}
}

// Close closes the file, and gives back the buffers.
func (r *Reader) Close() {
	r.freePooled()
	if r.aligned != nil {
		freeReadBuffers().push(r.aligned)
	}
	_ = r.file.Close() // it was only read
}
