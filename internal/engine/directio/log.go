package directio

import (
	"errors"
	"syscall"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// logBufferBytes is the most that a write-ahead log writes in one transfer.
	logBufferBytes = 256 << 10
	// logFillBytes is how far a new log is filled with zeros beyond its end.
	logFillBytes = 64 << 10
	// logStep is how much space a write-ahead log sets aside at a time. That lets it take fences and deletions on a full disk.
	logStep = 1 << 20
)

// logFile is one of Pebble's write-ahead logs, written with direct I/O from its start. Syncing a few bytes through the page
// cache costs much more, because the kernel caches a reused log in large pieces, and walks a whole piece at each sync.
//
// A sync writes the last sector whole, filled up with zeros, and the next sync writes that sector again, as the page
// cache would. Pebble takes the zeros for the end of the log.
type logFile struct {
	vfs.File
	// buffer has the log's bytes from the offset start on, which is that of a sector. isDirty is set if the file lacks some.
	buffer  []byte
	start   int64
	isDirty bool
	// Disk space is set aside up to the offset reserved, and the file has been written up to filled.
	reserved, filled int64
	// err is the first failure. Bytes may be missing from the file after it, so every later write and sync fails too.
	err error
}

// newLogFile wraps a new or reused file, which has that size.
func newLogFile(file vfs.File, size int64) *logFile {
	bypassCache(file, true)
	memory := make([]byte, logBufferBytes+SectorBytes)
	aligned := -uintptr(unsafe.Pointer(&memory[0])) % SectorBytes
	return &logFile{File: file, filled: size, buffer: memory[aligned : aligned : aligned+logBufferBytes]}
}

// Preallocate does nothing, so that a log takes little more space than it has used. Pebble would set a whole memtable's
// size aside for each of four logs, even in a store that holds next to nothing.
func (*logFile) Preallocate(_, _ int64) error { return nil }

func (l *logFile) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0 && l.err == nil; {
		n := min(len(rest), logBufferBytes-len(l.buffer))
		l.buffer = append(l.buffer, rest[:n]...)
		l.isDirty = true
		rest = rest[n:]
		if len(l.buffer) == logBufferBytes {
			l.writeBuffer()
		}
	}
	if l.err != nil {
		return 0, l.err
	}
	return len(p), nil
}

// writeBuffer writes the buffer to the file, and keeps only the bytes of a last sector that is not full.
func (l *logFile) writeBuffer() {
	if !l.isDirty || l.err != nil {
		return
	}
	length := len(l.buffer)
	if end := l.start + int64(length); l.reserved < end+logStep {
		_ = l.File.Preallocate(l.reserved, end+2*logStep-l.reserved) // if the disk is full, a later write says so
		l.reserved = end + 2*logStep
	}
	sectors := l.buffer[:(length+SectorBytes-1)/SectorBytes*SectorBytes]
	if l.start+int64(len(sectors)) > l.filled {
		// A sync after a file has grown must also write the file system's records. With zeros ahead, few syncs do.
		sectors = l.buffer[:min(len(sectors)+logFillBytes, logBufferBytes)]
		l.filled = l.start + int64(len(sectors))
	}
	clear(sectors[length:])
	_, l.err = l.WriteAt(sectors, l.start)
	if errors.Is(l.err, syscall.EINVAL) {
		// The device has larger sectors than SectorBytes.
		bypassCache(l.File, false)
		_, l.err = l.WriteAt(sectors, l.start)
	}

	whole := length / SectorBytes * SectorBytes
	l.buffer = l.buffer[:copy(l.buffer, l.buffer[whole:])]
	l.start += int64(whole)
	l.isDirty = false
}

// SyncData makes all that was written durable.
func (l *logFile) SyncData() error {
	if l.writeBuffer(); l.err == nil {
		l.err = l.File.SyncData()
	}
	return l.err
}

// Sync is like SyncData.
func (l *logFile) Sync() error { return l.SyncData() }

// SyncTo does nothing. It is a hint to write dirty pages early, and direct writes leave none.
func (*logFile) SyncTo(int64) (fullSync bool, err error) { return false, nil }

// Close writes what is left, without a sync, and closes the file.
func (l *logFile) Close() error {
	l.writeBuffer()
	return errors.Join(l.err, l.File.Close())
}
