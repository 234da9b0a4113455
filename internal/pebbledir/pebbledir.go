// Package pebbledir opens a directory that holds a Pebble store and its
// marks, the way both the bookie and the embedded metadata store need it.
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
	// BallastName is a file that only holds space.
	BallastName = "ballast"
)

// ErrInUse means that the directory is locked.
var ErrInUse = errors.New("directory is in use by another process; stop that one or choose another directory")

// Dir is an open, locked directory.
type Dir struct {
	DB       *pebble.DB
	Mark     *Mark
	manifest *manifestGuard
	lock     *pebble.Lock
}

// Open creates the directory if need be. It sets the options that safety
// depends on; options.FS must be set.
func Open(path string, options *pebble.Options, log *slog.Logger) (*Dir, error) {
	dir, err := open(path, options, log)
	if err != nil {
		return nil, Explain(path, err)
	}
	return dir, nil
}

func open(path string, options *pebble.Options, log *slog.Logger) (*Dir, error) {
	if err := makeDurably(options.FS, path); err != nil {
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
	// Pinned, so that upgrading Pebble never changes the stored format by itself.
	options.FormatMajorVersion = pebble.FormatValueSeparation
	options.Logger = logger{log}
	options.AddEventListener(pebble.EventListener{
		// The default exits. The read that hit the damage gets an error instead.
		DataCorruption: func(info pebble.DataCorruptionInfo) {
			log.Error("damaged file", "path", info.Path, "error", info.Details)
		},
		BackgroundError: func(err error) {
			paced.noteFailure()
			log.Error("background storage work failed", "error", err)
		},
	})
	// The mark's file comes first, so that no crash leaves a store without one.
	mark, err := openMark(options.FS, path)
	if err != nil {
		return nil, errors.Join(err, manifest.mark.Close(), lock.Close())
	}
	db, err := openUnlessStuck(options.FS.PathJoin(path, StoreName), options)
	if err != nil {
		return nil, errors.Join(err, mark.file.Close(), manifest.mark.Close(), lock.Close())
	}
	return &Dir{DB: db, Mark: mark, manifest: manifest, lock: lock}, nil
}

// Close syncs the mark and releases the directory.
func (d *Dir) Close() error {
	return errors.Join(d.DB.Close(), d.Mark.Sync(), d.Mark.file.Close(), d.manifest.mark.Close(), d.lock.Close())
}

// makeDurably creates path and its missing parents so that they survive power loss.
func makeDurably(files vfs.FS, path string) error {
	_, err := files.Stat(path)
	parent := files.PathDir(path)
	if !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := makeDurably(files, parent); err != nil {
		return err
	}
	if err := files.MkdirAll(path, 0o750); err != nil {
		return err
	}
	return syncDir(files, parent)
}

func syncDir(files vfs.FS, path string) error {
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

// Fatalf must not return: Pebble would report the failed write as a success.
func (l logger) Fatalf(format string, args ...any) {
	panic("storage failed: " + fmt.Sprintf(format, args...))
}
