package e2e

import (
	"crypto/rand"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier1"
)

type logInfo struct {
	Epoch, Records int64
	FirstAddress   int64 `json:"first_address"`
	Disabled       bool
}

// pipeTo starts a command whose input stays open.
func pipeTo(t *testing.T, ctl harness.Ledgerctl, args ...string) (process *harness.Process, write func(string)) {
	command := ctl.Command(args...)
	input, err := command.StdinPipe()
	require.NoError(t, err)
	return harness.Start(t, command), func(text string) {
		_, err := io.WriteString(input, text)
		require.NoError(t, err)
	}
}

func TestLogCommands(t *testing.T) {
	_, ctl := standalone(t)
	require.Equal(t, "1\n2\n3\n", ctl.Run("a\n\nb\r\n", "log", "append", "l"))
	require.JSONEq(t, `{"address": 4}`, ctl.Run("no line feed", "log", "append", "l", "--json"))
	require.Equal(t, "a\n\nb\r\nno line feed\n", run(ctl, "log read l"))

	largest := strings.Repeat("x", tier1.MaxRecordBytes) + "\n"
	stdout, stderr, err := ctl.Try(strings.NewReader(largest+"x"+largest+"never\n"), "log", "append", "l")
	require.Error(t, err)
	require.Equal(t, "5\n", stdout)
	require.Contains(t, stderr, "line 2 is too large")
	require.Len(t, run(ctl, "log read l --from 5"), len(largest))

	run(ctl, "log truncate l 5")
	run(ctl, "log disable l")
	var logs []logInfo
	ctl.JSON(&logs, "log", "ls")
	require.Equal(t, []logInfo{{Epoch: 3, FirstAddress: 6, Disabled: true}}, logs)
	refuses(t, ctl, map[string]string{
		"log append l": "disabled", "log read l --from 5": "it starts at 6", "log read l --from 7": "out of range",
		"log truncate l 6": "out of range", "log truncate l x": "not an address", "log takeover missing": "not found",
	})
	run(ctl, "log enable l")
	require.Regexp(t, `epoch +4\n`, run(ctl, "log takeover l"))
	ctl.Run("def\n", "log", "append", "l")
	require.JSONEq(t, `{"address": 6, "data": "ZGVm"}`, run(ctl, "log read l --json"))
	run(ctl, "log rm l")
	refuses(t, ctl, map[string]string{"log info l": "not found"})
}

func TestLogOutlivesItsGatewayAndEndsAtATakeover(t *testing.T) {
	t.Parallel()
	bookies := startOn(t, rand.Text(), nil, nil, nil)
	other := bookies[1].Ledgerctl(t)
	appender, write := pipeTo(t, bookies[0].Ledgerctl(t), "log", "append", "l")
	write("a\n")
	appender.AwaitOutput(t, "1\n")
	follower := harness.Start(t, other.Command("log", "read", "l", "--follow"))
	follower.AwaitOutput(t, "a\n")

	bookies[0].Kill()
	write("b\n")
	appender.AwaitOutput(t, "1\n2\n")
	follower.AwaitOutput(t, "a\nb\n")

	var taken logInfo
	other.JSON(&taken, "log", "takeover", "l")
	require.Equal(t, logInfo{Epoch: 2, Records: 2, FirstAddress: 1}, taken)
	write("fenced\n")
	require.Error(t, appender.Wait())
	require.Regexp(t, "^1\n2\nledgerctl: .*not the owner", appender.Output())

	require.NoError(t, follower.Cmd.Process.Signal(os.Interrupt))
	require.NoError(t, follower.Wait())
	require.Equal(t, "a\nb\n", follower.Output())
}
