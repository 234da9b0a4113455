package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

func standalone(t *testing.T, args ...string) (*harness.Bookie, harness.Ledgerctl) {
	t.Parallel()
	server := harness.NewBookie(t, "standalone", args...)
	harness.StartBookies(t, server)
	return server, server.Ledgerctl(t)
}

// refusal is what a server that must not start says.
func refusal(t *testing.T, args ...string) string {
	t.Helper()
	process := harness.Start(t, harness.Command(t, "bookie", harness.LastOfEach(args)...))
	require.EqualError(t, process.Wait(), "exit status 1")
	return process.Output()
}

func TestStandalonePrintsCommandsThatWork(t *testing.T) {
	server, ctl := standalone(t)
	server.AwaitOutput(t, "segment cat hello\n")
	_, commands, _ := strings.Cut(server.Output(), "another terminal:")
	output, err := exec.CommandContext(t.Context(), "sh", "-ec", commands).CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Equal(t, "wrote 15 bytes to hello\nHello, Daybook\n", string(output))

	require.NoError(t, server.Cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, server.Wait())
	harness.StartBookies(t, server)
	require.Equal(t, "closed", ledgersOf(ctl)[0].State, "a clean stop leaves nothing to recover")
}

func TestSegmentCommands(t *testing.T) {
	_, ctl := standalone(t)
	ctl.Run("", "segment", "put", "empty", "-")
	require.Empty(t, ctl.Run("", "segment", "cat", "empty"))
	ctl.Run("0123", "segment", "put", "s", "-", "--epoch", "5")
	ctl.Run("456", "segment", "append", "s", "-", "--epoch", "5", "--offset", "4")
	ctl.Run("789", "segment", "append", "s", "-", "--atomic")
	require.Equal(t, "234", ctl.Run("", "segment", "cat", "s", "--offset", "2", "--length", "3"))
	require.Equal(t, "89", ctl.Run("", "segment", "cat", "s", "--offset", "8", "--length", "1KiB"))
	require.Empty(t, ctl.Run("", "segment", "cat", "s", "--offset", "10"))
	require.EqualValues(t, 6, infoOf(ctl, "s").Epoch)

	oversized := filepath.Join(t.TempDir(), "oversized")
	require.NoError(t, os.WriteFile(oversized, nil, 0o600))
	require.NoError(t, os.Truncate(oversized, tier2.MaxWriteBytes+1))
	refuses(t, ctl, map[string]string{
		"segment put s -":                          "already exists",
		"segment put new /no/such/file":            "no such file",
		"segment put new /":                        "is a directory",
		"segment put new - --quorum 2/3/1":         "invalid quorum 2/3/1",
		"segment put new - --quorum 3/3/2":         "too few bookies: quorum 3/3/2 needs 3 and the cluster has 1",
		"segment put new --atomic " + oversized:    "at most 64 MiB",
		"segment append s --atomic " + oversized:   "at most 64 MiB",
		"segment append s - --epoch 4":             "not the owner",
		"segment append s - --epoch 7 --offset 11": "the next write goes at 10, not 11",
		"segment append new -":                     "not found",
		"segment cat s --offset 11":                "out of range",
		"segment cat s --offset -1":                "not a size",
		"segment cat":                              "Usage: ledgerctl segment cat NAME",
		"segment nonsense":                         "unknown command",
		"ledger info x":                            "not a ledger id",
		"ledger read 999":                          "no such ledger",
	})
	require.Contains(t, ctl.Fail("", "segment", "info", "new"), "not found")
	require.Equal(t, "0123456789", ctl.Run("", "segment", "cat", "s"))

	const hostile = "a\x1b[2J\tb"
	for _, output := range []string{
		ctl.Run("x", "segment", "put", hostile, "-"), ctl.Run("", "segment", "info", hostile), ctl.Run("", "ledger", "ls"),
		ctl.Fail("", "segment", "put", hostile, "-"),
	} {
		require.Contains(t, output, `a\x1b[2J\tb`)
	}
}

func TestLedgerAndClusterCommands(t *testing.T) {
	server, ctl := standalone(t, "--bookies", "3")
	ctl.Run("abc", "segment", "put", "s", "-")
	ctl.Run("def", "segment", "append", "s", "-", "--epoch", "1")
	ledgers := ledgersOf(ctl)
	require.Equal(t, []string{"closed", "open"}, []string{ledgers[0].State, ledgers[1].State})
	require.Nil(t, ledgers[1].Length)
	open := fmt.Sprint(ledgers[1].ID)
	harness.Await(t, "the idle writer's entry is readable", func() bool { return ctl.Run("", "ledger", "read", open) == "def" })
	require.JSONEq(t, `{"entry": 0, "payload": "ZGVm"}`, ctl.Run("", "ledger", "read", open, "--json"))
	require.Regexp(t, `state +open`, ctl.Run("", "ledger", "info", open))
	require.Regexp(t, `state +closed`, ctl.Run("", "ledger", "recover", open))
	ctl.Run("ghi", "segment", "append", "s", "-", "--epoch", "1")
	require.Equal(t, "abcdefghi", ctl.Run("", "segment", "cat", "s"))
	require.JSONEq(t, `{"id": `+open+`, "entries": 1, "unreadable": 0, "bad_copies": []}`, run(ctl, "ledger verify --json "+open))
	refuses(t, ctl, map[string]string{"ledger rm " + open: `made for the segment "s"`, "ledger rm 999": "no such ledger"})
	require.Equal(t, 3, statusOf(ctl).WritableBookies)
	require.Equal(t, 3, strings.Count(ctl.Run("", "bookie", "ls"), "writable"))

	server.Kill()
	require.Contains(t, refusal(t, append(server.Args, "--bookies", "2")...), "has the data of 3")
}

func TestBenchReportsEveryWorkload(t *testing.T) {
	_, ctl := standalone(t)
	var report struct {
		Workloads []struct {
			Name  string
			Bytes int64
			Rate  float64 `json:"mib_per_second"`
			P50   float64 `json:"p50_ms"`
			P99   float64 `json:"p99_ms"`
		}
	}
	ctl.JSON(&report, "bench", "--size", "256KiB", "--write-size", "64KiB", "--ledgers", "2", "--duration", "1m")
	var names []string
	for _, workload := range report.Workloads {
		names = append(names, workload.Name)
		require.GreaterOrEqual(t, workload.Bytes, int64(256<<10), workload.Name)
		require.True(t, workload.Rate > 0 && workload.P50 > 0 && workload.P99 >= workload.P50, workload)
	}
	require.Equal(t, []string{
		"disk_sync_1kib", "disk_write", "ledger_append_lone", "ledger_append_pipelined", "ledger_read",
		"segment_write", "segment_read", "segment_append_lone",
	}, names)
	harness.Await(t, "it leaves no ledger", func() bool { return len(ledgersOf(ctl)) == 0 })
}

func TestServerSettings(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config := func(text string) string {
		path := filepath.Join(t.TempDir(), "BOOKIE.YAML")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	address, health := harness.Address(t), harness.Address(t)
	command := harness.Command(t, "bookie", "standalone", "--listen", address,
		"--config", config("\ufeffdir: "+dir+"\r\nbookies: 3\r\nlisten: overridden\r\ndisk-reserve: 1 MiB\r\n"))
	command.Env = append(os.Environ(), "DAYBOOK_BOOKIES=2", "DAYBOOK_HTTP="+health)
	harness.Start(t, command).AwaitOutput(t, "serving on "+address+", with quorum 2/2/2 and its data in "+dir)
	status, _ := httpGet(t, "http://"+health+"/healthz")
	require.Equal(t, http.StatusOK, status)

	for want, args := range map[string][]string{
		`unknown key "bookys"`:   {"--config", config("bookys: 3")},
		`log-level.*"loud"`:      {"--config", config("log-level: loud")},
		`disk-reserve.*"1x"`:     {"--config", config("tier1-reserve: 1g\nrepair-delay: 90s"), "--disk-reserve", "1x"},
		`log-format is "xml"`:    {"--config", config("log-format: xml")},
		"address already in use": {"--listen", address},
		"add --insecure":         {"--listen", "0.0.0.0:0"},
		"add --advertise":        {"--listen", "0.0.0.0:0", "--insecure"},
	} {
		require.Regexp(t, want, refusal(t, append(harness.NewBookie(t, "standalone").Args, args...)...))
	}
}

func TestClusterFailuresNameTheirCause(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 2)
	ctl, first := c.Bookies[0].Ledgerctl(t), c.Bookies[0]
	require.Contains(t, ctl.Fail("x", "segment", "put", "s", "-"), "too few bookies: quorum 3/3/2 needs 3 and the cluster has 2")
	require.Contains(t, ctl.Fail("", "segment", "info", "s"), "not found")
	require.Empty(t, ledgersOf(ctl))

	nowhere := harness.Address(t)
	require.Regexp(t, nowhere+".*connection refused", harness.Ledgerctl{T: t, Servers: nowhere}.Fail("", "cluster", "status"))
	require.Equal(t, 2, statusOf(harness.Ledgerctl{T: t, Servers: nowhere + ", " + first.Address}).WritableBookies)

	require.Contains(t, refusal(t, append(first.Args, "--listen", harness.Address(t))...), "directory is in use")
	first.Kill()
	// An empty path cannot be told from a wiped one, so the server halts there and names both possibilities.
	first.Launch(t, "--metadata", c.ZooKeeper.URL("empty"))
	astray := first.Process
	astray.AwaitOutput(t, harness.HaltedText)
	require.Contains(t, astray.Output(), "check that "+c.ZooKeeper.URL("empty")+" is the right place")
	astray.Kill()
	harness.StartBookies(t, harness.NewBookie(t, "serve", "--metadata", c.ZooKeeper.URL("other")))
	require.Contains(t, refusal(t, append(first.Args, "--metadata", c.ZooKeeper.URL("other"))...), "belongs to another cluster")
	require.Contains(t, refusal(t, "standalone", "--dir", first.Dir), "belongs to another cluster")
	harness.StartBookies(t, first)
	require.NotContains(t, first.Output(), "new incarnation")
	first.Kill()
	require.NoError(t, os.RemoveAll(first.Dir))
	harness.StartBookies(t, first)
	require.Contains(t, first.Output(), "joins as a new incarnation")

	c.ZooKeeper.Kill()
	require.Contains(t, ctl.Fail("x", "segment", "put", "s", "-", "--patience", "1ms"), "cannot reach ZooKeeper at "+c.ZooKeeper.Address)
}

func TestVerifyAndRemoveALedger(t *testing.T) {
	t.Parallel()
	ctx, path := harness.Context(t), rand.Text()
	bookies := startOn(t, path, nil, nil, nil)
	store, err := zookeeper.Dial(ctx, harness.SharedZooKeeper(t).URL(path), zookeeper.Options{})
	require.NoError(t, err)
	defer func() { _ = store.Close() }()
	client, err := ledger.NewClient(ctx, store, ledger.Options{})
	require.NoError(t, err)
	defer client.Close()

	run(bookies[0].Ledgerctl(t), "config set repair off")
	bookies[2].Kill()
	writer, err := client.Create(ctx, ledger.CreateOptions{})
	require.NoError(t, err)
	_, err = writer.Append(ctx, []byte("a"))
	require.NoError(t, errors.Join(err, writer.Close(ctx)))
	harness.StartBookies(t, bookies[2])

	ctl, id := bookies[2].Ledgerctl(t), fmt.Sprint(writer.ID())
	report, _, err := ctl.Try(nil, "ledger", "verify", "--check-only", id)
	require.Error(t, err)
	require.Regexp(t, "unreadable +0\nbad copies +1 on "+bookies[2].Address+": it has no copy", report)
	require.Regexp(t, "mended +1 on "+bookies[2].Address, run(ctl, "ledger verify "+id))
	require.Regexp(t, "unreadable +0\n$", run(ctl, "ledger verify "+id))
	run(ctl, "ledger rm "+id)
	require.Empty(t, ledgersOf(ctl))
}
