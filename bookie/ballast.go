package bookie

import (
	"errors"
	"runtime"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// ballast is a file that holds half of the disk reserve, so that no other program can use that space. If the
// disk fills up all the same, removing the file makes room for fences and deletions.
type ballast struct {
	files vfs.FS
	path  string
	size  uint64

	mu sync.Mutex
	// held is set while the file exists with its space allocated.
	held bool
}

func newBallast(config Config) *ballast {
	return &ballast{files: config.FS, path: config.FS.PathJoin(config.Dir, pebbledir.BallastName), size: config.DiskReserve / 2}
}

func (b *ballast) bytes() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held {
		return b.size
	}
	return 0
}

// take creates the file if it can. It does nothing on systems other than Linux, because Pebble cannot
// preallocate space on them.
func (b *ballast) take() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held || runtime.GOOS != "linux" {
		return
	}
	if file, err := b.files.Create(b.path, vfs.WriteCategoryUnspecified); err == nil {
		b.held = errors.Join(file.Preallocate(0, int64(b.size)), file.Close()) == nil
	}
}

func (b *ballast) drop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held = false
	_ = b.files.Remove(b.path)
}
