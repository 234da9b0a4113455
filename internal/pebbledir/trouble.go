package pebbledir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// openingBytes is what an open needs beside the room for a table of what is in the logs.
	openingBytes = 8 << 20
	// retryPause is the least time between a failure of Pebble's background work and its next table.
	retryPause = time.Second
)

// IsTrouble reports whether the system has refused a call for a reason that says nothing about
// the stored bytes, such as a lack of descriptors or memory. A file that is missing or unreadable is damage.
func IsTrouble(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && errno != syscall.ENOENT && errno != syscall.EIO && errno != syscall.EBADMSG
}

// Explain adds to a failure to open a directory what the operator can do about it.
func Explain(path string, err error) error {
	var advice string
	switch {
	case errors.Is(err, ErrInUse):
		return fmt.Errorf("%s: %w", path, err)
	case errors.Is(err, syscall.EROFS):
		advice = "it is on a read-only mount; mount that for writing, and see the system's log if the kernel has made it read-only"
	case errors.Is(err, fs.ErrPermission):
		advice = "this user may not write there; run the server as the directory's owner, or change the owner of all its files"
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		advice = "its disk is full; make room there, and delete none of Daybook's files for that"
	case errors.Is(err, syscall.ENOTDIR):
		advice = "a file is in the place of a directory; check --dir"
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		advice = "no more files can be opened; raise the limit of open files"
	case IsTrouble(err):
		advice = "the system has refused a call; mend that, and start again"
	case errors.Is(err, ErrDamaged), pebble.IsCorruptionError(err), errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.EIO):
		advice = "files of its store are missing or damaged; put them back, or a copy of the whole directory. Failing that, keep this directory, " +
			"and start a cluster's bookie on an empty one: it joins once the others can refill it"
	default:
		advice = "its store cannot be read; keep the directory, and check that it is Daybook's and that no newer release has used it"
	}
	return fmt.Errorf("cannot open %s: %s (%w)", path, advice, err)
}

// checkRoom refuses a disk on which Pebble could not finish opening. It would try for ever to write out its logs.
func checkRoom(files vfs.FS, path string, memTableBytes uint64) error {
	usage, err := files.GetDiskUsage(path)
	if err != nil {
		return nil //nolint:nilerr // not every file system can tell
	}
	var logBytes uint64
	store := files.PathJoin(path, StoreName)
	names, _ := files.List(store) // a new store has no directory yet
	for _, name := range names {
		if filepath.Ext(name) != ".log" {
			continue
		}
		if info, err := files.Stat(files.PathJoin(store, name)); err == nil {
			logBytes += uint64(info.Size())
		}
	}
	// Older logs are kept only to be used again.
	if needed := openingBytes + min(logBytes, 2*memTableBytes); usage.AvailBytes < needed {
		return fmt.Errorf("%d bytes are free, and opening needs %d: %w", usage.AvailBytes, needed, syscall.ENOSPC)
	}
	return nil
}

// pacedRetries delays Pebble's flushes and compactions after a failure, since it repeats them without a pause.
type pacedRetries struct {
	vfs.FS
	failedAt atomic.Pointer[time.Time]
}

func (p *pacedRetries) Unwrap() vfs.FS { return p.FS }

func (p *pacedRetries) noteFailure() { p.failedAt.Store(new(time.Now())) }

func (p *pacedRetries) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if at := p.failedAt.Load(); at != nil && (category == "pebble-memtable-flush" || category == "pebble-compaction") {
		<-time.After(time.Until(at.Add(retryPause)))
	}
	return p.FS.Create(name, category)
}
