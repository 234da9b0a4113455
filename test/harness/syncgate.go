package harness

import (
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// SyncGate is a filesystem on which a sync of Pebble's write-ahead log or of a table can be held up.
type SyncGate struct {
	vfs.FS
	mu               sync.Mutex
	suffix           string
	reached, release chan struct{}
}

// NewSyncGate starts open.
func NewSyncGate(files vfs.FS) *SyncGate {
	g := &SyncGate{}
	g.FS = errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind != errorfs.OpFileSyncData && op.Kind != errorfs.OpFileSync {
			return nil
		}
		var reached, release chan struct{}
		g.mu.Lock()
		if strings.HasSuffix(op.Path, g.suffix) {
			reached, release, g.reached = g.reached, g.release, nil
		}
		g.mu.Unlock()
		if reached != nil {
			close(reached)
			<-release
		}
		return nil
	}))
	return g
}

// Hold stops the log's next sync, before it takes effect, until release is called.
func (g *SyncGate) Hold() (reached <-chan struct{}, release func()) { return g.hold(".log") }

// HoldTable is Hold for the next table.
func (g *SyncGate) HoldTable() (reached <-chan struct{}, release func()) { return g.hold(".sst") }

func (g *SyncGate) hold(suffix string) (reached <-chan struct{}, release func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	released := make(chan struct{})
	g.suffix, g.reached, g.release = suffix, make(chan struct{}), released
	return g.reached, sync.OnceFunc(func() { close(released) })
}
