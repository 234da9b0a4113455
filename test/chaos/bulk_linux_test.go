package chaos

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

const (
	bulkBlockBytes = 1 << 20
	// mostBulkBlocks bounds the load. The kill comes long before it is reached.
	mostBulkBlocks = 4096
)

// bulkData has all the blocks of a bulk write. Each starts one byte further on, so no two are equal.
var bulkData = harness.RandomBytes(1, bulkBlockBytes+mostBulkBlocks)

func bulkBlock(i int) []byte { return bulkData[i:][:bulkBlockBytes] }

// A bookie moves entries into huge pages only under bulk work, which the paced clients of TestProcessFaults do not make.
// The first bookie is the gateway and gets its entries by local calls. The second gets them from the network.
func TestKillAmidBulkWorkLeavesEachCopyWhole(t *testing.T) {
	c, ctx := harness.StartCluster(t, 2), harness.Context(t)
	client, err := tier2.Dial(ctx, []string{c.Bookies[0].Address}, tier2.Options{})
	require.NoError(t, err)
	defer client.Close()
	handle, err := client.Create(ctx, "bulk", tier2.CreateOptions{Quorum: fencing.Quorum{Ensemble: 2, Write: 2, Ack: 2}})
	require.NoError(t, err)

	load, abandon := context.WithCancel(ctx)
	defer abandon()
	writer, ended := client.NewWriter(load, handle), make(chan error, 1)
	go func() {
		for i := 0; i < mostBulkBlocks && writer.Err() == nil; i++ {
			_, _ = writer.Write(bulkBlock(i)) // Close returns the error
		}
		ended <- writer.Close()
	}()
	if canMoveToHugePages(t) {
		for _, b := range c.Bookies {
			harness.Await(t, "a bookie has moved memory", func() bool { return hasHugePagesInHeap(t, b.Process) })
		}
	}
	goal := writer.Acknowledged() + 64*bulkBlockBytes
	harness.Await(t, "more is acknowledged", func() bool { return writer.Acknowledged() > goal })
	for _, b := range c.Bookies {
		b.Kill()
	}
	abandon()
	require.Error(t, harness.Receive(t, "the load's end", ended))

	harness.StartBookies(t, c.Bookies...)
	_, err = client.OpenWrite(ctx, "bulk", tier2.NextEpoch)
	require.NoError(t, err)
	for i, alone := range c.Bookies {
		other := c.Bookies[1-i]
		other.Stop(t)
		require.GreaterOrEqual(t, checkBulkSegment(t, alone), writer.Acknowledged())
		require.NotRegexp(t, "damaged|new incarnation", alone.Output()+other.Output())
		harness.StartBookies(t, other)
	}
}

// checkBulkSegment checks that the segment, as one gateway serves it, is a prefix of the blocks. It returns its length.
func checkBulkSegment(t *testing.T, gateway *harness.Bookie) (length int64) {
	ctx := harness.Context(t)
	client, err := tier2.Dial(ctx, []string{gateway.Address}, tier2.Options{})
	require.NoError(t, err)
	defer client.Close()
	info, err := client.Info(ctx, "bulk")
	require.NoError(t, err)
	buffer := make([]byte, bulkBlockBytes)
	for i := 0; length < info.Length; i++ {
		want := bulkBlock(i)[:min(bulkBlockBytes, info.Length-length)]
		n, err := client.Read(ctx, tier2.Handle{Name: "bulk", Incarnation: info.Incarnation}, length, buffer[:len(want)])
		require.NoError(t, err)
		require.True(t, bytes.Equal(want, buffer[:n]), "block %d", i)
		length += int64(n)
	}
	return length
}

// canMoveToHugePages reports whether the system's setting allows a move, and the system knows the call.
func canMoveToHugePages(t *testing.T) bool {
	setting, err := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled")
	if err != nil || strings.Contains(string(setting), "[never]") {
		return false
	}
	memory, err := unix.Mmap(-1, 0, 4<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE|unix.MAP_POPULATE)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(memory)) }()
	return unix.Madvise(memory, unix.MADV_COLLAPSE) == nil
}

// mappingWithHugePages matches such a mapping in smaps, and captures its flags.
var mappingWithHugePages = regexp.MustCompile(`(?s)AnonHugePages: +[1-9].*?VmFlags:([^\n]*)`)

// hasHugePagesInHeap leaves out the mappings that ask for huge pages (flag "hg"), as the tables' write buffers do.
// The others get them only by a move, unless the system's setting is "always".
func hasHugePagesInHeap(t *testing.T, p *harness.Process) bool {
	mappings := harness.ReadFile(t, fmt.Sprintf("/proc/%d/smaps", p.Cmd.Process.Pid))
	return slices.ContainsFunc(mappingWithHugePages.FindAllStringSubmatch(mappings, -1), func(mapping []string) bool {
		return !slices.Contains(strings.Fields(mapping[1]), "hg")
	})
}
