package harness

import (
	"context"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

var shared struct {
	sync.Mutex
	zooKeeper *ZooKeeper
	cleanups  []func()
}

// packageScope makes what a test starts last until Main ends.
type packageScope struct{ testing.TB }

func (packageScope) Cleanup(do func())        { shared.cleanups = append(shared.cleanups, do) }
func (packageScope) Context() context.Context { return context.Background() }
func (packageScope) Failed() bool             { return false }

func (p packageScope) TempDir() string {
	dir, err := os.MkdirTemp("", "daybook-test-")
	require.NoError(p.TB, err)
	p.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// SharedZooKeeper is one server for the tests of a package whose TestMain is Main.
func SharedZooKeeper(t testing.TB) *ZooKeeper {
	shared.Lock()
	defer shared.Unlock()
	if shared.zooKeeper == nil {
		shared.zooKeeper = StartZooKeeper(packageScope{t})
	}
	return shared.zooKeeper
}

// Main runs a package's tests, and then ends what they shared.
func Main(m *testing.M) {
	m.Run()
	for _, cleanup := range slices.Backward(shared.cleanups) {
		cleanup()
	}
}
