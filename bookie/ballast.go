package bookie

import (
	"errors"
	"runtime"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// An empty bookie has a ballast of ballastStep, and gets another for each storedPerStep that it stores.
const (
	ballastStep   = 32 << 20
	storedPerStep = 128 << 20
)

// ballast is a file that holds part of the disk reserve, so that no other program can use that space. If the
// disk fills up all the same, removing the file makes room for fences and deletions. A bookie that holds little needs
// little room for them, so the file grows with the bookie's data, up to half of the reserve.
type ballast struct {
	files vfs.FS
	path  string
	limit uint64

	mu sync.Mutex
	// held is the size of the file while that exists with its space allocated, and otherwise 0.
	held uint64
}

func newBallast(config Config) *ballast {
	return &ballast{files: config.FS, path: config.FS.PathJoin(config.Dir, pebbledir.BallastName), limit: config.DiskReserve / 2}
}

func (b *ballast) bytes() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.held
}

// take creates or enlarges the file, for a bookie that has stored so much, if it can. It does nothing on systems other
// than Linux, because Pebble cannot preallocate space on them.
func (b *ballast) take(stored uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	size := min(ballastStep*(1+stored/storedPerStep), b.limit)
	if b.held >= size || runtime.GOOS != "linux" {
		return
	}
	if file, err := b.files.OpenReadWrite(b.path, vfs.WriteCategoryUnspecified); err == nil {
		if errors.Join(file.Preallocate(0, int64(size)), file.Close()) == nil {
			b.held = size
		}
	}
}

func (b *ballast) drop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held = 0
	_ = b.files.Remove(b.path)
}
