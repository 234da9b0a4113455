package e2e

import (
	"bytes"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/test/harness"
)

var writeSample = flag.Bool("write-sample", false, "write a sample of the stored formats into testdata/new, to be kept under the name of its release")

// The samples are never written again: each is what a release has left on users' disks.
func TestSamplesOfEachReleaseOpenAndMoveToZooKeeper(t *testing.T) {
	t.Parallel()
	if *writeSample {
		makeSample(t, filepath.Join("testdata", "new"))
	}
	samples, err := filepath.Glob("testdata/*")
	require.NoError(t, err)
	require.NotEmpty(t, samples)
	for _, sample := range samples {
		// Opening gives a directory of format 1 a journal. So its move needs no file either.
		t.Run(filepath.Base(sample), func(t *testing.T) {
			server, broker := unpackSample(t, sample)
			harness.StartBookies(t, server)
			ctl, standalone := server.Ledgerctl(t), server.Args
			checkSample(ctl, broker)
			server.Kill()

			url := moveToZooKeeper(t, server)
			require.Contains(t, ctl.Restore("--metadata", url), "from the journal, with 1 bookies; "+allRestored)
			harness.AwaitServing(t, server)
			checkSample(ctl, broker)
			ctl.Run("!", "segment", "append", "open", "-")
			require.Equal(t, "before, after!", run(ctl, "segment cat open"))
			server.Kill()
			require.Contains(t, refusal(t, standalone...), "has moved on to restored metadata")
		})
	}
}

// Format 1 has no journal. The backup lacks the sample's last two appends, which the restore finds by their labels.
func TestBackupOfFormat1RestoresBesideItsDirectory(t *testing.T) {
	t.Parallel()
	server, broker := unpackSample(t, "testdata/v1")
	ctl, url := server.Ledgerctl(t), moveToZooKeeper(t, server)
	require.Contains(t, ctl.Restore("testdata/v1/metadata.backup", "--metadata", url), "format 1 has no journal")
	harness.AwaitServing(t, server)
	checkSample(ctl, broker)
	ctl.Run("!", "segment", "append", "open", "-")
	require.Equal(t, "before, after!", run(ctl, "segment cat open"))
	store := direct(t, url)
	harness.Await(t, "the cluster moves to the latest format", func() bool {
		record, err := cluster.Read(t.Context(), store)
		return err == nil && record.FormatVersion == cluster.LatestFormat
	})
}

// unpackSample describes a standalone server on a fresh copy of a sample's directory.
func unpackSample(t *testing.T, sample string) (server *harness.Bookie, broker string) {
	broker = harness.Address(t)
	server = harness.NewBookie(t, "standalone", "--kafka", broker)
	shell(t, ".", fmt.Sprintf("tar -xzf %s/data.tar.gz -C %s", sample, filepath.Dir(server.Dir)))
	return server, broker
}

// moveToZooKeeper starts a standalone server's directory with `bookie serve`, on an empty path. It halts there until a restore.
func moveToZooKeeper(t *testing.T, server *harness.Bookie) (url string) {
	url = harness.SharedZooKeeper(t).URL(rand.Text())
	server.Args = append([]string{"serve", "--metadata", url}, server.Args[1:]...)
	server.Launch(t)
	harness.AwaitHalted(t, server)
	return url
}

// sampleBytes is enough to go straight into a table, and packs small.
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
	ctl.Run("", "segment", "put", "paged", "-", "--rollover-size", "1")
	for range 70 {
		ctl.Run("x", "segment", "append", "paged", "-")
	}
	// A stop finishes the tables. What follows is left in an open one, and in pending records.
	server.Stop(t)
	harness.StartBookies(t, server)
	ctl.Run(sampleBytes, "segment", "put", "large", "-", "--atomic", "--epoch", "7", "--attr", "key=value", "--retention-size", "1GiB")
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
