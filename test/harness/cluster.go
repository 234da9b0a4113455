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
	"testing"

	"github.com/stretchr/testify/require"
)

// ReadyText is what a server prints once it serves.
const ReadyText = "Daybook is serving on"

var build struct {
	sync.Once
	output []byte
	err    error
}

// Command is `bookie` or `ledgerctl`, built from this tree as users build it.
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

// Bookie is a server process that can be killed and started again.
type Bookie struct {
	*Process
	Address, Dir string
	Args         []string
}

// NewBookie describes a server with an address and a directory of its own.
func NewBookie(t testing.TB, command string, args ...string) *Bookie {
	b := &Bookie{Address: Address(t), Dir: filepath.Join(t.TempDir(), "data")}
	b.Args = append([]string{command, "--dir", b.Dir, "--listen", b.Address, "--http", "", "--disk-reserve", "64MiB"}, args...)
	return b
}

// Launch starts the server, and does not wait for it.
func (b *Bookie) Launch(t testing.TB) { b.Process = Start(t, Command(t, "bookie", b.Args...)) }

// StartBookies starts servers all at once, and waits until each serves.
func StartBookies(t testing.TB, bookies ...*Bookie) {
	for _, b := range bookies {
		b.Launch(t)
	}
	for _, b := range bookies {
		b.AwaitOutput(t, ReadyText)
	}
}

// Cluster is ZooKeeper and `bookie serve` processes.
type Cluster struct {
	ZooKeeper *ZooKeeper
	Bookies   []*Bookie
}

// StartCluster lets n bookies race to initialise a new cluster.
func StartCluster(t testing.TB, n int, flags ...string) *Cluster {
	c := &Cluster{ZooKeeper: StartZooKeeper(t)}
	for range n {
		c.Bookies = append(c.Bookies, NewBookie(t, "serve", append([]string{"--metadata", c.ZooKeeper.URL("daybook")}, flags...)...))
	}
	StartBookies(t, c.Bookies...)
	return c
}

// Ledgerctl runs the command against the servers that it names.
type Ledgerctl struct {
	T       testing.TB
	Servers string
	// Flags come before every command's own.
	Flags []string
}

// Ledgerctl talks to this server first.
func (b *Bookie) Ledgerctl(t testing.TB) Ledgerctl { return Ledgerctl{T: t, Servers: b.Address} }

// Command is the command, not yet started.
func (l Ledgerctl) Command(args ...string) *exec.Cmd {
	return Command(l.T, "ledgerctl", slices.Concat([]string{"--server", l.Servers}, l.Flags, args)...)
}

// Try returns standard output, standard error and the exit status.
func (l Ledgerctl) Try(stdin io.Reader, args ...string) (stdout, stderr string, err error) {
	var out, errOut bytes.Buffer
	cmd := l.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &out, &errOut
	err = Start(l.T, cmd).Wait()
	return out.String(), errOut.String(), err
}

// Run returns the output of a command that must succeed without a word on standard error.
func (l Ledgerctl) Run(stdin string, args ...string) string {
	l.T.Helper()
	stdout, stderr, err := l.Try(strings.NewReader(stdin), args...)
	require.NoError(l.T, err, "%v: %s", args, stderr)
	require.Empty(l.T, stderr)
	return stdout
}

// Fail returns the error of a command that must fail without any output.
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
