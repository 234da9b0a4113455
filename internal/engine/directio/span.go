package directio

import (
	"cmp"
	"errors"
	"io"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// MaxSpan is the most that ReadSpan reads. It covers a bookie's reply, and the rest of the runs at its two ends.
	MaxSpan = spanBufferBytes - 2*sectorBytes
	// The process has spanBuffers buffers for ReadSpan.
	spanBuffers     = 6
	spanBufferBytes = 1280 << 10
)

// errBusy means that all buffers are in use.
var errBusy = errors.New("no buffer is free")

var freeSpanBuffers = lazyStack(spanBuffers, spanBufferBytes)

// Traffic counts what ReadSpan has loaded of one file, to tell when the file is hot. The zero value is ready for use.
type Traffic struct{ counter loadCounter }

// ReadSpan opens a file of the given size, reads the bytes from start up to end in one transfer, and lends them to use.
// files must not come from Wrap. It does not wait for a buffer, so that a disk which hangs holds up no other.
func ReadSpan(files vfs.FS, name string, size int64, traffic *Traffic, start, end int64, use func([]byte) error) error {
	buffer := freeSpanBuffers().pop()
	if buffer == nil {
		return errBusy
	}
	defer freeSpanBuffers().push(buffer)

	file, err := files.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	bypassCache(file, traffic.counter.add(int(end-start), time.Now()) <= hotPasses*size)

	first := start / sectorBytes * sectorBytes
	buffer = buffer[:(end-first+sectorBytes-1)/sectorBytes*sectorBytes]
	// The last sector may reach past the file's end, so an error counts only if wanted bytes are missing.
	if n, err := file.ReadAt(buffer, first); int64(n) < end-first {
		return cmp.Or(err, io.ErrUnexpectedEOF)
	}
	return use(buffer[start-first : end-first])
}
