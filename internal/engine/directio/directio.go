// Package directio keeps a store's tables and blob files out of the operating system's
// page cache. They are written once and read in order, so copying them through it costs
// more processor time than all the rest of storing them, and evicts what others need.
// Only a file that is read repeatedly goes through it.
package directio

import (
	"errors"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// blockBytes is a multiple of any device's sector. Direct transfers are whole blocks.
	blockBytes = 64 << 10
	// sectorBytes is what most devices can read, or fail to, at a time.
	sectorBytes = 4 << 10
)

type fileSystem struct{ vfs.FS }

// Wrap changes how files reach the disk, and not what they hold or when they are durable.
// A file system without direct I/O gets the same large transfers through its cache.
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
