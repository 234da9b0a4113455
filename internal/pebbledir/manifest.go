package pebbledir

import (
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// ManifestMarkName is the file that vouches for Pebble's manifest.
const ManifestMarkName = "manifest-mark"

const manifestPrefix = "MANIFEST-"

// ErrDamaged refuses a store that would open without some of its tables.
var ErrDamaged = errors.New("the store's manifest is damaged")

// syncedManifest is how much of one manifest is durable. Number 0 is none.
type syncedManifest struct{ number, length, checksum uint64 }

// manifestGuard records the length and checksum of the manifest each time Pebble
// syncs it. Pebble takes damage in it for its end, and opens cleanly without the
// tables that follow, however old their data.
type manifestGuard struct {
	vfs.FS
	mark vfs.File
	// A new manifest is synced before it is adopted, so after a crash either may be current.
	previous, newest syncedManifest
}

// guardManifest fails, before Pebble can delete what it no longer knows of, unless
// the current manifest starts with all that was synced.
func guardManifest(files vfs.FS, dir string) (*manifestGuard, error) {
	mark, fields, err := openFields(files, dir, ManifestMarkName, 6)
	if err != nil {
		return nil, err
	}
	g := &manifestGuard{FS: files, mark: mark}
	path, err := currentManifest(files, files.PathJoin(dir, StoreName))
	for recorded := range slices.Chunk(fields, 3) {
		if number, ok := manifestNumber(files, path); ok && number == recorded[0] {
			g.newest = syncedManifest{number, recorded[1], recorded[2]}
			err = g.verify(path)
		}
	}
	if err != nil {
		return nil, errors.Join(err, mark.Close())
	}
	return g, nil
}

// currentManifest returns "" for a new store. Pebble would take any store that has
// lost the marker of its manifest for one, and delete its data.
func currentManifest(files vfs.FS, store string) (string, error) {
	names, err := files.List(store)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	found, err := pebble.Peek(store, files)
	if err != nil {
		return "", err
	}
	holdsData := func(name string) bool { return slices.Contains([]string{".sst", ".blob", ".log"}, filepath.Ext(name)) }
	if !found.Exists && slices.ContainsFunc(names, holdsData) {
		return "", ErrDamaged
	}
	return found.ManifestFilename, nil
}

func manifestNumber(files vfs.FS, path string) (uint64, bool) {
	digits, isManifest := strings.CutPrefix(files.PathBase(path), manifestPrefix)
	number, err := strconv.ParseUint(digits, 10, 64)
	return number, isManifest && err == nil
}

func (g *manifestGuard) verify(path string) error {
	file, err := g.Open(path)
	if IsTrouble(err) {
		return err
	} else if err != nil {
		return errors.Join(ErrDamaged, err)
	}
	defer func() { _ = file.Close() }()
	hash := crc32.NewIEEE()
	n, err := io.Copy(hash, io.LimitReader(file, int64(g.newest.length)))
	if err == nil && (uint64(n) != g.newest.length || uint64(hash.Sum32()) != g.newest.checksum) {
		err = ErrDamaged
	}
	return err
}

func (g *manifestGuard) record(synced syncedManifest) error {
	if synced.number != g.newest.number {
		g.previous = g.newest
	}
	g.newest = synced
	err := writeFields(g.mark, g.previous.number, g.previous.length, g.previous.checksum, synced.number, synced.length, synced.checksum)
	if err != nil {
		return err
	}
	return g.mark.SyncData()
}

func (g *manifestGuard) Unwrap() vfs.FS { return g.FS }

func (g *manifestGuard) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := g.FS.Create(name, category)
	number, isManifest := manifestNumber(g, name)
	if err != nil || !isManifest {
		return file, err
	}
	// Or a power loss could keep the marker that names it, and not the file.
	if err := syncDir(g.FS, g.PathDir(name)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &manifestFile{File: file, guard: g, written: syncedManifest{number: number}}, nil
}

// manifestFile is written by one goroutine at a time.
type manifestFile struct {
	vfs.File
	guard   *manifestGuard
	written syncedManifest
}

// Write need not undo its count, as Pebble gives a manifest up at its first error.
func (f *manifestFile) Write(p []byte) (int, error) {
	f.written.length += uint64(len(p))
	f.written.checksum = uint64(crc32.Update(uint32(f.written.checksum), crc32.IEEETable, p))
	return f.File.Write(p)
}

func (f *manifestFile) Sync() error {
	if err := f.File.Sync(); err != nil {
		return err
	}
	return f.guard.record(f.written)
}
