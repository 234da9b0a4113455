//go:build upgrade

package upgrade

import (
	"strings"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/daybook-storage/daybook/test/harness"
)

var (
	largeBytes = string(harness.RandomBytes(1, 6<<20))
	oldRecords = []string{"a", "b", "c"}
)

func run(ctl harness.Ledgerctl, command string) string {
	ctl.T.Helper()
	return ctl.Run("", strings.Fields(command)...)
}

// storeOldData stores one of everything. Nothing changes it afterwards, so its records stay as the release wrote them.
func storeOldData(ctl harness.Ledgerctl, brokers []string) {
	ctl.Run(largeBytes, "segment", "put", "large", "-", "--rollover-size", "2MiB", "--epoch", "7", "--attr", "key=value")
	for _, name := range []string{"target", "source", "open", "deleted"} {
		ctl.Run(name, "segment", "put", name, "-")
	}
	ctl.Run("one\ntwo\nthree\n", "log", "append", "wal")
	for _, command := range []string{
		"segment seal large", "segment seal source", "segment concat target source", "segment truncate target 3", "segment rm deleted",
		"log truncate wal 1", "config set repair-rate 50MiB",
	} {
		run(ctl, command)
	}
	ctx, client := harness.Context(ctl.T), harness.KafkaClient(ctl.T, brokers, kgo.AllowAutoTopicCreation())
	defer client.Close()
	for _, value := range oldRecords {
		require.NoError(ctl.T, client.ProduceSync(ctx, &kgo.Record{Topic: "old", Value: []byte(value)}).FirstErr())
	}
	require.NoError(ctl.T, kadm.NewClient(client).CommitAllOffsets(ctx, "group", kadm.Offsets{"old": {0: {At: 2}}}))
}

func checkOldData(ctl harness.Ledgerctl, brokers []string) {
	t := ctl.T
	require.True(t, largeBytes == run(ctl, "segment cat large"))
	var large struct {
		Sealed bool
		Epoch  int
	}
	ctl.JSON(&large, "segment", "info", "large")
	require.True(t, large.Sealed)
	require.Equal(t, 7, large.Epoch)
	for command, want := range map[string]string{
		"segment attr get large key": "value\n", "segment cat target": "getsource", "segment cat open": "open",
		"log read wal": "two\nthree\n", "config get repair-rate": "50MiB\n",
	} {
		require.Equal(t, want, run(ctl, command), command)
	}
	for _, name := range []string{"source", "deleted"} {
		require.Contains(t, ctl.Fail("", "segment", "info", name), "not found")
	}
	require.Equal(t, oldRecords, harness.ReadTopic(t, brokers, "old", len(oldRecords)))
	require.EqualValues(t, 2, harness.CommittedOffset(t, brokers, "group", "old"))
}
