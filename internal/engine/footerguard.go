package engine

import (
	"encoding/binary"
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// The footer of stagedFormat: a checksum type, the offsets and lengths of two blocks as varints, padding, a version and a magic number.
const (
	footerBytes     = 53
	footerHandlesAt = 1
	footerNumbers   = 4
	footerVersionAt = 41
	stagedVersion   = 3
	// checkedVersion is the first whose footer has a checksum. Pebble writes its own tables in a later one.
	checkedVersion = 6
)

// footerGuard stands in for the checksum that the footer of stagedFormat lacks. Pebble v2.1 panics on a number there that
// overflows, and on the version of another format. What else is wrong fails the checksum of the block that it points to.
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

// ReadAt blanks an unsound footer, which Pebble then reports as it does any damage.
func (t guardedTable) ReadAt(p []byte, offset int64) (int, error) {
	n, err := t.File.ReadAt(p, offset)
	if n >= footerBytes && offset+int64(n) == t.size && !t.sound(p[n-footerBytes:n]) {
		clear(p[n-footerBytes : n])
	}
	return n, err
}

func (t guardedTable) sound(footer []byte) bool {
	if version := binary.LittleEndian.Uint32(footer[footerVersionAt:]); version != stagedVersion {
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
