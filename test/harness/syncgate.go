package harness

import (
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// SyncGate is a filesystem on which syncs of Pebble's write-ahead log can be held up.
type SyncGate struct {
	vfs.FS
	mu               sync.Mutex
	reached, release chan struct{}
}

// NewSyncGate starts open.
func NewSyncGate(files vfs.FS) *SyncGate {
	g := &SyncGate{}
	g.FS = errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind != errorfs.OpFileSyncData || !strings.HasSuffix(op.Path, ".log") {
			return nil
		}
		g.mu.Lock()
		reached, release := g.reached, g.release
		g.reached = nil
		g.mu.Unlock()
		if reached != nil {
			close(reached)
			<-release
		}
		return nil
	}))
	return g
}

// Hold stops the next sync, before it takes effect, until release is called.
func (g *SyncGate) Hold() (reached <-chan struct{}, release func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	released := make(chan struct{})
	g.reached, g.release = make(chan struct{}), released
	return g.reached, sync.OnceFunc(func() { close(released) })
}
