package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

// front is the server through which a test of restores talks to its cluster.
type front struct {
	*harness.Bookie
	t             *testing.T
	ctl           harness.Ledgerctl
	broker, probe string
}

func newFront(t *testing.T, command string, args ...string) *front {
	f := &front{t: t, broker: harness.Address(t), probe: harness.Address(t)}
	f.Bookie = harness.NewBookie(t, command, append(args, "--kafka", f.broker, "--http", f.probe)...)
	f.ctl = f.Ledgerctl(t)
	return f
}

// requireHalted checks that readers, writers and /readyz are told the reason, and the command that mends it.
func (f *front) requireHalted(reason string) {
	f.t.Helper()
	harness.AwaitHalted(f.t, f.Bookie)
	status, body := httpGet(f.t, "http://"+f.probe+"/readyz")
	require.Equal(f.t, http.StatusServiceUnavailable, status, body)
	answers := []string{body}
	for _, command := range []string{"segment cat any", "segment put any -", "log read any", "cluster status"} {
		answers = append(answers, f.ctl.Fail("", append(strings.Fields(command), "--patience", "1ms")...))
	}
	for _, answer := range answers {
		require.Contains(f.t, answer, reason)
		require.Contains(f.t, answer, "`ledgerctl metadata restore`")
		require.NotContains(f.t, answer, "bookie standalone")
	}
}

// confirm checks that a restore is reported until it is confirmed.
func (f *front) confirm() {
	status, body := httpGet(f.t, "http://"+f.probe+"/readyz")
	require.Equal(f.t, http.StatusOK, status, body)
	require.Contains(f.t, run(f.ctl, "cluster status --json"), `"restore_unconfirmed": true`)
	run(f.ctl, "metadata confirm")
	require.Contains(f.t, run(f.ctl, "cluster status --json"), `"restore_unconfirmed": false`)
}

// changes makes one change of each kind to the metadata, and checks that a restore brings them all back. A
// test calls prepareChanges, copies the metadata, calls apply, loses the metadata, restores it, and calls
// check.
type changes struct {
	*front
	// round is in every name and setting, so that one cluster can go through several restores.
	round  int
	client *tier2.Client
	// fenced is the handle of a segment's owner before apply, and owner that of the owner who takes over in
	// apply.
	fenced, owner tier2.Handle
}

// name replaces each @ with a prefix that is this round's own.
func (c *changes) name(text string) string {
	return strings.ReplaceAll(text, "@", fmt.Sprint("r", c.round, "-"))
}

func (c *changes) run(command string) string {
	c.t.Helper()
	return run(c.ctl, c.name(command))
}

func prepareChanges(f *front, round int) *changes {
	c, ctx := &changes{front: f, round: round, client: dial(f.t, f.Bookie)}, harness.Context(f.t)
	for _, name := range []string{"target", "source", "truncated", "sealed", "deleted", "grown"} {
		c.ctl.Run(name, "segment", "put", c.name("@"+name), "-", "--attr", "old=1")
	}
	for _, name := range []string{"@truncated", "@deleted"} {
		c.ctl.Run("one\ntwo\n", "log", "append", c.name(name))
	}
	var err error
	c.fenced, err = c.client.Create(ctx, c.name("@owned"), tier2.CreateOptions{})
	require.NoError(c.t, err)
	require.NoError(c.t, c.client.Write(ctx, c.fenced, 0, []byte("first")))
	useTopic(c.t, c.broker, c.name("@early"), c.name("@group"), 2)
	return c
}

func (c *changes) createdBytes() string { return string(harness.RandomBytes(byte(c.round), 3<<20)) }

func (c *changes) apply() {
	c.ctl.Run(c.createdBytes(), "segment", "put", c.name("@created"), "-", "--rollover-size", "1MiB")
	c.ctl.Run(" longer", "segment", "append", c.name("@grown"), "-")
	c.ctl.Run("new\n", "log", "append", c.name("@created"))
	c.ctl.Run("three\n", "log", "append", c.name("@truncated"))
	for _, command := range []string{
		"segment seal @source", "segment concat @target @source", "segment truncate @truncated 5", "segment seal @sealed", "segment rm @deleted",
		"segment attr set @grown new=2", "segment attr rm @grown old", "log truncate @truncated 1", "log rm @deleted",
		fmt.Sprintf("config set repair-delay %dh", c.round),
	} {
		c.run(command)
	}
	ctx := harness.Context(c.t)
	var err error
	c.owner, err = c.client.OpenWrite(ctx, c.name("@owned"), 9)
	require.NoError(c.t, err)
	require.NoError(c.t, c.client.Write(ctx, c.owner, 5, []byte(" second")))
	useTopic(c.t, c.broker, c.name("@early"), c.name("@group"), 1)
	useTopic(c.t, c.broker, c.name("@late"), c.name("@group"), 2)
	kafka := harness.KafkaClient(c.t, []string{c.broker})
	defer kafka.Close()
	require.NoError(c.t, kadm.NewClient(kafka).CommitAllOffsets(ctx, c.name("@group"), kadm.Offsets{c.name("@early"): {0: {At: 3}}}))
}

// check writes before it reads, since a ledger id that is handed out again would show as another segment's bytes.
func (c *changes) check() {
	t, ctx := c.t, harness.Context(c.t)
	c.ctl.Run("afterwards", "segment", "put", c.name("@afterwards"), "-")
	_, err := c.client.Append(ctx, c.fenced, []byte(" stale"))
	require.ErrorIs(t, err, tier2.ErrNotOwner)
	require.NoError(t, c.client.Write(ctx, c.owner, 12, []byte(" third")), "a handle outlives the restore")
	require.EqualValues(t, 9, infoOf(c.ctl, c.name("@owned")).Epoch)

	require.True(t, c.createdBytes() == c.run("segment cat @created"))
	for command, want := range map[string]string{
		"segment cat @afterwards": "afterwards", "segment cat @owned": "first second third", "segment cat @grown": "grown longer",
		"segment cat @target": "targetsource", "segment cat @truncated": "ated", "segment cat @sealed": "sealed",
		"log read @created": "new\n", "log read @truncated": "two\nthree\n", "config get repair-delay": fmt.Sprint(c.round, "h\n"),
	} {
		require.Equal(t, want, c.run(command), command)
	}
	require.JSONEq(t, `{"new": "2"}`, c.run("segment attr ls @grown --json"))
	require.True(t, *infoOf(c.ctl, c.name("@sealed")).Sealed)
	for _, command := range []string{"segment info @source", "segment info @deleted", "log info @deleted"} {
		require.Contains(t, c.ctl.Fail("", strings.Fields(c.name(command))...), "not found", command)
	}

	brokers := []string{c.broker}
	useTopic(t, c.broker, c.name("@late"), c.name("@other"), 1)
	require.Equal(t, []string{"0", "1", "0"}, harness.ReadTopic(t, brokers, c.name("@early"), 3))
	require.Equal(t, []string{"0", "1", "0"}, harness.ReadTopic(t, brokers, c.name("@late"), 3))
	require.EqualValues(t, 3, harness.CommittedOffset(t, brokers, c.name("@group"), c.name("@early")))
	require.EqualValues(t, 1, harness.CommittedOffset(t, brokers, c.name("@group"), c.name("@late")))
}
