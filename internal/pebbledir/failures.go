package pebbledir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// openingBytes is the free space that Open requires. Pebble panics if it has no room for a new write-ahead
	// log and manifest.
	openingBytes = 2 << 20
	// retryPause is how long flushes and compactions are delayed after Pebble's background work has failed.
	retryPause = time.Second
)

// uncleanStructure is Linux's EUCLEAN.
const uncleanStructure = syscall.Errno(117)

// signsOfDamage are the system errors which mean that a file is missing or its bytes are unreadable.
var signsOfDamage = []syscall.Errno{
	syscall.ENOENT, syscall.EISDIR, syscall.EIO, syscall.EBADMSG, syscall.ENODATA, syscall.EILSEQ, uncleanStructure,
}

// IsEnvironmental reports whether err is a system error that says nothing about the stored bytes, such as a
// lack of file descriptors or a mount that has timed out. Callers must not treat such an error as damage.
func IsEnvironmental(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && !slices.Contains(signsOfDamage, errno)
}

// Explain wraps an error from opening the directory at path with advice for the operator.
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
	case IsEnvironmental(err):
		advice = "the system has refused a call; mend that, and start again"
	case errors.Is(err, ErrDamaged), pebble.IsCorruptionError(err), errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.EIO),
		errors.Is(err, pebble.ErrDBDoesNotExist):
		advice = "files of its store are missing or damaged; put them back, or a copy of the whole directory. " +
			"Failing that, keep this directory, and start a cluster's bookie on an empty one: it joins once the others can refill it"
	default:
		advice = "its store cannot be read; keep the directory, and check that it is Daybook's and that no newer release has used it"
	}
	return fmt.Errorf("cannot open %s: %s (%w)", path, advice, err)
}

func checkRoom(files vfs.FS, path string) error {
	// An error is ignored, because not every file system reports its free space.
	if usage, err := files.GetDiskUsage(path); err == nil && usage.AvailBytes < openingBytes {
		return fmt.Errorf("%d bytes are free: %w", usage.AvailBytes, syscall.ENOSPC)
	}
	return nil
}

// openUnlessStuck calls pebble.Open, but gives up if the disk has no room to flush the write-ahead logs to a
// table. Pebble retries that flush for ever and cannot be cancelled. So the abandoned pebble.Open goes on in
// the background and keeps the store locked; if it succeeds after all, the store is closed.
//
// Unless it returns a store, it closes manifestMark, but only once Pebble can no longer write to that.
func openUnlessStuck(path string, options *pebble.Options, manifestMark io.Closer) (*pebble.DB, error) {
	const attempts = 3
	noRoom := make(chan error, attempts)
	options.AddEventListener(pebble.EventListener{FlushEnd: func(info pebble.FlushInfo) {
		if errors.Is(info.Err, syscall.ENOSPC) || errors.Is(info.Err, syscall.EDQUOT) {
			select {
			case noRoom <- info.Err:
			default:
			}
		}
	}})

	var db *pebble.DB
	ended := make(chan error, 1)
	go func() {
		var err error
		db, err = pebble.Open(path, options)
		ended <- err
	}()

	var stuck error
	for range attempts {
		select {
		case err := <-ended:
			if err != nil {
				return nil, errors.Join(err, manifestMark.Close())
			}
			return db, nil
		case stuck = <-noRoom:
		}
	}
	go func() {
		if <-ended == nil {
			_ = db.Close()
		}
		_ = manifestMark.Close()
	}()
	return nil, stuck
}

// pacedRetries is a file system that delays the creation of flush and compaction outputs after a failure.
// Pebble itself retries failed background work without any pause.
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
