package directio

import (
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestPagesAreMovedOnlyUnderBulkWorkAndOnceInAPeriod(t *testing.T) {
	memory := make([]byte, 4*hugePageBytes)
	start := uintptr(unsafe.Pointer(&memory[0]))
	boundary := hugePageBytes - start%hugePageBytes + hugePageBytes
	loan := memory[boundary-1<<19 : boundary+1<<19]
	around := []uintptr{start + boundary - hugePageBytes, start + boundary}

	var h hugePages
	now := time.Now()
	for range 2 {
		for range unmovedBytes / len(loan) {
			require.Empty(t, h.due(loan, now))
		}
		require.Equal(t, around, h.due(loan, now))
		require.Empty(t, h.due(loan, now))
		h.retry(around[1])
		require.Equal(t, around[1:], h.due(loan, now))
		now = now.Add(movePeriod)
	}
}

func TestMovedMemoryKeepsItsBytesAndThoseOfItsNeighbours(t *testing.T) {
	memory := harness.RandomBytes(1, 2*unmovedBytes)
	want := string(memory)
	for loan := range slices.Chunk(memory, 1<<20) {
		PrepareLoan(loan[1000 : len(loan)-1000])
	}
	require.True(t, want == string(memory))
}
