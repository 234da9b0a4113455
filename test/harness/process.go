// Package harness runs a real ZooKeeper and real Daybook processes on loopback, for tests and benchmarks.
// Whatever it starts ends with the test, except SharedZooKeeper's server. To run servers inside the test's own
// process, where their calls can be intercepted, use package inproc.
//
// Start with cluster.go, which builds and runs `bookie` and `ledgerctl`. zookeeper.go and ensemble.go run
// ZooKeeper, and process.go has child processes, ports and waiting. Faults come from proxy.go (the network)
// and syncgate.go (the disk). Programs and jars are built or fetched once, into .cache.
package harness

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// Patience is how long Await and Receive wait before they fail the test. It is generous, which costs nothing:
// a wait ends as soon as its condition holds.
const Patience = 60 * time.Second

// Context returns a context that ends with the test, or after three times Patience if the test hangs.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*Patience)
	t.Cleanup(cancel)
	return ctx
}

// Await polls until condition holds, and fails the test after Patience. what describes the condition.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	poll := time.NewTicker(5 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(Patience); !condition(); <-poll.C {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// Receive waits for a channel's next value, or for it to close.
func Receive[T any](t testing.TB, what string, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-time.After(Patience):
		require.FailNow(t, "gave up waiting for "+what)
	}
	return value
}

// RandomBytes returns n pseudo-random bytes, which are the same for the same seed.
func RandomBytes(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // never fails
	return data
}

// Root is the directory of the source tree.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// WriteFile replaces a file atomically, so that a running server never reads half of it. It returns path.
func WriteFile(t testing.TB, path, content string) string {
	require.NoError(t, os.WriteFile(path+".new", []byte(content), 0o600))
	require.NoError(t, os.Rename(path+".new", path))
	return path
}

// ReadFile reads a file that must exist.
func ReadFile(t testing.TB, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// CopyDir returns a copy of a directory, which lasts as long as the test.
func CopyDir(t testing.TB, dir string) string {
	copied := t.TempDir()
	require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

func cacheDir(t testing.TB, name string) string {
	dir := filepath.Join(Root(), ".cache", name)
	require.NoError(t, os.MkdirAll(dir, 0o750))
	return dir
}

// Address reserves a loopback address until the test ends, so that a server can restart on it. A lock file
// keeps other test processes off the port, and the port is below the range that the kernel hands out.
func Address(t testing.TB) string {
	for range 1000 {
		port := fmt.Sprint(12000 + rand.IntN(8000))
		lock := flock.New(filepath.Join(cacheDir(t, "ports"), port))
		if locked, err := lock.TryLock(); err != nil || !locked {
			continue
		}
		t.Cleanup(func() { _ = lock.Unlock() })
		if listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:"+port); err == nil {
			require.NoError(t, listener.Close())
			return "127.0.0.1:" + port
		}
	}
	require.FailNow(t, "no free port")
	return ""
}

// Process is a running or ended child process, with its output.
type Process struct {
	Cmd    *exec.Cmd
	exited chan struct{}
	err    error
	// peak is the highest resident memory seen so far, in bytes.
	peak atomic.Int64

	mu     sync.Mutex
	output bytes.Buffer
}

// Start starts cmd, and kills it when the test ends. Standard output and standard error are collected for
// Output, unless cmd sends them elsewhere. A failed test logs them.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	p := &Process{Cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = p
	}
	if cmd.Stderr == nil {
		cmd.Stderr = p
	}
	cmd.WaitDelay = cmp.Or(cmd.WaitDelay, time.Second)
	dieWithParent(cmd)
	require.NoError(t, cmd.Start())
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	go p.watchMemory()
	t.Cleanup(func() {
		p.Kill()
		if output := p.Output(); t.Failed() && output != "" {
			t.Logf("%v printed:\n%.8000s", cmd.Args, output)
		}
	})
	return p
}

func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output is what the process has printed so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// AwaitOutput waits until the process has printed text.
func (p *Process) AwaitOutput(t testing.TB, text string) {
	t.Helper()
	Await(t, "a process prints "+text, func() bool { return p.Exited() || strings.Contains(p.Output(), text) })
	require.Contains(t, p.Output(), text)
}

// Wait waits for the process to end, for up to three times Patience. It returns nil for exit status 0.
func (p *Process) Wait() error {
	select {
	case <-p.exited:
		return p.err
	case <-time.After(3 * Patience):
		return errors.New("the process did not end")
	}
}

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	_ = p.Cmd.Process.Kill()
	<-p.exited
}

// PeakResident returns the most resident memory that the process was seen to hold, in bytes. It is 0 on
// systems other than Linux.
func (p *Process) PeakResident() int64 { return p.peak.Load() }

// CPUTime returns the processor time that the running process has used. It is 0 on systems other than Linux.
func (p *Process) CPUTime() time.Duration { return cpuTime(p.Cmd.Process.Pid) }

// watchMemory samples the process's peak memory while it runs. The figure that the kernel reports at exit is
// of no use, because it includes the parent's memory at the fork.
func (p *Process) watchMemory() {
	for {
		select {
		case <-p.exited:
			return
		case <-time.After(50 * time.Millisecond):
			p.peak.Store(max(p.peak.Load(), peakResident(p.Cmd.Process.Pid)))
		}
	}
}
