package e2e

import (
	"bytes"
	"crypto/rand"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestClusterOutlivesAWipedZooKeeper(t *testing.T) {
	t.Parallel()
	probe, file := harness.Address(t), filepath.Join(t.TempDir(), "daybook.backup")
	c := harness.StartCluster(t, 2, "--session-timeout", "4s")
	url := c.ZooKeeper.URL("daybook")
	c.Bookies = append(c.Bookies, harness.NewBookie(t, "serve", "--metadata", url, "--session-timeout", "4s", "--http", probe))
	harness.StartBookies(t, c.Bookies[2])
	ctl, large := c.Bookies[0].Ledgerctl(t), string(harness.RandomBytes(1, 12<<20))
	ctl.Run(large, "segment", "put", "large", "-", "--rollover-size", "4MiB")
	finish := keepWriting(t, addresses(c.Bookies), harness.Patience)
	require.Regexp(t, `saved 2 segments, 1 logs and \d+ ledgers`, run(ctl, "metadata backup "+file))
	writeBothTiers(ctl, "later")
	readBack := finish()
	require.Contains(t, ctl.Fail("", "metadata", "restore", file, "--metadata", url), "in use by this very cluster")

	c.ZooKeeper.Wipe(t)
	for _, server := range c.Bookies {
		server.AwaitOutput(t, "metadata is gone")
	}
	status, body := httpGet(t, "http://"+probe+"/readyz")
	require.Equal(t, http.StatusServiceUnavailable, status, body)
	late := c.Bookies[1]
	late.Kill()
	require.Contains(t, refusal(t, late.Args...), "ledgerctl metadata restore")

	restore := harness.Start(t, ctl.Command("metadata", "restore", file, "--metadata", url, "--settle", "0"))
	restore.AwaitOutput(t, "waiting for bookie "+late.Address+" to start")
	require.Contains(t, ctl.Fail("", "segment", "ls", "--patience", "1ms"), "is being restored")
	harness.StartBookies(t, late)
	require.NoError(t, restore.Wait(), restore.Output())
	require.Regexp(t, `found +log +later .*\nfound +segment +later .*\nrestored 3 segments, 2 logs`, restore.Output())

	readBack(late)
	require.True(t, large == run(ctl, "segment cat large"))
	require.Equal(t, "record\nrecord\nbytesbytes", run(ctl, "log read later")+run(ctl, "segment cat later"))
	require.Contains(t, run(ctl, "cluster check"), "a restore is not confirmed")
	run(ctl, "metadata confirm")
	require.Contains(t, run(ctl, "cluster status --json"), `"restore_unconfirmed": false`)
	awaitReplicated(t, ctl)
	for _, server := range c.Bookies {
		require.NotContains(t, server.Output(), "new incarnation")
	}
}

var writeSample = flag.Bool("write-sample", false, "write a sample of the stored formats into testdata/new, to be kept under the name of its release")

// The samples are never written again: each is what a release has left on users' disks.
func TestSamplesOfEachReleaseOpenAndMoveToZooKeeper(t *testing.T) {
	t.Parallel()
	if *writeSample {
		makeSample(t, filepath.Join("testdata", "new"))
	}
	samples, err := filepath.Glob("testdata/*/data.tar.gz")
	require.NoError(t, err)
	require.NotEmpty(t, samples)
	for _, sample := range samples {
		broker := harness.Address(t)
		server, url := harness.NewBookie(t, "standalone", "--kafka", broker), harness.SharedZooKeeper(t).URL(rand.Text())
		shell(t, ".", fmt.Sprintf("tar -xzf %s -C %s", sample, filepath.Dir(server.Dir)))
		harness.StartBookies(t, server)
		ctl := server.Ledgerctl(t)
		checkSample(ctl, broker)
		server.Kill()

		// The backup is older than the directory.
		restore := harness.Start(t, ctl.Command("metadata", "restore", filepath.Join(filepath.Dir(sample), "metadata.backup"), "--metadata", url, "--settle", "0"))
		restore.AwaitOutput(t, "waiting for bookie bookie-1")
		standalone := server.Args
		server.Args = append([]string{"serve", "--metadata", url}, standalone[1:]...)
		harness.StartBookies(t, server)
		require.NoError(t, restore.Wait(), restore.Output())
		checkSample(ctl, broker)
		ctl.Run("!", "segment", "append", "open", "-")
		require.Equal(t, "before, after!", run(ctl, "segment cat open"))
		server.Kill()
		require.Contains(t, refusal(t, standalone...), "has moved on to restored metadata")
	}
}

// sampleBytes is enough to be ingested as a table, and packs small.
var sampleBytes = string(bytes.Repeat([]byte("0123456789abcde\n"), 1<<17))

func checkSample(ctl harness.Ledgerctl, broker string) {
	require.True(ctl.T, sampleBytes == run(ctl, "segment cat large"))
	require.Equal(ctl.T, strings.Repeat("x", 67)+"joined", run(ctl, "segment cat paged"))
	require.Equal(ctl.T, "before, after", run(ctl, "segment cat open"))
	require.Equal(ctl.T, "two\nthree\n", run(ctl, "log read wal"))
	require.Equal(ctl.T, "value\n1.0MiB\n", run(ctl, "segment attr get large key")+run(ctl, "config get repair-rate"))
	require.Contains(ctl.T, run(ctl, "segment info large --json"), `"sealed": true`)
	require.EqualValues(ctl.T, 7, infoOf(ctl, "large").Epoch)
	ctx, consumer := harness.Context(ctl.T), harness.KafkaClient(ctl.T, []string{broker}, kgo.ConsumeTopics("topic"))
	defer consumer.Close()
	records := consumer.PollRecords(ctx, 1).Records()
	require.Len(ctl.T, records, 1)
	require.Equal(ctl.T, []any{int64(2), "0"}, []any{records[0].Offset, string(records[0].Value)})
	committed, err := kadm.NewClient(consumer).FetchOffsets(ctx, "group")
	require.NoError(ctl.T, err)
	require.EqualValues(ctl.T, 1, committed["topic"][0].At)
}

func makeSample(t *testing.T, dir string) {
	require.NoError(t, os.MkdirAll(dir, 0o750))
	broker := harness.Address(t)
	server := harness.NewBookie(t, "standalone", "--disk-reserve", "1MiB", "--kafka", broker)
	harness.StartBookies(t, server)
	// Dropping every record stores a mark and a checkpoint.
	useTopic(t, broker, "topic", "group", 2)
	_, err := kadm.NewClient(harness.KafkaClient(t, []string{broker})).DeleteRecords(t.Context(), kadm.Offsets{"topic": {0: {At: 2}}})
	require.NoError(t, err)
	useTopic(t, broker, "topic", "group", 1)
	ctl := server.Ledgerctl(t)
	ctl.Run(sampleBytes, "segment", "put", "large", "-", "--atomic", "--epoch", "7", "--attr", "key=value", "--retention-size", "1GiB")
	ctl.Run("", "segment", "put", "paged", "-", "--rollover-size", "1")
	for range 70 {
		ctl.Run("x", "segment", "append", "paged", "-")
	}
	ctl.Run("joined", "segment", "put", "source", "-")
	ctl.Run("one\ntwo\n", "log", "append", "wal")
	ctl.Run("x\n", "log", "append", "deleted")
	ctl.Run("before", "segment", "put", "open", "-")
	for _, command := range []string{
		"segment seal large", "segment seal source", "segment concat paged source", "segment truncate paged 3", "log truncate wal 1", "log rm deleted",
		"config set repair-rate 1MiB", "metadata backup " + filepath.Join(dir, "metadata.backup"),
	} {
		run(ctl, command)
	}
	ctl.Run("three\n", "log", "append", "wal")
	ctl.Run(", after", "segment", "append", "open", "-")
	require.NoError(t, server.Cmd.Process.Signal(syscall.SIGKILL))
	require.Error(t, server.Wait())
	shell(t, ".", fmt.Sprintf("tar -czf %s/data.tar.gz --owner 0 --group 0 -C %s data", dir, filepath.Dir(server.Dir)))
}
