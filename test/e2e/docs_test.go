package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

// codeBlocks are those of a page, in order.
func codeBlocks(t *testing.T, page string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)( *)```\\w+\n(.*?) *```").FindAllStringSubmatch(harness.ReadFile(t, filepath.Join(harness.Root(), page)), -1) {
		blocks = append(blocks, regexp.MustCompile("(?m)^"+match[1]).ReplaceAllString(match[2], ""))
	}
	return blocks
}

// shell runs a script that must succeed, with the built commands on its path.
func shell(t *testing.T, dir, script string, env ...string) string {
	cmd := exec.CommandContext(harness.Context(t), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(append(os.Environ(), "PATH="+filepath.Dir(harness.Command(t, "bookie").Path)+":"+os.Getenv("PATH")), env...)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestTheSecurityPageSecuresACluster(t *testing.T) {
	t.Parallel()
	dir, steps, zooKeeperCA := t.TempDir(), codeBlocks(t, "docs/security.md"), harness.NewCA(t)
	in := func(name string) string { return filepath.Join(dir, name) }
	shell(t, dir, steps[0])
	harness.WriteFile(t, in("identities.yaml"), steps[1])
	_, zooKeeper := harness.StartSecureZooKeeper(t, zooKeeperCA)
	own := zooKeeperCA.Issue("bookie")
	var bookies []*harness.Bookie
	for range 3 {
		bookie := harness.NewBookie(t, "serve", "--log-level", "debug", "--metadata", "zk://"+zooKeeper+"/daybook",
			"--metadata-tls-ca", own.CA, "--metadata-tls-cert", own.Cert, "--metadata-tls-key", own.Key,
			"--metadata-auth-file", harness.WriteFile(t, in("zookeeper.token"), "daybook:correct horse\n"))
		for i, word := range strings.Fields(steps[2]) {
			bookie.Args = append(bookie.Args, []string{word, in(word)}[i%2])
		}
		bookies = append(bookies, bookie)
	}
	harness.StartBookies(t, bookies...)
	require.Equal(t, "wrote 6 bytes to app/hello\n", shell(t, dir, steps[3], "DAYBOOK_SERVER="+bookies[0].Address))

	as := func(server int, token string) harness.Ledgerctl {
		return harness.Ledgerctl{T: t, Servers: bookies[server].Address, Flags: []string{"--tls-ca", in("ca.pem"), "--token-file", token}}
	}
	as(0, in("app.token")).Run("held\n", "segment", "append", "app/hello", "-", "--epoch", "9")
	as(1, in("app.token")).Run("forwarded\n", "segment", "append", "app/hello", "-", "--epoch", "9")
	require.Equal(t, "hello\nheld\nforwarded\n", run(as(2, in("ops.token")), "segment cat app/hello"))
	require.Equal(t, 3, statusOf(as(2, in("prometheus.token"))).WritableBookies)
	refuses(t, as(0, in("app.token")), map[string]string{
		"segment put shared/x -": "does not have `write` on", "log append other": "does not have `write` on", "ledger ls": "does not have `admin`",
	})
	require.Contains(t, as(0, "").Fail("", "bookie", "ls"), "Give --token-file")
	require.Contains(t, as(0, harness.WriteFile(t, in("wrong.token"), "a guess at the token")).Fail("", "log", "ls"), "no identity has this token")
	require.Contains(t, bookies[0].Ledgerctl(t).Fail("", "segment", "ls"), "--tls-ca if it uses TLS")

	secrets, err := filepath.Glob(in("*.token"))
	require.NoError(t, err)
	logged := bookies[0].Output() + bookies[1].Output() + bookies[2].Output()
	require.Contains(t, logged, "refused a call")
	for _, file := range secrets {
		secret := strings.TrimSpace(harness.ReadFile(t, file))
		require.NotContains(t, logged, secret[len(secret)-10:])
	}
}

// The environment moves the README's server off its usual ports and directory.
func TestTheReadmesFirstCommandsWork(t *testing.T) {
	t.Parallel()
	harness.Command(t, "bookie") // so that go run finds it compiled
	blocks, address, page := codeBlocks(t, "README.md"), harness.Address(t), harness.Address(t)
	env := []string{"DAYBOOK_LISTEN=" + address, "DAYBOOK_SERVER=" + address, "DAYBOOK_HTTP=" + page, "DAYBOOK_DIR=" + t.TempDir()}
	command := exec.CommandContext(t.Context(), "sh", "-ec", blocks[0])
	command.Dir, command.Env, command.SysProcAttr = harness.Root(), append(os.Environ(), env...), &syscall.SysProcAttr{Setpgid: true}
	// go run leaves its program behind if it is killed alone.
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	server := harness.Start(t, command)
	t.Cleanup(func() { _ = command.Cancel() })
	server.AwaitOutput(t, "Its status page is at http://"+page)
	require.Regexp(t, `^wrote 15 bytes to hello\nHello, Daybook\n1\n2\none\ntwo\nok `, shell(t, harness.Root(), blocks[1], env...))
	_, body := httpGet(t, "http://"+page)
	require.Contains(t, body, ">hello</a>")
}

func TestTheSampleConfigFileHasOnlyGoodSettings(t *testing.T) {
	t.Parallel()
	require.Regexp(t, `^bookie: unusable credentials: .*/no/such/ca`,
		refusal(t, "serve", "--config", filepath.Join(harness.Root(), "deploy", "bookie.yaml"), "--tls-ca", "/no/such/ca"))
}
