package e2e

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

// refuses runs commands that must fail, each with its cause.
func refuses(t *testing.T, ctl harness.Ledgerctl, causes map[string]string) {
	t.Helper()
	for command, cause := range causes {
		require.Contains(t, ctl.Fail("x", strings.Fields(command)...), cause, command)
	}
}

// run is for commands without input, or spaces in their arguments.
func run(ctl harness.Ledgerctl, command string) string {
	ctl.T.Helper()
	return ctl.Run("", strings.Fields(command)...)
}

func TestSegmentChanges(t *testing.T) {
	_, ctl := standalone(t)
	ctl.Run("0123", "segment", "put", "a/target", "-", "--epoch", "5", "--retention-age", "7d", "--retention-size", "1GiB")
	ctl.Run("456", "segment", "put", "a/source", "-")
	ctl.Run("", "segment", "put", "b", "-")
	require.Regexp(t, `retention size +1073741824 bytes \(1.0 GiB\)\nretention age +1w\n`, run(ctl, "segment info a/target"))
	refuses(t, ctl, map[string]string{
		"segment concat a/target a/source":          "seal it before",
		"segment concat a/target missing":           `"missing": not found`,
		"segment truncate a/target 5":               "past its length, 4",
		"segment truncate a/target 0.5":             "not a size",
		"segment append a/target - --offset 3":      "goes at 4, not 3",
		"segment concat a/target nothing --epoch 9": "not found",
		"segment truncate a/target x":               "not a size",
		"segment rm a/target --epoch 4":             "not the owner",
		"segment put c - --retention-age soon":      "not a duration",
		"segment put c - --pool fast":               `has 0 in pool "fast"`,
	})
	require.Empty(t, run(ctl, "segment seal a/source"))
	refuses(t, ctl, map[string]string{"segment append a/source -": "sealed", "segment concat a/target a/source --offset 3": "goes at 4, not 3"})
	require.Regexp(t, `^NAME.*\na/source +3 +0 +2 +true\na/target +4 +0 +5 +false\n$`, run(ctl, "segment ls a/"))

	require.JSONEq(t, `{"name": "a/target", "epoch": 5}`, run(ctl, "segment concat a/target a/source --offset 4 --json"))
	for _, command := range []string{"segment truncate a/target 2", "segment seal a/target", "segment unseal a/target", "segment rm b"} {
		run(ctl, command)
	}
	ctl.Run("7", "segment", "append", "a/target", "-", "--epoch", "5")
	require.Equal(t, "234567", run(ctl, "segment cat a/target"))
	refuses(t, ctl, map[string]string{"segment cat a/target --offset 1": "it starts at 2", "segment rm b": "not found"})
	var listed []segmentInfo
	ctl.JSON(&listed, "segment", "ls")
	require.Equal(t, []segmentInfo{{Length: 8, StartOffset: new(int64(2)), Epoch: 5, Sealed: new(bool)}}, listed)
	require.JSONEq(t, "[]", run(ctl, "segment ls c --json"))
}

func TestSegmentAttributes(t *testing.T) {
	_, ctl := standalone(t)
	run(ctl, "segment put s - --attr a=1,2=3 --attr b=")
	run(ctl, "segment attr set s c=3 d=4 --if b= --if-absent c")
	run(ctl, "segment attr rm s b d")
	refuses(t, ctl, map[string]string{
		"segment attr set s e=5 --if c=4":      "not as expected",
		"segment attr set s e=5 --if-absent c": "not as expected",
		"segment attr set s e":                 "KEY=VALUE",
		"segment attr get s e":                 `no attribute "e"`,
	})
	run(ctl, "segment attr set s c=\xff")
	require.Equal(t, "1,2=3\n", run(ctl, "segment attr get s a"))
	require.JSONEq(t, `{"a": "1,2=3", "c": {"base64": "/w=="}}`, run(ctl, "segment attr ls s --json"))
}

func TestCatFollowsUntilTheSeal(t *testing.T) {
	_, ctl := standalone(t)
	ctl.Run("ab", "segment", "put", "s", "-")
	follower := harness.Start(t, ctl.Command("segment", "cat", "s", "--follow", "--offset", "1"))
	follower.AwaitOutput(t, "b")
	ctl.Run("cd", "segment", "append", "s", "-")
	follower.AwaitOutput(t, "bcd")
	require.Equal(t, "abc", run(ctl, "segment cat s --follow --length 3"))
	run(ctl, "segment seal s")
	require.NoError(t, follower.Wait())
	require.Equal(t, "bcd", follower.Output())
}

func TestShellCompletion(t *testing.T) {
	_, ctl := standalone(t)
	for _, command := range []string{"segment put alpha -", "segment put a\x1b -", "segment put beta -", "log append audit"} {
		run(ctl, command)
	}
	require.Contains(t, run(ctl, "completion bash"), "__start_ledgerctl")
	for typed, want := range map[string]string{
		"segment cat a": "alpha\n:4\n", "segment concat alpha b": "beta\n:4\n", "segment attr get b": "beta\n:4\n",
		"log read a": "audit\n:4\n", "segment append alpha a": ":0\n", "segment truncate alpha a": ":4\n",
	} {
		offered, err := harness.Command(t, "ledgerctl", strings.Fields("__complete --server "+ctl.Servers+" "+typed)...).Output()
		require.NoError(t, err)
		require.Equal(t, want, string(offered), typed)
	}
}

func TestSegmentOnALostDiskCanBeRemoved(t *testing.T) {
	t.Parallel()
	bookie := startOn(t, rand.Text(), nil)[0]
	ctl := bookie.Ledgerctl(t)
	ctl.Run("abc", "segment", "put", "s", "-", "--quorum", "1/1/1")
	bookie.Kill()
	require.NoError(t, os.RemoveAll(bookie.Dir))
	bookie.Launch(t, "--new-disk")
	harness.AwaitServing(t, bookie)
	refuses(t, ctl, map[string]string{"segment cat s": "lost its state"})
	require.Regexp(t, `s +unknown`, run(ctl, "segment ls"))
	run(ctl, "segment rm s")
	harness.Await(t, "its ledger is gone", func() bool { return len(ledgersOf(ctl)) == 0 })
}
