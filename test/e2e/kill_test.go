package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

type segmentInfo struct {
	Length      int64
	StartOffset *int64 `json:"start_offset"`
	Epoch       int64
	Sealed      *bool
}

type member struct{ Bookie, Incarnation string }

type ledgerInfo struct {
	ID        uint64
	State     string
	Length    *int64
	Custom    map[string]string
	Fragments []struct {
		FirstEntry int64 `json:"first_entry"`
		Ensemble   []member
	}
}

type clusterStatus struct {
	WritableBookies int `json:"writable_bookies"`
	UnderReplicated int `json:"under_replicated"`
}

func infoOf(ctl harness.Ledgerctl, name string) (info segmentInfo) {
	ctl.JSON(&info, "segment", "info", name)
	return info
}

func ledgersOf(ctl harness.Ledgerctl) (ledgers []ledgerInfo) {
	ctl.JSON(&ledgers, "ledger", "ls")
	return ledgers
}

func statusOf(ctl harness.Ledgerctl) (status clusterStatus) {
	ctl.JSON(&status, "cluster", "status")
	return status
}

func dial(t testing.TB, bookie *harness.Bookie) *tier2.Client {
	client, err := tier2.Dial(harness.Context(t), []string{bookie.Address}, tier2.Options{})
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// goArchive is a tar of the Go installation, repeated if it takes
// that to pass 200 MB.
func goArchive(t *testing.T) (path string, sum []byte) {
	root, err := exec.CommandContext(t.Context(), "go", "env", "GOROOT").Output()
	require.NoError(t, err)
	path = filepath.Join(t.TempDir(), "go.tar")
	file, err := os.Create(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	hash := sha256.New()
	for size := int64(0); size <= 200e6; size, _ = file.Seek(0, io.SeekCurrent) {
		tar := exec.CommandContext(t.Context(), "tar", "-chf", "-", "-C", strings.TrimSpace(string(root)), ".")
		tar.Stdout = io.MultiWriter(file, hash)
		require.NoError(t, tar.Run())
	}
	return path, hash.Sum(nil)
}

func TestPutSurvivesSIGKILL(t *testing.T) {
	archive, sum := goArchive(t)
	for name, test := range map[string]struct {
		bookies     int
		killGateway bool
	}{"AnotherBookie": {3, false}, "TheGateway": {3, true}, "WithASpare": {4, false}} {
		t.Run(name, func(t *testing.T) {
			c := harness.StartCluster(t, test.bookies)
			gateway := c.Bookies[0]
			put := harness.Start(t, gateway.Ledgerctl(t).Command("segment", "put", "go.tar", archive))
			observer := dial(t, gateway)
			harness.Await(t, "the put is under way", func() bool {
				info, _ := observer.Info(t.Context(), "go.tar")
				return info.Length > 20e6 || put.Exited()
			})
			// Paused, so that no machine is fast enough to finish it before the kill.
			require.NoError(t, put.Cmd.Process.Signal(syscall.SIGSTOP))
			before := ledgersOf(gateway.Ledgerctl(t))[0].Fragments[0].Ensemble
			slot := slices.IndexFunc(before, func(m member) bool { return (m.Bookie == gateway.Address) == test.killGateway })
			victim := slices.IndexFunc(c.Bookies, func(b *harness.Bookie) bool { return b.Address == before[slot].Bookie })
			require.NoError(t, put.Cmd.Process.Signal(syscall.SIGCONT))
			c.Bookies[victim].Kill()
			require.False(t, put.Exited())
			require.NoError(t, put.Wait())

			survivors := slices.Delete(c.Bookies, victim, victim+1)
			ctl, hash := survivors[len(survivors)-1].Ledgerctl(t), sha256.New()
			command := ctl.Command("segment", "cat", "go.tar")
			command.Stdout = hash
			cat := harness.Start(t, command)
			require.NoError(t, cat.Wait())
			require.Equal(t, sum, hash.Sum(nil))

			status := statusOf(ctl)
			require.Equal(t, test.bookies-1, status.WritableBookies)
			require.Positive(t, status.UnderReplicated)
			if test.bookies == 4 {
				fragments := ledgersOf(ctl)[0].Fragments
				require.Len(t, fragments, 2)
				require.Positive(t, fragments[1].FirstEntry)
				require.NotContains(t, before, fragments[1].Ensemble[slot])
			}
			for _, client := range []*harness.Process{put, cat} {
				require.Less(t, client.PeakResident(), int64(150e6), "%v does not stream", client.Cmd.Args)
			}
			for _, bookie := range survivors {
				bookie.Kill()
				require.Less(t, bookie.PeakResident(), int64(512<<20))
			}
		})
	}
}

// killUnderLoad calls killAll while small and large writes are in flight, then
// restartAll, and looks for every acknowledged byte.
func killUnderLoad(t *testing.T, gateway *harness.Bookie, killAll, restartAll func()) {
	ctx := harness.Context(t)
	for round, name := range []string{"first", "second"} {
		client, data := dial(t, gateway), harness.RandomBytes(byte(round), 128<<20)
		writers := map[int]*tier2.Writer{}
		var group sync.WaitGroup
		for _, size := range []int{100, 3 << 20} {
			handle, err := client.Create(ctx, fmt.Sprint(name, size), tier2.CreateOptions{RolloverBytes: 8 << 20})
			require.NoError(t, err)
			writer := client.NewWriter(ctx, handle)
			writers[size] = writer
			group.Go(func() {
				for write := range slices.Chunk(data, size) {
					if _, err := writer.Write(write); err != nil {
						break
					}
				}
				_ = writer.Close()
			})
		}
		harness.Await(t, "both writers are under way", func() bool {
			return writers[100].Acknowledged() > 10_000 && writers[3<<20].Acknowledged() > 10<<20
		})
		killAll()
		client.Close()
		group.Wait()
		restartAll()

		for size, writer := range writers {
			stored := []byte(gateway.Ledgerctl(t).Run("", "segment", "cat", fmt.Sprint(name, size)))
			require.GreaterOrEqual(t, int64(len(stored)), writer.Acknowledged())
			require.True(t, bytes.HasPrefix(data, stored))
			require.True(t, len(stored)%size == 0 || len(stored) == len(data), "a write is torn")
		}
	}
}

func TestAcknowledgedBytesSurviveSIGKILLOfEverything(t *testing.T) {
	for _, bookies := range []string{"1", "3"} {
		t.Run("Standalone"+bookies, func(t *testing.T) {
			server := harness.NewBookie(t, "standalone", "--bookies", bookies)
			harness.StartBookies(t, server)
			killUnderLoad(t, server, func() { server.Kill() }, func() { harness.StartBookies(t, server) })
		})
	}
	t.Run("Cluster", func(t *testing.T) {
		c := harness.StartCluster(t, 3)
		killUnderLoad(t, c.Bookies[0], func() {
			var group sync.WaitGroup
			group.Go(c.ZooKeeper.Kill)
			for _, bookie := range c.Bookies {
				group.Go(bookie.Kill)
			}
			group.Wait()
		}, func() {
			c.ZooKeeper.Restart(t)
			harness.StartBookies(t, c.Bookies...)
			for _, bookie := range c.Bookies {
				require.NotContains(t, bookie.Output(), "new incarnation")
			}
		})
	})
}

func TestTakeoverFencesARunningAppend(t *testing.T) {
	t.Parallel()
	bookies := startOn(t, rand.Text(), nil, nil, nil)
	first, second := bookies[0].Ledgerctl(t), bookies[1].Ledgerctl(t)
	first.Run("one\n", "segment", "put", "s", "-")
	appender, write := pipeTo(t, first, "segment", "append", "s", "-")
	write("two\n")
	harness.Await(t, "the line is stored", func() bool { return infoOf(second, "s").Length == 8 })

	var taken segmentInfo
	second.JSON(&taken, "segment", "takeover", "s")
	require.Equal(t, segmentInfo{Length: 8, StartOffset: new(int64), Epoch: 3, Sealed: new(bool)}, taken)
	write("fenced\n")
	// Its input stays open: the failure alone must end it.
	require.Error(t, appender.Wait())
	require.Contains(t, appender.Output(), "not the owner")
	require.Equal(t, "one\ntwo\n", first.Run("", "segment", "cat", "s"))
}
