package pebbledir

import (
	"encoding/binary"
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// The layout of a table's footer in Pebble's format Pebblev3: a checksum type, the offsets and lengths of two blocks as
// four varints, padding, a version and a magic number.
const (
	footerBytes     = 53
	footerHandlesAt = 1
	footerNumbers   = 4
	footerVersionAt = 41
	guardedVersion  = 3
	// checkedVersion is the first table version whose footer has a checksum. The tables that Pebble writes
	// itself have a later version, and need no guard.
	checkedVersion = 6
)

// GuardFooters returns a file system that validates the footers of tables in the format Pebblev3, which have no checksum.
// Pebble v2.1 panics if damage makes a number in the footer overflow, or turns the version into that of
// another format. Other damage is safe: the footer then points to a block whose checksum fails.
func GuardFooters(files vfs.FS) vfs.FS { return footerGuard{files} }

type footerGuard struct{ vfs.FS }

func (g footerGuard) Unwrap() vfs.FS { return g.FS }

func (g footerGuard) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := g.FS.Open(name, options...)
	if err != nil || !strings.HasSuffix(name, ".sst") {
		return file, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return guardedTable{file, info.Size()}, nil
}

type guardedTable struct {
	vfs.File
	size int64
}

// ReadAt replaces an invalid footer with zeros, which Pebble reports as ordinary corruption.
func (t guardedTable) ReadAt(p []byte, offset int64) (int, error) {
	n, err := t.File.ReadAt(p, offset)
	if n >= footerBytes && offset+int64(n) == t.size && !t.isValid(p[n-footerBytes:n]) {
		clear(p[n-footerBytes : n])
	}
	return n, err
}

func (t guardedTable) isValid(footer []byte) bool {
	if version := binary.LittleEndian.Uint32(footer[footerVersionAt:]); version != guardedVersion {
		return version >= checkedVersion
	}
	numbers := footer[footerHandlesAt:footerVersionAt]
	for range footerNumbers {
		number, width := binary.Uvarint(numbers)
		if width <= 0 || number > uint64(t.size) {
			return false
		}
		numbers = numbers[width:]
	}
	return true
}
