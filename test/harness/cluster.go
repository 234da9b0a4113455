package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// A server prints ReadyText each time it begins to serve, and HaltedText each time it halts.
const (
	ReadyText  = "Daybook is serving on"
	HaltedText = "Daybook is halted on"
)

var build struct {
	sync.Once
	output []byte
	err    error
}

// Command returns the command `bookie` or `ledgerctl`, not yet started. The first call builds both from this
// tree, with a plain `go build` as users do.
func Command(t testing.TB, name string, args ...string) *exec.Cmd {
	dir := cacheDir(t, "bin")
	build.Do(func() {
		cmd := exec.CommandContext(context.Background(), "go", "build", "-o", dir, "./cmd/...")
		cmd.Dir = Root()
		build.output, build.err = cmd.CombinedOutput()
	})
	require.NoError(t, build.err, "%s", build.output)
	return exec.CommandContext(t.Context(), filepath.Join(dir, name), args...)
}

// Programs is a directory that holds one build of `bookie` and `ledgerctl`.
type Programs string

// ThisTree stands for the programs built from this source tree. Release returns those of the last release.
const ThisTree Programs = ""

// Command returns one of the two programs as a command, not yet started.
func (p Programs) Command(t testing.TB, name string, args ...string) *exec.Cmd {
	if p == ThisTree {
		return Command(t, name, args...)
	}
	return exec.CommandContext(t.Context(), filepath.Join(string(p), name), args...)
}

// Bookie is a server process that can be killed and started again.
type Bookie struct {
	*Process
	Address, Dir string
	Args         []string
	// Programs is the build that the next Launch runs.
	Programs Programs
}

// NewBookie returns a server with an address and a directory of its own, without starting it. command is
// "serve" or "standalone".
func NewBookie(t testing.TB, command string, args ...string) *Bookie {
	b := &Bookie{Address: Address(t), Dir: filepath.Join(t.TempDir(), "data")}
	b.Args = LastOfEach(append([]string{command, "--dir", b.Dir, "--listen", b.Address, "--http", "", "--disk-reserve", "64MiB"}, args...))
	return b
}

// LastOfEach keeps only the last occurrence of each "--flag value" pair. A test can thus override a flag by
// appending it, although the commands refuse a flag that is given twice.
func LastOfEach(args []string) (kept []string) {
	for i := 0; i < len(args); i++ {
		if strings.HasPrefix(args[i], "--") && slices.Contains(args[i+1:], args[i]) && !strings.HasPrefix(args[i+1], "--") {
			i++
		} else {
			kept = append(kept, args[i])
		}
	}
	return kept
}

// Launch starts the server without waiting for it to serve. flags are added to Args for this start only.
func (b *Bookie) Launch(t testing.TB, flags ...string) {
	b.Process = Start(t, b.Programs.Command(t, "bookie", LastOfEach(slices.Concat(b.Args, flags))...))
}

// Stop sends SIGTERM, and waits for a clean exit.
func (b *Bookie) Stop(t testing.TB) {
	t.Helper()
	require.NoError(t, b.Cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, b.Wait())
}

// IsServing reports whether the server has begun to serve, and has not halted since.
func (b *Bookie) IsServing() bool {
	output := b.Output()
	return strings.LastIndex(output, ReadyText) > strings.LastIndex(output, HaltedText)
}

// AwaitHalted waits until each server is halted, as it is after it finds the metadata lost or rolled back.
func AwaitHalted(t testing.TB, bookies ...*Bookie) {
	t.Helper()
	for _, b := range bookies {
		Await(t, "a server halts", func() bool { return b.Exited() || strings.Contains(b.Output(), HaltedText) && !b.IsServing() })
		require.False(t, b.Exited(), "a halted server must stay up")
	}
}

// AwaitServing waits until each server serves. Unlike a wait for ReadyText, it also works after a halt and a
// restore.
func AwaitServing(t testing.TB, bookies ...*Bookie) {
	t.Helper()
	for _, b := range bookies {
		Await(t, "a server serves", func() bool { return b.Exited() || b.IsServing() })
		require.False(t, b.Exited(), "a server has exited")
	}
}

// StartBookies starts servers all at once, and waits until each serves.
func StartBookies(t testing.TB, bookies ...*Bookie) {
	for _, b := range bookies {
		b.Launch(t)
	}
	for _, b := range bookies {
		b.AwaitOutput(t, ReadyText)
	}
}

// Cluster is one ZooKeeper server and some `bookie serve` processes.
type Cluster struct {
	ZooKeeper *ZooKeeper
	Bookies   []*Bookie
}

// StartCluster starts ZooKeeper and n bookies. The bookies start together, and so race to initialise the
// cluster.
func StartCluster(t testing.TB, n int, flags ...string) *Cluster {
	c := &Cluster{ZooKeeper: StartZooKeeper(t)}
	for range n {
		c.Bookies = append(c.Bookies, NewBookie(t, "serve", append([]string{"--metadata", c.ZooKeeper.URL("daybook")}, flags...)...))
	}
	StartBookies(t, c.Bookies...)
	return c
}

// Ledgerctl runs `ledgerctl` against Servers, which is a list of addresses with commas.
type Ledgerctl struct {
	T       testing.TB
	Servers string
	// Flags are passed to every command, before the command's own arguments.
	Flags    []string
	Programs Programs
}

// Ledgerctl returns a Ledgerctl that connects to this server.
func (b *Bookie) Ledgerctl(t testing.TB) Ledgerctl { return Ledgerctl{T: t, Servers: b.Address} }

// Command returns `ledgerctl` with args, not yet started.
func (l Ledgerctl) Command(args ...string) *exec.Cmd {
	return l.Programs.Command(l.T, "ledgerctl", slices.Concat([]string{"--server", l.Servers}, l.Flags, args)...)
}

// Try runs a command that may fail. It returns standard output, standard error and the exit status.
func (l Ledgerctl) Try(stdin io.Reader, args ...string) (stdout, stderr string, err error) {
	var out, errOut bytes.Buffer
	cmd := l.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &out, &errOut
	// Copying the end of a large output can take seconds after the process has exited, as the buffer grows.
	// That is longer than the delay that Start would set.
	cmd.WaitDelay = Patience
	err = Start(l.T, cmd).Wait()
	return out.String(), errOut.String(), err
}

// Run runs a command that must succeed and print nothing to standard error. It returns standard output.
func (l Ledgerctl) Run(stdin string, args ...string) string {
	l.T.Helper()
	stdout, stderr, err := l.Try(strings.NewReader(stdin), args...)
	require.NoError(l.T, err, "%v: %s", args, stderr)
	require.Empty(l.T, stderr)
	return stdout
}

// Fail runs a command that must exit with status 1 and print nothing to standard output. It returns standard
// error.
func (l Ledgerctl) Fail(stdin string, args ...string) string {
	l.T.Helper()
	stdout, stderr, err := l.Try(strings.NewReader(stdin), args...)
	require.EqualError(l.T, err, "exit status 1", "%v: %s", args, stderr)
	require.Empty(l.T, stdout)
	return stderr
}

// JSON runs a command with --json and decodes its output into value.
func (l Ledgerctl) JSON(value any, args ...string) {
	l.T.Helper()
	require.NoError(l.T, json.Unmarshal([]byte(l.Run("", append(args, "--json")...)), value))
}

// Restore runs `metadata restore`, which must succeed, and returns its report. The restore goes ahead as soon
// as enough bookies have answered, without waiting for the rest.
func (l Ledgerctl) Restore(args ...string) string {
	l.T.Helper()
	report, progress, err := l.Try(nil, append([]string{"metadata", "restore", "--settle", "0", "--wait", Patience.String()}, args...)...)
	require.NoError(l.T, err, progress+report)
	return report
}
