// Package pebbledir opens a directory that holds a Pebble store, for the bookie's engine and for the embedded
// metadata store.
//
// Pebble treats damage in its newest write-ahead log or in its manifest as the end of that file, and opens
// without an error although synced writes are gone. So two small files beside the store record how far it had
// synced: the commit mark (commitmark.go), which the caller writes and compares, and the manifest mark
// (manifest.go), which this package handles alone. failures.go classifies errors and copes with a full disk.
package pebbledir

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// StoreName is the subdirectory that holds Pebble's files.
	StoreName = "store"
	// BallastName is the file in which a bookie sets disk space aside, to free it when the disk is full.
	BallastName = "ballast"
)

// ErrInUse means that another process has locked the directory.
var ErrInUse = errors.New("directory is in use by another process; stop that one or choose another directory")

// Dir is an open, locked directory.
type Dir struct {
	DB         *pebble.DB
	CommitMark *CommitMark
	manifest   *manifestGuard
	lock       *pebble.Lock
}

// Open locks the directory and opens its store, creating both if need be. It modifies options to set those
// that safety depends on. The caller must set options.FS.
func Open(path string, options *pebble.Options, log *slog.Logger) (*Dir, error) {
	dir, err := open(path, options, log, true)
	if err != nil {
		return nil, Explain(path, err)
	}
	return dir, nil
}

// OpenUnmarked is like Open, for a store without a write-ahead log, which needs no commit mark. Its errors have no
// advice; see Explain.
func OpenUnmarked(path string, options *pebble.Options, log *slog.Logger) (*Dir, error) {
	return open(path, options, log, false)
}

func open(path string, options *pebble.Options, log *slog.Logger, marked bool) (*Dir, error) {
	if err := MakeDurably(options.FS, path); err != nil {
		return nil, err
	}
	lock, err := pebble.LockDirectory(path, options.FS)
	if _, cannotCreate := errors.AsType[*fs.PathError](err); cannotCreate {
		return nil, err
	} else if err != nil {
		return nil, ErrInUse
	}

	// On a full disk, opening needs the ballast's space. A bookie sets it aside again once there is room.
	_ = options.FS.Remove(options.FS.PathJoin(path, BallastName))
	if err := checkRoom(options.FS, path); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	manifest, err := guardManifest(options.FS, path)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}

	paced := &pacedRetries{FS: manifest}
	options.FS = paced
	// The format is pinned, so that upgrading Pebble never changes it.
	options.FormatMajorVersion = pebble.FormatValueSeparation
	options.Logger = logger{log}
	options.AddEventListener(pebble.EventListener{
		// Pebble's default handler ends the process. With this one, the read that found the damage gets an
		// error.
		DataCorruption: func(info pebble.DataCorruptionInfo) {
			log.Error("damaged file", "path", info.Path, "error", info.Details)
		},
		BackgroundError: func(err error) {
			paced.noteFailure()
			log.Error("background storage work failed", "error", err)
		},
	})

	// The commit mark's file is created before the store, so that no crash leaves a store without that file.
	dir := &Dir{manifest: manifest, lock: lock}
	if marked {
		if dir.CommitMark, err = openCommitMark(options.FS, path); err != nil {
			return nil, errors.Join(err, manifest.mark.Close(), dir.release())
		}
	}
	dir.DB, err = openUnlessStuck(options.FS.PathJoin(path, StoreName), options, manifest.mark)
	if err != nil {
		return nil, errors.Join(err, dir.release())
	}
	return dir, nil
}

// Close closes the store, syncs the commit mark and unlocks the directory.
func (d *Dir) Close() error { return errors.Join(d.DB.Close(), d.manifest.mark.Close(), d.release()) }

// release closes the commit mark, if there is one, and unlocks the directory.
func (d *Dir) release() (err error) {
	if d.CommitMark != nil {
		err = errors.Join(d.CommitMark.Sync(), d.CommitMark.file.Close())
	}
	return errors.Join(err, d.lock.Close())
}

// MakeDurably creates path and its missing parents so that they survive power loss.
func MakeDurably(files vfs.FS, path string) error {
	_, err := files.Stat(path)
	parent := files.PathDir(path)
	if !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := MakeDurably(files, parent); err != nil {
		return err
	}
	if err := files.MkdirAll(path, 0o750); err != nil {
		return err
	}
	return SyncDir(files, parent)
}

// SyncDir makes the creation and removal of a directory's files durable.
func SyncDir(files vfs.FS, path string) error {
	dir, err := files.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

type logger struct{ log *slog.Logger }

func (l logger) Infof(format string, args ...any) { l.log.Debug(fmt.Sprintf(format, args...)) }
func (l logger) Errorf(format string, args ...any) {
	l.log.Error("Pebble reports a failure", "error", fmt.Sprintf(format, args...))
}

// Fatalf panics. Pebble calls it after a failed write, and would report that write as a success if Fatalf
// returned.
func (l logger) Fatalf(format string, args ...any) {
	panic("storage failed: " + fmt.Sprintf(format, args...))
}
