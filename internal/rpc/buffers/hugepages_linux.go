package buffers

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const hugePageBytes = 2 << 20

// moveToHugePages has Linux back a new buffer with huge pages. The whole pages around it are moved, which changes none of
// their bytes. Unlike MADV_HUGEPAGE this asks only once, so memory that Go's runtime gives back later stays free.
func moveToHugePages(buffer []byte) {
	// Linux skips a huge page of which no part is resident yet.
	for i := 0; i < len(buffer); i += hugePageBytes {
		buffer[i] = 0
	}
	buffer[len(buffer)-1] = 0

	start := uintptr(unsafe.Pointer(&buffer[0]))
	first := start / hugePageBytes * hugePageBytes
	end := (start + uintptr(len(buffer)) + hugePageBytes - 1) / hugePageBytes * hugePageBytes
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, first, end-first, unix.MADV_COLLAPSE) // small pages work too
}
