package directio

import (
	"os"
	"regexp"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestPagesAreMovedOnlyUnderBulkWorkAndTriedOnlyAFewTimes(t *testing.T) {
	memory := make([]byte, 3*hugePageBytes)
	start := uintptr(unsafe.Pointer(&memory[0]))
	offset := hugePageBytes - start%hugePageBytes
	loan := memory[offset+1<<10:][:1<<20]

	var h HugePages
	now := time.Now()
	for outcome, want := range map[unix.Errno]int{0: 1, unix.EAGAIN: moveTries, unix.EINVAL: 1, unix.ENOMEM: 1, unix.EBUSY: 1} {
		tries := 0
		move := func(page uintptr) unix.Errno {
			require.Equal(t, start+offset, page)
			tries++
			return outcome
		}
		for range unmovedBytes / len(loan) {
			h.prepare(loan, now, move)
		}
		require.Zero(t, tries)
		for range 2 * moveTries {
			h.prepare(loan, now, move)
		}
		require.Equal(t, want, tries, outcome)
		require.Empty(t, h.due(nil, now))
		require.Equal(t, outcome == unix.ENOMEM || outcome == unix.EBUSY, len(h.due(memory, now)) == 0, "whether other pages are given up too")
		now = now.Add(movePeriod)
	}
}

func TestNoFurtherPageOfALoanIsTriedOnceNoneIsFree(t *testing.T) {
	tries := 0
	new(HugePages).prepare(make([]byte, unmovedBytes+1), time.Now(), func(uintptr) unix.Errno {
		tries++
		return unix.ENOMEM
	})
	require.Equal(t, 1, tries)
}

func TestMovedMemoryIsInHugePagesAndKeepsItsBytes(t *testing.T) {
	want := harness.RandomBytes(1, unmovedBytes+2*hugePageBytes)
	memory, err := unix.Mmap(-1, 0, len(want), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(memory)) }()
	copy(memory, want)
	inHugePages := func() string {
		return regexp.MustCompile(`AnonHugePages:.*`).FindString(harness.ReadFile(t, "/proc/self/smaps_rollup"))
	}

	before := inHugePages()
	new(HugePages).Prepare(memory[hugePageBytes/2 : len(memory)-hugePageBytes/2])
	after := inHugePages()
	require.True(t, string(want) == string(memory))
	// With "always" the memory was in huge pages from the start, and an older system refuses the call.
	setting, _ := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled") // a system without huge pages lacks the file
	if regexp.MustCompile(`\[madvise]`).Match(setting) && unix.Madvise(memory, unix.MADV_COLLAPSE) == nil {
		require.NotEqual(t, before, after)
	}
}
