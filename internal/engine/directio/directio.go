// Package directio wraps Pebble's file system so that tables and blob files bypass the operating system's page
// cache. Package engine opens its store through it. Those files are written once and read in order. Copying
// them through the page cache costs more processor time than all the rest of storing them, and evicts what
// other programs need. A file that is read repeatedly is switched back to the page cache.
package directio

import (
	"errors"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// blockBytes is the usual unit of a direct transfer, which must be aligned to the device's sectors. It is
	// a multiple of every sector size.
	blockBytes = 64 << 10
	// sectorBytes is the sector size of most devices: the least that can be read, or can be unreadable.
	sectorBytes = 4 << 10
)

type fileSystem struct{ vfs.FS }

// Wrap returns a file system that uses direct I/O for tables and blob files. It changes neither their contents
// nor when they are durable. Where direct I/O is not supported, the same large transfers go through the page
// cache.
func Wrap(files vfs.FS) vfs.FS { return fileSystem{files} }

func (f fileSystem) Unwrap() vfs.FS { return f.FS }

func isBulk(name string) bool {
	extension := filepath.Ext(name)
	return extension == ".sst" || extension == ".blob"
}

func (f fileSystem) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.FS.Create(name, category)
	if err != nil || !isBulk(name) {
		return file, err
	}
	return newWriter(file, filepath.Ext(name) == ".blob"), nil
}

func (f fileSystem) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := f.FS.Open(name, options...)
	if err != nil || !isBulk(name) {
		return file, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return newReader(file, info.Size()), nil
}
