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

// shared is what the tests of one package share.
var shared struct {
	sync.Mutex
	zooKeeper *ZooKeeper
	cleanups  []func()
}

// packageScope is a testing.TB whose cleanups run when Main ends, so that what is started with it outlives
// the test that started it.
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

// SharedZooKeeper returns the one server that all tests of a package share, and starts it on the first call.
// The package's TestMain must call Main, which stops it.
func SharedZooKeeper(t testing.TB) *ZooKeeper {
	shared.Lock()
	defer shared.Unlock()
	if shared.zooKeeper == nil {
		shared.zooKeeper = StartZooKeeper(packageScope{t})
	}
	return shared.zooKeeper
}

// Main is a package's TestMain. It runs the tests, stops what they shared, and fails if a goroutine has
// leaked.
func Main(m *testing.M) {
	code := m.Run()
	for _, cleanup := range slices.Backward(shared.cleanups) {
		cleanup()
	}
	// Some goroutines end only after a timeout, which is longer than one goleak.Find waits.
	err := goleak.Find()
	for deadline := time.Now().Add(Patience / 4); err != nil && code == 0; err = goleak.Find() {
		if time.Now().After(deadline) {
			log.Fatal(err)
		}
	}
}
