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

// ManifestMarkName is the name of the manifest mark's file, which records how much of Pebble's manifest is
// synced.
const ManifestMarkName = "manifest-mark"

const manifestPrefix = "MANIFEST-"

// ErrDamaged means that Open has refused a store, because Pebble would open it without some of its tables.
var ErrDamaged = errors.New("the store's manifest is damaged")

// syncedManifest is the durable part of one manifest: the manifest's file number, and that part's length and
// CRC-32. A number of 0 means no manifest.
type syncedManifest struct{ number, length, checksum uint64 }

// manifestGuard is a file system that writes the manifest's length and checksum to the manifest mark each time
// Pebble syncs the manifest. Pebble treats damage in the manifest as its end, and opens without the tables
// that are listed after the damage, however old their data is.
type manifestGuard struct {
	vfs.FS
	mark vfs.File
	// The manifest mark describes two manifests. Pebble syncs a new manifest before it switches to it, so
	// after a crash either may be the current one.
	previous, newest syncedManifest
}

// guardManifest checks that the current manifest still starts with all that was synced, and returns the file
// system to open Pebble with. The check is skipped if the manifest mark is missing, damaged or describes other
// manifests. guardManifest must run before Pebble opens the store, because Pebble deletes the tables that its
// manifest does not list.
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

// currentManifest returns the path of the store's manifest, or "" for a new store. It returns ErrDamaged if
// the store has data but has lost Pebble's marker file, which names the current manifest. Pebble would take
// such a store for a new one, and delete its data.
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

// verify checks that the manifest at path starts with the bytes that g.newest describes.
func (g *manifestGuard) verify(path string) error {
	file, err := g.Open(path)
	if IsEnvironmental(err) {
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

// record durably updates the manifest mark after a manifest was synced.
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
	// Sync the directory now. Otherwise a power loss could lose the new manifest and keep Pebble's marker file
	// that names it.
	if err := SyncDir(g.FS, g.PathDir(name)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &manifestFile{File: file, guard: g, written: syncedManifest{number: number}}, nil
}

// manifestFile is a manifest that Pebble is writing. It tracks the length and checksum of what was written,
// and records them at each Sync. Pebble writes it from one goroutine at a time.
type manifestFile struct {
	vfs.File
	guard   *manifestGuard
	written syncedManifest
}

// Write adds p to the tracked length and checksum, and writes it to the file. p is counted even if the write
// fails, which is safe because Pebble abandons a manifest at its first error.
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
