package harness

import (
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// SyncGate is a filesystem on which a test can block one sync of Pebble's write-ahead log or of a table.
type SyncGate struct {
	vfs.FS
	mu sync.Mutex
	// The next sync of a file whose name ends in suffix closes reached, and then waits for release. reached
	// is nil while no sync is to be blocked.
	suffix           string
	reached, release chan struct{}
}

// NewSyncGate wraps files. It blocks nothing until Hold or HoldTable is called.
func NewSyncGate(files vfs.FS) *SyncGate {
	g := &SyncGate{}
	g.FS = errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind != errorfs.OpFileSyncData && op.Kind != errorfs.OpFileSync {
			return nil
		}
		var reached, release chan struct{}
		g.mu.Lock()
		if strings.HasSuffix(op.Path, g.suffix) {
			reached, release = g.reached, g.release
			g.reached = nil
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

// Hold blocks the next sync of the write-ahead log, before the sync takes effect, until release is called.
// reached is closed once that sync is waiting.
func (g *SyncGate) Hold() (reached <-chan struct{}, release func()) { return g.hold(".log") }

// HoldTable is like Hold, but blocks the next sync of a table.
func (g *SyncGate) HoldTable() (reached <-chan struct{}, release func()) { return g.hold(".sst") }

func (g *SyncGate) hold(suffix string) (reached <-chan struct{}, release func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	released := make(chan struct{})
	g.suffix = suffix
	g.reached = make(chan struct{})
	g.release = released
	return g.reached, sync.OnceFunc(func() { close(released) })
}
