package pebbledir

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// ManifestMarkName is the file that vouches for Pebble's manifest.
const ManifestMarkName = "manifest-mark"

const manifestPrefix = "MANIFEST-"

// ErrDamaged refuses a store that would open without some of its tables.
var ErrDamaged = errors.New("the store's manifest is damaged; restore the directory from a backup, or for a bookie of a cluster, empty it")

// manifestGuard records the number, length and checksum of the manifest each time
// Pebble syncs it. Pebble takes damage in it for its end, and opens cleanly without
// the tables that follow, however old their data.
type manifestGuard struct {
	vfs.FS
	mark vfs.File
}

// guardManifest fails, before Pebble can delete what it no longer knows of, unless
// the manifest starts with all that was synced.
func guardManifest(files vfs.FS, dir string) (*manifestGuard, error) {
	mark, fields, err := openFields(files, dir, ManifestMarkName, 3)
	if err != nil {
		return nil, err
	}
	g := &manifestGuard{FS: files, mark: mark}
	if fields != nil {
		err = g.verify(files.PathJoin(dir, StoreName, fmt.Sprintf("%s%06d", manifestPrefix, fields[0])), int64(fields[1]), uint32(fields[2]))
	}
	if err != nil {
		return nil, errors.Join(err, mark.Close())
	}
	return g, nil
}

func (g *manifestGuard) verify(path string, length int64, checksum uint32) error {
	file, err := g.Open(path)
	// A crash came before Pebble adopted it, and its number may be used again.
	if errors.Is(err, fs.ErrNotExist) {
		return g.record(0, 0, 0)
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	hash := crc32.NewIEEE()
	n, err := io.Copy(hash, io.LimitReader(file, length))
	if err == nil && (n != length || hash.Sum32() != checksum) {
		err = ErrDamaged
	}
	return err
}

func (g *manifestGuard) record(number, length uint64, checksum uint32) error {
	if err := writeFields(g.mark, number, length, uint64(checksum)); err != nil {
		return err
	}
	return g.mark.SyncData()
}

func (g *manifestGuard) Unwrap() vfs.FS { return g.FS }

func (g *manifestGuard) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := g.FS.Create(name, category)
	digits, isManifest := strings.CutPrefix(g.PathBase(name), manifestPrefix)
	if err != nil || !isManifest {
		return file, err
	}
	number, err := strconv.ParseUint(digits, 10, 64)
	return &manifestFile{File: file, guard: g, number: number}, err
}

// manifestFile is written by one goroutine at a time.
type manifestFile struct {
	vfs.File
	guard          *manifestGuard
	number, length uint64
	checksum       uint32
}

// Write need not undo its count, as Pebble gives a manifest up at its first error.
func (f *manifestFile) Write(p []byte) (int, error) {
	f.length, f.checksum = f.length+uint64(len(p)), crc32.Update(f.checksum, crc32.IEEETable, p)
	return f.File.Write(p)
}

func (f *manifestFile) Sync() error {
	if err := f.File.Sync(); err != nil {
		return err
	}
	return f.guard.record(f.number, f.length, f.checksum)
}
