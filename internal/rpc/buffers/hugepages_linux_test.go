package buffers

import (
	"bytes"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/daybook-storage/daybook/test/harness"
)

func bytesInHugePages(t *testing.T) int {
	kib, err := strconv.Atoi(regexp.MustCompile(`AnonHugePages:\s+(\d+)`).FindStringSubmatch(harness.ReadFile(t, "/proc/self/smaps_rollup"))[1])
	require.NoError(t, err)
	return kib << 10
}

func TestLargeBuffersGetHugePagesAndTheirNeighboursKeepTheirBytes(t *testing.T) {
	probe, err := unix.Mmap(-1, 0, 2*hugePageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	for i := 0; i < len(probe); i += os.Getpagesize() {
		probe[i] = 1
	}
	refusal := unix.Madvise(probe, unix.MADV_COLLAPSE)
	require.NoError(t, unix.Munmap(probe))

	const count, size = 32, 1 << 20
	var pool Pool
	pool.UseHugePages()
	before := bytesInHugePages(t)
	var held [][]byte
	for i := range count {
		buffer := *pool.Get(size)
		copy(buffer, bytes.Repeat([]byte{byte(i)}, size))
		held = append(held, buffer)
	}
	// Where the system gives no huge pages, the buffers must still work.
	if refusal == nil {
		require.GreaterOrEqual(t, bytesInHugePages(t)-before, count*size/2)
	}
	for i, buffer := range held {
		require.Equal(t, size, bytes.Count(buffer, []byte{byte(i)}))
	}
}
