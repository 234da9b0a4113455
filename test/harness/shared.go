package harness

import (
	"context"
	"log"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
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

// Main runs a package's tests, ends what they shared, and fails if a goroutine is left.
func Main(m *testing.M) {
	code := m.Run()
	for _, cleanup := range slices.Backward(shared.cleanups) {
		cleanup()
	}
	// Each search waits a little, and some goroutines end only with a timeout.
	err := goleak.Find()
	for deadline := time.Now().Add(Patience / 4); err != nil && code == 0; err = goleak.Find() {
		if time.Now().After(deadline) {
			log.Fatal(err)
		}
	}
}
