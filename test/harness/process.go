// Package harness runs a real ZooKeeper and real Daybook processes on loopback.
// Whatever it starts ends with the test.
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

// Patience bounds every wait for a condition. It is generous, since a wait ends
// as soon as its condition holds.
const Patience = 60 * time.Second

// Context ends with the test, or when the test has evidently hung.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*Patience)
	t.Cleanup(cancel)
	return ctx
}

// Await polls until condition holds.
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

// RandomBytes is the same for the same seed.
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

// WriteFile replaces a file at once, and returns its path.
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

// Address reserves a loopback address for the test, across restarts of whatever
// listens there. Its port is below those that the kernel hands out.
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

// Process is a child process.
type Process struct {
	Cmd    *exec.Cmd
	exited chan struct{}
	err    error
	peak   atomic.Int64

	mu     sync.Mutex
	output bytes.Buffer
}

// Start runs cmd, collecting whichever of its outputs are not set.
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

// Wait returns nil if the process ends by itself with status 0.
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

// PeakResident is the most memory that the process was seen to hold, in bytes.
// It is 0 where the system does not tell.
func (p *Process) PeakResident() int64 { return p.peak.Load() }

// watchMemory samples, as the figure reported at exit includes the parent's memory.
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
