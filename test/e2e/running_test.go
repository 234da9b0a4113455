package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

func httpGet(t *testing.T, url string) (status int, body string) {
	request, err := http.NewRequestWithContext(harness.Context(t), http.MethodGet, url, nil)
	require.NoError(t, err)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(content)
}

// Each server is stopped as soon as the one before it is ready, without waiting for repair.
func TestRollingRestartShowsCallersNoError(t *testing.T) {
	t.Parallel()
	probes := []string{harness.Address(t), harness.Address(t), harness.Address(t)}
	bookies := startOn(t, rand.Text(), []string{"--http", probes[0]}, []string{"--http", probes[1]}, []string{"--http", probes[2], "--log-format", "json"})
	finish, reader := keepWriting(t, addresses(bookies), 0), dial(t, bookies[0])
	stop, failed := make(chan struct{}), make(chan error, 1)
	go func() {
		handle, err := reader.Observe(t.Context(), "live")
		for ; err == nil; _, err = io.Copy(io.Discard, reader.NewReader(t.Context(), handle)) {
			select {
			case <-stop:
				close(failed)
				return
			default:
			}
		}
		failed <- err
	}()
	for turn := range 6 {
		server := bookies[turn%3]
		before := infoOf(server.Ledgerctl(t), "live").Length
		harness.Await(t, "writes go on", func() bool { return infoOf(server.Ledgerctl(t), "live").Length > before })
		require.NoError(t, server.Cmd.Process.Signal(syscall.SIGTERM))
		require.NoError(t, server.Wait())
		if turn == 2 {
			require.Contains(t, server.Output(), `"msg":"shutting down"`)
		}
		harness.StartBookies(t, server)
		status, body := httpGet(t, "http://"+probes[turn%3]+"/readyz")
		require.Equal(t, http.StatusOK, status, body)
	}
	close(stop)
	require.NoError(t, harness.Receive(t, "the reads to end", failed))
	finish()(bookies[0])
}

func TestCheckExplainsWhatIsWrong(t *testing.T) {
	t.Parallel()
	c, probe := harness.StartCluster(t, 2), harness.Address(t)
	ctl := c.Bookies[0].Ledgerctl(t)
	failure := func(ctl harness.Ledgerctl) string {
		stdout, stderr, err := ctl.Try(nil, "cluster", "check", "--patience", "1ms")
		require.Error(t, err, stdout)
		require.Contains(t, stderr, "the check has failed")
		return stdout
	}
	require.Regexp(t, `failed +write a segment +too few bookies.*\n +Too few bookies run`, failure(ctl))

	third := harness.NewBookie(t, "serve", "--metadata", c.ZooKeeper.URL("daybook"), "--http", probe)
	harness.StartBookies(t, third)
	var report struct {
		OK    bool
		Steps []struct{ Step, Result string }
	}
	ctl.JSON(&report, "cluster", "check")
	steps, err := json.Marshal(report.Steps)
	require.NoError(t, err)
	require.True(t, report.OK && strings.Count(string(steps), `"ok"`) == 13 && strings.Count(string(steps), "take it over") == 2, "%s", steps)
	require.Equal(t, "[]\n[]\n", run(ctl, "segment ls --json")+run(ctl, "log ls --json"), "it leaves nothing")

	c.Bookies[1].Kill()
	require.Regexp(t, `warning +bookie `+c.Bookies[1].Address+` +it does not answer\n +Start it`, run(ctl, "cluster check"))
	require.Contains(t, failure(c.Bookies[1].Ledgerctl(t)), "No server answers")
	c.ZooKeeper.Kill()
	require.Regexp(t, `(?s)cannot reach ZooKeeper.*Check that it reaches ZooKeeper`, failure(ctl))
	status, body := httpGet(t, "http://"+probe+"/readyz")
	require.Equal(t, http.StatusServiceUnavailable, status)
	require.Contains(t, body, "cannot reach ZooKeeper")
	status, _ = httpGet(t, "http://"+probe+"/healthz")
	require.Equal(t, http.StatusOK, status)
}

func TestNamesStayTextInEveryTable(t *testing.T) {
	_, ctl := standalone(t)
	const name = "<b>\"'&\x1b]0;title\a\u009b\r\n\u202e"
	ctl.Run("x", "segment", "put", name, "-", "--attr", name+"="+name)
	ctl.Run("x\n", "log", "append", name)
	for _, args := range [][]string{
		{"segment", "ls"},
		{"segment", "info", name},
		{"segment", "attr", "ls", name},
		{"log", "ls"},
		{"log", "info", name},
		{"ledger", "ls"},
		{"ledger", "info", fmt.Sprint(ledgersOf(ctl)[0].ID)},
	} {
		output := ctl.Run("", args...)
		require.Contains(t, output, `\x1b]0;title\a\u009b\r\n\u202e`, args)
		require.Contains(t, output, `<b>`, args)
		require.NotRegexp(t, "[\x1b\a\r\u009b\u202e]", output, args)
	}
}
