package e2e

import (
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier1"
)

const reclaimedBytes = 1 << 30

// diskBytes returns the disk space that the bookies' directories take. It counts allocated blocks and not file
// sizes, because Pebble reserves blocks past a file's end.
func diskBytes(bookies ...*harness.Bookie) (total int64) {
	for _, bookie := range bookies {
		_ = filepath.Walk(bookie.Dir, func(_ string, info fs.FileInfo, _ error) error {
			if info != nil {
				total += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
			return nil
		})
	}
	return total
}

func putSegment(t testing.TB, ctl harness.Ledgerctl) {
	_, stderr, err := ctl.Try(io.LimitReader(rand.NewChaCha8([32]byte{}), reclaimedBytes+3), "segment", "put", "s", "-")
	require.NoError(t, err, stderr)
}

// putLog appends just over 1 GiB to the log "l", in records of 1 KiB. It flushes often, so that unlike
// putSegment's large writes the records go through the bookies' write-ahead logs.
func putLog(t testing.TB, ctl harness.Ledgerctl) {
	client, err := tier1.Dial(harness.Context(t), []string{ctl.Servers}, tier1.Options{})
	require.NoError(t, err)
	defer client.Close()
	log, err := client.Open(harness.Context(t), "l", tier1.OpenOptions{})
	require.NoError(t, err)
	record, random := make([]byte, 1<<10), rand.NewChaCha8([32]byte{})
	for i := 0; err == nil && i <= reclaimedBytes>>10; i++ {
		_, _ = random.Read(record)
		if err = log.AppendAsync(t.Context(), record, nil); err == nil && i%512 == 0 {
			err = log.Flush(t.Context())
		}
	}
	require.NoError(t, errors.Join(err, log.Close(harness.Context(t))))
}

// reclaim stores 1 GiB with put, and deletes or truncates it with command. It returns how long it takes until
// nine tenths of the copies have left the disks.
func reclaim(t testing.TB, bookies []*harness.Bookie, put func(testing.TB, harness.Ledgerctl), command string) time.Duration {
	ctl := bookies[0].Ledgerctl(t)
	put(t, ctl)
	before := diskBytes(bookies...)
	require.Greater(t, before, int64(len(bookies))*reclaimedBytes*9/10)
	began := time.Now()
	ctl.Run("", strings.Fields(command)...)
	harness.Await(t, "the space is back", func() bool { return diskBytes(bookies...) <= before-int64(len(bookies))*reclaimedBytes*9/10 })
	return time.Since(began)
}

func TestSpaceComesBackByItself(t *testing.T) {
	server, ctl := standalone(t)
	reclaim(t, []*harness.Bookie{server}, putSegment, "segment truncate s 1GiB")
	require.Len(t, ctl.Run("", "segment", "cat", "s"), 3)
}

// BenchmarkSpace times how soon three bookies free 90% of 1 GiB that is deleted or truncated.
func BenchmarkSpace(b *testing.B) {
	for _, command := range []string{"segment rm s", "segment truncate s 1GiB", "log rm l", "log truncate l 1048576"} {
		b.Run(command, func(b *testing.B) {
			put, c := putSegment, harness.StartCluster(b, 3)
			if strings.HasPrefix(command, "log") {
				put = putLog
			}
			b.ReportMetric(reclaim(b, c.Bookies, put, command).Seconds(), "s-until-freed")
		})
	}
}
